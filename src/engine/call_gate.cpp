#include "engine/call_gate.h"

#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/fork.h"
#include "runtime/pool.h"

namespace headrace::engine {
namespace {

constexpr int kGenerationShift = 32;
constexpr uint64_t kClosed = uint64_t{1} << 31;
constexpr uint64_t kPasses = kClosed - 1;

constinit thread_local const CallGate::Pass* innermost_pass = nullptr;

// A gate closes at most once for each signature, so waiting need not be clever.
void nap() {
  const runtime::Resting resting;
  std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

}  // namespace

bool CallGate::try_add(uint64_t amount, bool even_if_closed) {
  const uint64_t generation = fork_generation();
  uint64_t seen = word_.load(std::memory_order_relaxed);
  while (true) {
    // The threads that an earlier generation counted do not exist in this process.
    const uint64_t current =
        seen >> kGenerationShift == generation ? seen : generation << kGenerationShift;
    if ((current & kClosed) != 0 && !even_if_closed) return false;
    if (word_.compare_exchange_weak(seen, current + amount)) return true;
  }
}

bool CallGate::has_this_thread() const {
  for (const Pass* pass = innermost_pass; pass != nullptr; pass = pass->outer_) {
    if (pass->gate_ == this) return true;
  }
  return false;
}

CallGate::Pass::Pass(CallGate& gate, Workers& workers) : gate_(&gate), outer_(innermost_pass) {
  const bool is_awaited_already = outer_ != nullptr && gate.has_this_thread();
  while (!gate.try_add(1, /*even_if_closed=*/is_awaited_already)) {
    nap();
    workers.poll();
  }
  generation_ = fork_generation();
  innermost_pass = this;
}

CallGate::Pass::~Pass() {
  innermost_pass = outer_;
  if (generation_ == fork_generation()) --gate_->word_;
}

CallGate::Closure::Closure(CallGate& gate) : gate_(&gate) {
  HR_ASSERT(!gate.has_this_thread());
  while (!gate.try_add(kClosed, /*even_if_closed=*/false)) nap();
  while ((gate.word_ & kPasses) != 0) nap();
}

CallGate::Closure::~Closure() { gate_->word_ &= ~kClosed; }

}  // namespace headrace::engine
