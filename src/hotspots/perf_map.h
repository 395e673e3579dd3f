#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "hotspots/system.h"

namespace headrace::hotspots {

/// In a map from where ranges begin to structs with their `end`: the one that holds `address`.
template <class Ranges>
auto range_around(Ranges& ranges, uint64_t address) {
  auto range = ranges.upper_bound(address);
  if (range == ranges.begin()) return ranges.end();
  --range;
  return address < range->second.end ? range : ranges.end();
}

/// The names that a process gives its generated code in /tmp/perf-PID.map, read as they appear.
class PerfMap {
 public:
  /// A child of fork still runs the code that `parent` names.
  PerfMap(int pid, std::shared_ptr<PerfMap> parent) : pid_(pid), parent_(std::move(parent)) {}

  /// Null if the code has no name. Valid until the next call.
  const std::string* name_at(uint64_t address);
  /// Takes in the lines added since the last call.
  void refresh();

 private:
  struct Entry {
    uint64_t end;
    std::string name;
  };

  const std::string* find(uint64_t address) const;
  void add_line(std::string_view line);

  int pid_;
  std::shared_ptr<PerfMap> parent_;
  std::string path_;
  uint64_t offset_ = 0;
  std::map<uint64_t, Entry> entries_;
};

}  // namespace headrace::hotspots
