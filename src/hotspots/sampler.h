#pragma once

#include <memory>

#include "hotspots/recorder.h"

namespace headrace::hotspots {

/// The most of a thread's stack that a sample copies.
inline constexpr size_t kStackBytes = size_t{60} << 10;

struct Target {
  int pid = 0;
  /// It is our child, and waits to be let go; sampling starts when it executes its program.
  bool launched = false;
};

/// Feeds a recorder with samples of the target, its threads and its descendants.
class Sampler {
 public:
  Sampler() = default;
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  virtual ~Sampler() = default;

  /// Does what is due, and returns the time at which it should be called again.
  virtual double advance(double now) = 0;
  /// Takes what waitpid said of a thread.
  virtual void on_status(int /*tid*/, int /*status*/) {}
};

// Both throw a PermissionDenied error that names the setting to change.

/// Samples on perf_event_open's software clock. The target never stops.
std::unique_ptr<Sampler> make_perf_sampler(const Target& target, Recorder& recorder);
/// Stops each running thread for a moment. All calls must come from one thread, and the kernel
/// lets go of the target when that thread ends, however it ends.
std::unique_ptr<Sampler> make_ptrace_sampler(const Target& target, Recorder& recorder);

}  // namespace headrace::hotspots
