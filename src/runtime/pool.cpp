#include "runtime/pool.h"

#include <algorithm>

#include "base/error.h"
#include "headrace/threads.h"
#include "runtime/crew.h"
#include "runtime/float_mode.h"

namespace headrace::runtime {
namespace {

/// A thread is worth its fork and join from about 1.5 µs of work.
constexpr double kCyclesPerThread = 4500;
constexpr int64_t kAskInterval = 50 * kMillisecond;

}  // namespace

Team::Team(int max_threads, const Interrupt* interrupt)
    : threads_(headrace::threads()),
      interrupt_(interrupt != nullptr && *interrupt ? interrupt : nullptr),
      caller_(&this_thread()),
      saved_float_mode_(float_mode()) {
  if (max_threads > 0) threads_ = std::min(threads_, max_threads);
  if (!this_thread().can_throw) prepare_to_throw();
  if (this_thread().teams++ == 0) Crew::instance().enter();
  set_float_mode(kComputeFloatMode);
}

Team::~Team() {
  set_float_mode(saved_float_mode_);
  if (--this_thread().teams == 0) Crew::instance().leave();
}

Resting::Resting() : has_place_(this_thread().teams > 0 && this_thread().jobs == 0) {
  if (has_place_) Crew::instance().leave();
}

Resting::~Resting() {
  if (has_place_) Crew::instance().enter();
}

void Team::parallel_for(int64_t count, double cycles, RangeFn body) {
  if (count <= 0) return;
  const auto items = static_cast<double>(count);
  const double useful = items * cycles * (1 / kCyclesPerThread);
  if (useful >= 2 && count > 1 && threads_ > 1) {
    const auto shares = static_cast<int>(std::min({useful, items, static_cast<double>(threads_)}));
    Crew::instance().run(*this, shares, count, cycles, body);
  } else {
    body(0, count);
  }
}

void Team::poll() {
  if (interrupt_ != nullptr && caller_ == &this_thread()) ask_interrupt();
  if (cancelled_.load(std::memory_order_relaxed) != 0) {
    fail(ErrorCode::Cancelled, "the call was interrupted");
  }
}

void Team::ask_interrupt() {
  const int64_t now = coarse_time();
  if (next_ask_ == 0) next_ask_ = now + kAskInterval;
  if (now < next_ask_ || cancelled_.load(std::memory_order_relaxed) != 0) return;
  // The callback is the caller's code, and runs in the caller's floating-point mode.
  set_float_mode(saved_float_mode_);
  try {
    if ((*interrupt_)()) cancel();
  } catch (...) {
    set_float_mode(kComputeFloatMode);
    cancel();
    throw;
  }
  set_float_mode(kComputeFloatMode);
  next_ask_ = coarse_time() + kAskInterval;
}

}  // namespace headrace::runtime
