#pragma once

// How long library code stays open to Ctrl-C. Our own loops poll through a Pacer. Other people's
// code, which cannot poll, runs through `run_abandonably`.

#include <atomic>
#include <functional>
#include <span>

#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::kernels {

/// Polls once for every so much work, so that even a tight loop can afford it. For one thread.
class Pacer {
 public:
  explicit Pacer(Workers& workers) : workers_(&workers) {}

  /// Counts `steps` of work, each of at most a microsecond or so. Throws if the call has been
  /// interrupted.
  void advance(int64_t steps = 1) {
    steps_left_ -= steps;
    if (steps_left_ > 0) return;
    steps_left_ = kStepsBetweenPolls;
    workers_->poll();
  }

  /// The comparison `less`, counting a step for each use, so that a sort can be interrupted.
  template <class Less>
  auto paced(Less less) {
    return [this, less](const auto& a, const auto& b) {
      advance();
      return less(a, b);
    };
  }

 private:
  static constexpr int64_t kStepsBetweenPolls = int64_t{1} << 16;

  Workers* workers_;
  int64_t steps_left_ = kStepsBetweenPolls;
};

/// A vector of `count` elements of `x` from position `first`, for work that polls between parts. It
/// shares them, and does not keep them alive.
Tensor elements_at(const Tensor& x, int64_t first, int64_t count);

/// Work of fewer cycles ends soon enough by itself, and is not worth a thread and copies.
constexpr double kCyclesWorthAbandoning = 2e8;

/// Library code that fills outputs which are allocated already.
using Routine = std::function<void(std::span<const Tensor> in, std::span<Tensor> out, Workers&)>;

/// Runs `routine` on a thread of its own, with copies of the tensors, while the caller sleeps and
/// polls. If the call is interrupted, this throws at once, and the thread ends at the routine's
/// next poll or `end_if_abandoned`. So `routine` must own everything else that it uses.
void run_abandonably(Routine routine, std::span<const Tensor> in, std::span<Tensor> out,
                     Workers& workers);

/// The same for each item of a batch, in parallel. An item is what follows the first `batch_rank`
/// axes of each tensor, and is given to `routine` as a batch of one. Items of few `cycles` go to
/// `routine` directly, all at once.
void run_batch_abandonably(const Routine& routine, std::span<const Tensor> in,
                           std::span<Tensor> out, int batch_rank, double cycles, Workers& workers);

/// How many threads still run work that nobody waits for.
inline std::atomic<int> abandoned_threads{0};  // NOLINT(*-avoid-non-const-global-variables)

/// Throws Cancelled if the calling thread is one of them.
void throw_if_this_thread_is_abandoned();

/// The same, at the cost of one load while no thread is abandoned.
inline void end_if_abandoned() {
  if (abandoned_threads.load(std::memory_order_relaxed) != 0) [[unlikely]] {
    throw_if_this_thread_is_abandoned();
  }
}

}  // namespace headrace::kernels
