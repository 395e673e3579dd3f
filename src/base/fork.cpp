#include "base/fork.h"

#include <pthread.h>

#include <array>

#include "platform/futex.h"

namespace headrace {
namespace {

using Kind = ForkDelay::Kind;
using platform::Futex;

/// Counts the threads that are in a delay of one kind. A `fork` closes it to newcomers, so that a
/// stream of calls cannot put the fork off for ever.
class alignas(64) Gate {
 public:
  void enter() {
    while ((word_.fetch_add(1) & kClosed) != 0) {
      leave();
      for (uint32_t seen = word_; (seen & kClosed) != 0; seen = word_)
        platform::sleep_in(word_, seen);
    }
  }
  void leave() {
    if ((word_.fetch_sub(1) & kClosed) != 0) platform::wake(word_);
  }
  /// Returns once the calling thread, which has entered, is the only one inside.
  void close() {
    for (uint32_t seen = word_ |= kClosed; seen != (kClosed | 1); seen = word_) {
      platform::sleep_in(word_, seen);
    }
  }
  void open() {
    word_ &= ~kClosed;
    platform::wake(word_);
  }
  /// Drops the counts of threads that were being turned away when the process forked.
  void open_in_child() { word_ = 1; }

 private:
  static constexpr uint32_t kClosed = uint32_t{1} << 31;
  Futex word_ = 0;
};

/// One thread's delays of one kind.
struct Nesting {
  int depth = 0;
  bool has_entered = false;
};

constinit std::array<Gate, 2> gates;
constinit thread_local std::array<Nesting, 2> nestings;
constinit std::mutex one_fork_at_a_time;
constinit Futex generation = 1;

Gate& gate_of(Kind kind) { return gates[static_cast<size_t>(kind)]; }

// Cooperative delays end first, since they may need other threads to begin solitary ones.
constexpr std::array kClosingOrder = {Kind::Cooperative, Kind::Solitary};

void before_fork() {
  one_fork_at_a_time.lock();
  for (const Kind kind : kClosingOrder) {
    Nesting& nesting = nestings[static_cast<size_t>(kind)];
    ++nesting.depth;
    if (!nesting.has_entered) gate_of(kind).enter();
    nesting.has_entered = true;
    gate_of(kind).close();
  }
}

void in_parent() {
  for (const Kind kind : kClosingOrder) {
    gate_of(kind).open();
    ForkDelay::end(kind);
  }
  one_fork_at_a_time.unlock();
}

void in_child() {
  ++generation;
  for (const Kind kind : kClosingOrder) {
    gate_of(kind).open_in_child();
    ForkDelay::end(kind);
  }
  one_fork_at_a_time.unlock();
}

[[gnu::constructor]] void watch_forks() { pthread_atfork(before_fork, in_parent, in_child); }

}  // namespace

void ForkDelay::begin(Kind kind) noexcept {
  std::array<Nesting, 2>& own = nestings;
  Nesting& nesting = own[static_cast<size_t>(kind)];
  if (nesting.depth++ > 0) return;
  // A fork is already waiting for a thread in a solitary delay, which must not wait for it in turn.
  if (kind == Kind::Cooperative && own[static_cast<size_t>(Kind::Solitary)].depth > 0) return;
  gate_of(kind).enter();
  nesting.has_entered = true;
}

void ForkDelay::end(Kind kind) noexcept {
  Nesting& nesting = nestings[static_cast<size_t>(kind)];
  if (--nesting.depth > 0 || !nesting.has_entered) return;
  nesting.has_entered = false;
  gate_of(kind).leave();
}

void AbandonableMutex::lock() noexcept {
  const uint32_t held = 2 * fork_generation();
  const uint32_t awaited = held + 1;
  uint32_t before = 0;
  if (!word_.compare_exchange_strong(before, held, std::memory_order_acquire)) {
    // It is free unless a thread of this very process holds it.
    while (((before = word_.exchange(awaited, std::memory_order_acquire)) | 1) == awaited) {
      platform::sleep_in(word_, awaited);
    }
  }
  was_abandoned_ = before != 0;
}

void AbandonableMutex::unlock() noexcept {
  if ((word_.exchange(0, std::memory_order_release) & 1) != 0) platform::wake_one(word_);
}

uint32_t fork_generation() noexcept { return generation.load(std::memory_order_relaxed); }

}  // namespace headrace

// The compiler puts a hidden lock around the first use of each function's static variable, and a
// child would wait for ever on one that another thread held. libraries.cmake has the linker send
// those locks through here, for headrace and for the libraries that are linked into it.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" {

int __real___cxa_guard_acquire(void* guard);
void __real___cxa_guard_release(void* guard);
void __real___cxa_guard_abort(void* guard);

int __wrap___cxa_guard_acquire(void* guard) {
  headrace::ForkDelay::begin(headrace::Kind::Solitary);
  const int must_initialize = __real___cxa_guard_acquire(guard);
  if (must_initialize == 0) headrace::ForkDelay::end(headrace::Kind::Solitary);
  return must_initialize;
}

void __wrap___cxa_guard_release(void* guard) {
  __real___cxa_guard_release(guard);
  headrace::ForkDelay::end(headrace::Kind::Solitary);
}

void __wrap___cxa_guard_abort(void* guard) {
  __real___cxa_guard_abort(guard);
  headrace::ForkDelay::end(headrace::Kind::Solitary);
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
