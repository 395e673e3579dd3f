#pragma once

#include <cstdint>
#include <ctime>

#include "platform/futex.h"
#include "platform/threads.h"

// Clocks, spinning and sleeping. Times are in nanoseconds.
namespace headrace::runtime {

constexpr int64_t kMicrosecond = 1000;
constexpr int64_t kMillisecond = 1000 * kMicrosecond;
constexpr int64_t kSecond = 1000 * kMillisecond;

inline int64_t read_clock(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec * kSecond + time.tv_nsec;
}
inline int64_t precise_time() { return read_clock(CLOCK_MONOTONIC); }
/// The same clock, up to a few milliseconds behind, and several times cheaper to read.
inline int64_t coarse_time() { return read_clock(platform::kCoarseClock); }

inline void spin_once() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

using platform::Futex;
using platform::sleep_for;
using platform::sleep_in;
using platform::wake;

}  // namespace headrace::runtime
