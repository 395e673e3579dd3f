#include "runtime/retention.h"

#include <algorithm>

namespace headrace::runtime {

void Retention::note_block(size_t bytes) {
  if (bytes <= kAlwaysKept) return;
  size_t largest = largest_;
  while (bytes > largest && !largest_.compare_exchange_weak(largest, bytes)) {
  }
}

size_t Retention::note_use(size_t needed, int64_t now) {
  const size_t largest = largest_;
  if (largest == 0) return 0;
  if (needed > largest / kFarLess) {
    small_uses_ = 0;
    last_needed_at_ = now;
    const size_t released = released_;
    if (needed > released / kFarLess && now - released_at_ < kRecurrence) recurring_ = released;
    return 0;
  }
  if (small_uses_ < kSmallUsesInARow) ++small_uses_;
  if (small_uses_ < kSmallUsesInARow) return 0;
  if (largest / kFarLess <= recurring_ && now - last_needed_at_ < kRecurrence) return 0;
  largest_ = 0;
  small_uses_ = 0;
  recurring_ = 0;
  released_ = largest;
  released_at_ = now;
  return std::max(kAlwaysKept, largest / kFarLess);
}

}  // namespace headrace::runtime
