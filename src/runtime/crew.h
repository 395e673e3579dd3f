#pragma once

#include <pthread.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fork.h"
#include "runtime/budget.h"
#include "runtime/job.h"

namespace headrace::runtime {

/// What the pool knows of the current thread.
struct ThreadState {
  int teams = 0;  ///< Non-zero while the thread counts against the budget.
  int jobs = 0;   ///< Non-zero inside the body of a shared job.
  /// Work that it has lately done alone, rather than wake the workers.
  double unshared_cycles = 0;
  int64_t unshared_time = 0;
  bool can_throw = false;  ///< Whether `prepare_to_throw` has run.
};
ThreadState& this_thread();

/// The C++ library allocates a record for a thread at its first exception, and aborts if it cannot.
/// This has it do so now, since the first exception may be the one that says memory has run out.
void prepare_to_throw();

/// The process's worker threads, and the jobs that they watch.
class Crew {
 public:
  static Crew& instance();

  /// Guards `configure`, `worker_count` and the requests that the budget comes from.
  ForkSafe<>& mutex() { return mutex_; }
  /// Adopts a budget. Workers that no longer fit it end, and new ones start on demand.
  void configure(const Budget& budget, const CpuList& cpus);
  int worker_count() const { return static_cast<int>(workers_.size()); }
  /// In the child of a fork, where only the calling thread exists.
  void forget_threads();

  /// Zero before `configure`.
  int threads() const { return threads_.load(std::memory_order_acquire); }
  int branches() const { return branches_.load(std::memory_order_relaxed); }

  /// Counts the calling thread against the budget, which may mean waiting for its turn.
  void enter();
  void leave();

  /// `Workers::parallel_for` on at most `shares` threads.
  void run(Workers& team, int shares, int64_t count, double cycles, RangeFn body);

 private:
  static constexpr int kJobs = 32;
  using Headers = std::array<uint64_t, kJobs>;  ///< The last job that a thread saw in each place.
  struct Worker;
  class LoadMeter;

  void start_workers();
  void stop_workers(size_t keep);
  void work(Worker& worker);
  bool help_any(int index, Headers& seen);
  bool help_nested(const Workers& team, const Job& outer, Headers& seen);
  void sleep(const Worker& worker, const Headers& seen);
  void wake_workers(int count);
  bool worth_sharing(ThreadState& thread, double total_cycles);
  void await(Job& job, Workers& team, bool outermost);
  void wait_for_turn();
  bool crowded() const;

  // Read all the time, written seldom.
  alignas(kApart) std::atomic<int> threads_{0};
  std::atomic<int> branches_{0};
  std::atomic<int> permitted_{0};  ///< Workers that may run: the budget less the callers.
  std::atomic<int> jobs_used_{0};
  std::atomic<bool> started_{false};
  std::atomic<bool> forced_{false};
  std::atomic<bool> take_turns_{false};
  std::atomic<int64_t> spin_{0};
  std::atomic<int64_t> crowded_until_{0};

  alignas(kApart) std::atomic<uint32_t> sleeping_groups_{0};
  Futex alarm_{0};

  alignas(kApart) Futex callers_{0};
  std::atomic<int> queued_{0};
  std::mutex queue_;

  ForkSafe<> mutex_;
  std::vector<std::shared_ptr<Worker>> workers_;
  CpuList places_;  ///< A CPU for each thread when pinned, the caller's first.

  std::array<Job, kJobs> jobs_;
};

}  // namespace headrace::runtime
