#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace headrace::codegen {

/// Object files by key, shared between processes. It never fails: what cannot be read, is damaged,
/// or could have been written by another user is a miss, and what cannot be written is dropped.
class DiskCache {
 public:
  /// An empty `folder` turns the cache off.
  DiskCache(std::string folder, int64_t limit_bytes);

  std::optional<std::string> find(std::string_view key) const;
  void insert(std::string_view key, std::string_view object);

 private:
  std::string path_of(std::string_view key) const;
  /// Removes the files that were used longest ago, if the folder is over its limit.
  void trim() const;

  std::string folder_;
  int64_t limit_bytes_;
  std::atomic<int64_t> serial_ = 0;
};

}  // namespace headrace::codegen
