#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "base/workers.h"

namespace headrace::runtime {

/// One call's use of the process's pool. Build it on the stack of the calling thread, and destroy
/// it there. While it lives, that thread counts against the budget and flushes denormals to zero.
/// Teams may nest on one thread.
class Team final : public Workers {
 public:
  /// Returns true to cancel the call. It may throw instead, which cancels it too.
  using Interrupt = std::function<bool()>;

  /// `max_threads` caps the team below the budget; zero means no cap. `interrupt`, which may be
  /// null or empty, must outlive the team. It is asked on the calling thread only, about every 50
  /// ms.
  explicit Team(int max_threads = 0, const Interrupt* interrupt = nullptr);
  ~Team() override;

  /// Fixed for the team's life, so scratch memory can be sized by it.
  int threads() const override { return threads_; }
  void parallel_for(int64_t count, double cycles, RangeFn body) override;
  void poll() override;

  /// Makes every later `poll` throw. Safe on any thread.
  void cancel() { cancelled_.store(1, std::memory_order_relaxed); }
  /// Non-zero once cancelled, for generated code to read.
  const std::atomic<int32_t>& cancel_flag() const { return cancelled_; }

 private:
  void ask_interrupt();

  std::atomic<int32_t> cancelled_{0};
  int threads_;
  const Interrupt* interrupt_;
  const void* caller_;  ///< Identifies the calling thread.
  uint64_t saved_float_mode_;
  int64_t next_ask_ = 0;  ///< Zero until the first poll.
};

/// While it lives, a calling thread that only waits lends its place in the budget to a worker.
class Resting {
 public:
  Resting();
  Resting(const Resting&) = delete;
  Resting& operator=(const Resting&) = delete;
  ~Resting();

 private:
  bool has_place_;
};

/// How many independent ops may run side by side: the budget, or TensorFlow's inter-op setting.
int max_branches();

/// For tests: sets the budget to `count` whatever the machine has. Zero undoes it. The variable
/// HEADRACE_FORCE_THREADS does the same for a whole process.
void force_threads(int count);

/// How many worker threads the pool has at the moment.
int worker_count();

}  // namespace headrace::runtime
