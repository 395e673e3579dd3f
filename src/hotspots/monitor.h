#pragma once

#include <map>

#include "hotspots/quota.h"
#include "hotspots/recorder.h"

namespace headrace::hotspots {

/// Finds in /proc what samples cannot show: threads that wait for a core, the cores and the quota
/// that the target has, and its thread settings. It also retires the threads that have ended.
class Monitor {
 public:
  explicit Monitor(Recorder& recorder);

  /// Takes a look if one is due. Looks get rarer as they get dearer, to hold their cost down.
  void poll(double now);
  /// Adds what it found to the recording.
  void finish();

 private:
  void read_environment(int pid);
  bool is_heeded(const std::string& setting);

  Recorder& recorder_;
  QuotaWatch quotas_;
  double last_look_, next_look_ = 0, next_quota_look_ = 0;
  std::map<int, double> seconds_by_cores_;
};

}  // namespace headrace::hotspots
