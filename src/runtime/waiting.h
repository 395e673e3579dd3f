#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>
#include <ctime>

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
inline int64_t coarse_time() { return read_clock(CLOCK_MONOTONIC_COARSE); }

inline void spin_once() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

using Futex = std::atomic<uint32_t>;

/// Sleeps while `word` holds `expected`, for at most `timeout`. It may return early.
inline void sleep_for(Futex& word, uint32_t expected, int64_t timeout) {
  const timespec time{.tv_sec = timeout / kSecond, .tv_nsec = timeout % kSecond};
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, expected, &time, nullptr, 0);
}
/// Sleeps while `word` holds `expected`, until one of `groups` is woken. It may return early.
inline void sleep_in(Futex& word, uint32_t expected, uint32_t groups) {
  syscall(SYS_futex, &word, FUTEX_WAIT_BITSET_PRIVATE, expected, nullptr, nullptr, groups);
}
inline void wake(Futex& word, uint32_t groups = FUTEX_BITSET_MATCH_ANY) {
  syscall(SYS_futex, &word, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, nullptr, nullptr, groups);
}

}  // namespace headrace::runtime
