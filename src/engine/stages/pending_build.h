#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "base/fork.h"
#include "base/workers.h"

namespace headrace::engine {

/// A stage that one thread is building, and that others wait for instead of building it again.
class PendingBuild {
 public:
  /// Whether waiting can help: another thread of this process is still at work on it.
  bool is_worth_awaiting() const;
  /// Returns when the build has succeeded or failed. Throws if the call is interrupted first.
  void await(Workers& workers);
  void finish();

 private:
  std::atomic<uint32_t> is_finished_ = 0;
  std::thread::id builder_ = std::this_thread::get_id();
  uint32_t generation_ = fork_generation();
};

}  // namespace headrace::engine
