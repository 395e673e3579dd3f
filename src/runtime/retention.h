#pragma once

// When a cache of memory gives its large blocks back. One huge request should not keep its memory,
// but giving back what is needed again at once costs a page fault for every page. So a block goes
// after a few uses that need far less. If that proves a mistake, because sizes vary or a call has
// small stages between its large ones, the next block stays for as long as such uses keep coming.

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "runtime/waiting.h"

namespace headrace::runtime {

/// Any number of threads may use one. A race can only move the moment at which a block goes.
class Retention {
 public:
  /// Blocks of up to this size are always kept.
  static constexpr size_t kAlwaysKept = size_t{4} << 20;
  /// A use needs far less than a block if it would fit this many times.
  static constexpr size_t kFarLess = 4;
  static constexpr int kSmallUsesInARow = 16;
  /// A need that comes back within this time counts as recurring.
  static constexpr int64_t kRecurrence = 10 * kSecond;

  /// Until it does, the cache need not call `note_use` for blocks that are always kept.
  bool has_large_block() const { return largest_.load(std::memory_order_relaxed) != 0; }
  /// Notes that the cache holds a block of this size.
  void note_block(size_t bytes);
  /// Notes a use that ended at the time `now`. Gives the size above which the cache is to free its
  /// blocks, after which it must note the others again. Gives zero if it is to keep them all.
  size_t note_use(size_t needed, int64_t now);

 private:
  std::atomic<size_t> largest_ = 0;
  std::atomic<int> small_uses_ = 0;
  std::atomic<int64_t> last_needed_at_ = 0;
  /// The size of the block that was given back last, and when that was.
  std::atomic<size_t> released_ = 0;
  std::atomic<int64_t> released_at_ = 0;
  /// The size of the block that was missed soon after it had been given back.
  std::atomic<size_t> recurring_ = 0;
};

}  // namespace headrace::runtime
