#pragma once

// The child of a `fork` has only the thread that forked, so whatever another thread was doing stays
// half done there for ever. Every lock in headrace therefore takes one of two forms:
//
// - `fork` waits for it (ForkSafe, or a plain mutex under a ForkDelay). Its holder must never run
//   the caller's code, not even by freeing a tensor that the caller owns: that code may need
//   Python's GIL, which the forking thread holds.
// - The child finds it unlocked (AbandonableMutex). Its holder may run anything, and changes what
//   it guards only under a ForkDelay.

#include <atomic>
#include <cstdint>
#include <mutex>

namespace headrace {

/// While one lives, a `fork` on another thread waits. Delays may nest.
class ForkDelay {
 public:
  enum class Kind : uint8_t {
    /// Waits for no other thread, except for a mutex that is only ever held under a delay.
    Solitary,
    /// May wait for threads that have yet to begin a solitary delay, as the pool's workers have.
    Cooperative,
  };

  explicit ForkDelay(Kind kind = Kind::Solitary) : kind_(kind) { begin(kind); }
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay() { end(kind_); }

  /// For a delay that is not a scope. Both are called on one thread.
  static void begin(Kind kind) noexcept;
  static void end(Kind kind) noexcept;

 private:
  Kind kind_;
};

/// A mutex, or a shared mutex, that is never held at the moment of a `fork`.
template <class Mutex = std::mutex>
class ForkSafe {
 public:
  void lock() {
    ForkDelay::begin(kKind);
    mutex_.lock();
  }
  bool try_lock() {
    ForkDelay::begin(kKind);
    if (mutex_.try_lock()) return true;
    ForkDelay::end(kKind);
    return false;
  }
  void unlock() {
    mutex_.unlock();
    ForkDelay::end(kKind);
  }
  void lock_shared() {
    ForkDelay::begin(kKind);
    mutex_.lock_shared();
  }
  void unlock_shared() {
    mutex_.unlock_shared();
    ForkDelay::end(kKind);
  }

 private:
  static constexpr ForkDelay::Kind kKind = ForkDelay::Kind::Solitary;
  Mutex mutex_;
};

/// A mutex that `fork` does not wait for, and that is unlocked in the child.
class AbandonableMutex {
 public:
  void lock() noexcept;
  void unlock() noexcept;
  /// Tells the holder whether the holder before it was lost in a `fork`.
  bool was_abandoned() const { return was_abandoned_; }

 private:
  /// Zero, or twice the holder's generation, plus one if a thread may be waiting.
  std::atomic<uint32_t> word_ = 0;
  bool was_abandoned_ = false;
};

/// Starts at one, and is one more in the child of a `fork` than in its parent.
uint32_t fork_generation() noexcept;

}  // namespace headrace
