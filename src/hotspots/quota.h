#pragma once

#include <map>
#include <optional>
#include <string>

#include "hotspots/recording.h"

namespace headrace::hotspots {

/// Watches the CPU quotas, of cgroup v1 or v2, that processes are under.
class QuotaWatch {
 public:
  /// `mounts` is the text of /proc/self/mountinfo.
  explicit QuotaWatch(std::string mounts) : mounts_(std::move(mounts)) {}

  /// Starts to watch the groups in `membership`, the text of /proc/PID/cgroup, and their parents.
  void add(std::string_view membership);
  /// Reads their counters again. A group may be removed as soon as its processes end.
  void update();
  /// The one that throttled most since it was added, or else the smallest.
  std::optional<Quota> tightest() const;

 private:
  struct Watched {
    Quota first, last;
  };

  std::string mounts_;
  std::map<std::string, Watched> groups_;
};

}  // namespace headrace::hotspots
