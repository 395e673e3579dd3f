#pragma once

#include <map>
#include <optional>
#include <string>

#include "hotspots/recording.h"
#include "platform/cgroups.h"

namespace headrace::hotspots {

/// Watches the CPU quotas, of cgroup v1 or v2, that processes are under.
class QuotaWatch {
 public:
  explicit QuotaWatch(platform::ControlGroups hierarchies = platform::ControlGroups())
      : hierarchies_(std::move(hierarchies)) {}

  /// Starts to watch the groups of a process, and their parents.
  void add(int pid);
  /// Reads their counters again. A group may be removed as soon as its processes end.
  void update();
  /// The one that throttled most since it was added, or else the smallest.
  std::optional<Quota> tightest() const;

 private:
  struct Watched {
    Quota first, last;
  };

  platform::ControlGroups hierarchies_;
  std::map<std::string, Watched> groups_;
};

}  // namespace headrace::hotspots
