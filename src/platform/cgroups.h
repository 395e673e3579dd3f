#pragma once

// The CPU quotas that containers set through control groups, in version 1 or 2.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace headrace::platform {

struct CpuQuota {
  double cpus = 0;
  std::string file;  ///< The file that sets it.
  /// Since the group was made: the periods in which it ran, and those in which it was held back.
  int64_t periods = 0, throttled_periods = 0;
  double throttled_seconds = 0;
};

/// The hierarchies of control groups that this process can see.
class ControlGroups {
 public:
  /// `root` is put before every path, so that a test can lay out a machine of its own.
  explicit ControlGroups(std::string root = "");

  /// The folders of the groups that may limit a process's CPU time: its own, then their parents.
  /// Zero stands for this process.
  std::vector<std::string> folders_of(int pid) const;

 private:
  struct Mount {
    bool is_unified;
    std::string top;  ///< The group that `folder` shows. A container mounts only its own part.
    std::string folder;
  };

  std::string root_;
  std::vector<Mount> mounts_;
};

/// The quota of the group in `folder`, if it has one.
std::optional<CpuQuota> cpu_quota_in(const std::string& folder);

}  // namespace headrace::platform
