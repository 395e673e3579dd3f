#include "base/heap.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>

#include "base/memory.h"
#include "platform/pages.h"

namespace headrace {
namespace {

// Trimming walks the whole heap, of which headrace may own little. So that dropping thousands of
// models stays cheap, trims may take a second in a burst, and a twentieth of the time in the long
// run. What a skipped trim leaves goes back with the next.
constexpr int64_t kSecond = 1'000'000'000;
constexpr int64_t kTimePerTrimTime = 20;
constexpr int64_t kLargestDebt = kTimePerTrimTime * kSecond;

/// The moment by which enough time will have passed to pay for the trims so far.
constinit std::atomic<int64_t> paid_at = 0;

int64_t nanoseconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}

}  // namespace

MemoryReturner::~MemoryReturner() {
  release_recycled();
  const int64_t now = nanoseconds(CLOCK_MONOTONIC);
  if (paid_at - now > kLargestDebt) return;
  const int64_t start = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
  platform::trim_heap();
  const int64_t spent = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - start;
  paid_at = std::max(paid_at.load(), now) + spent * kTimePerTrimTime;
}

}  // namespace headrace
