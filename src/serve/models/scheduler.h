#pragma once

// Runs requests on as many threads as the budget has. Each signature has a queue, and the queues
// take turns. A thread takes the first request of one, and with it the others that can join it, so
// batches grow with the load and an idle server adds no wait.

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <thread>
#include <vector>

#include "serve/models/batch.h"
#include "serve/models/version.h"
#include "serve/monitor/traffic.h"
#include "serve/wire/backlog.h"
#include "serve/wire/exchange.h"

namespace headrace::serve {

/// One request's call of a signature.
struct Job {
  EndpointPtr endpoint;
  Tensors inputs;
  /// It has the deadline, and knows whether the client still waits.
  ExchangePtr exchange;
  /// Called once, on any thread, with the outputs and how long their call took. It must not throw.
  std::function<void(const Status&, const Tensors&, Duration)> done;
};

/// Thread-safe. New work waits until `hand_over` or `work_while_quick` is called, unless one of the
/// scheduler's own threads adds it.
class Scheduler final : public Backlog {
 public:
  explicit Scheduler(const Limits& limits);
  /// Drops the work that is still waiting.
  ~Scheduler() override;

  /// If the queue is full, or is too long for the job's deadline, the job ends at once.
  void submit(Job job);
  /// For other work that would hold up the network, such as reading a large body. It must not
  /// throw. False if too much is waiting already.
  [[nodiscard]] bool defer(std::function<void()> work);
  /// Whether the calling thread is one that may do long work.
  static bool is_working();

  bool is_quick() override;
  void work_while_quick() override;
  void hand_over() override;

  BatchTotals totals() const;

 private:
  struct Waiting : Job {
    Time since;
    /// Zero if the inputs have no first axis in common.
    int64_t rows = 0;
  };
  using Batch = std::list<Waiting>;
  /// It exists while a signature has jobs that wait or run.
  struct Queue {
    const Endpoint* endpoint = nullptr;
    Batch jobs;
    int64_t rows = 0;
    int64_t running = 0;

    /// When its first job may start. Time::max() if that awaits a job, or the end of a call.
    Time ready_time() const;
    void move_job(Batch::iterator job, Batch& batch);
  };
  using Lock = std::unique_lock<std::mutex>;

  Status admission(Queue& queue, const Waiting& job, Batch& dropped) const;
  void work();
  /// Does one piece of work, if any may start. The lock is let go meanwhile.
  bool step(Lock& lock);
  void run_next_batch(std::list<Queue>::iterator queue, Lock& lock);
  /// Wakes another thread if more work could start.
  void share_the_rest();
  static void gather(Queue& queue, Batch& batch);
  bool has_only_quick_work() const;
  Time next_start() const;

  const int64_t most_queued_;
  const int most_running_;
  mutable std::mutex mutex_;
  std::condition_variable news_;
  /// The first has waited longest for its turn.
  std::list<Queue> queues_;
  std::deque<std::function<void()>> deferred_;
  bool is_turn_of_deferred_ = false;
  int running_ = 0;
  bool is_stopping_ = false;
  BatchTotals totals_;
  std::vector<std::thread> threads_;
};

}  // namespace headrace::serve
