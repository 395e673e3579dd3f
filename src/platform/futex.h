#pragma once

// Sleeping on a word of memory. Every sleep may end early, so the caller looks at the word again.

#include <atomic>
#include <cstdint>

namespace headrace::platform {

using Futex = std::atomic<uint32_t>;

/// A sleeper belongs to some of 32 groups, one for each bit, so that a few can be woken at once.
inline constexpr uint32_t kAllGroups = ~uint32_t{0};

/// Sleeps while `word` holds `expected`, for at most that many nanoseconds.
void sleep_for(Futex& word, uint32_t expected, int64_t nanoseconds);
/// Sleeps while `word` holds `expected`, until one of `groups` is woken.
void sleep_in(Futex& word, uint32_t expected, uint32_t groups = kAllGroups);

/// Wakes every sleeper in `groups`.
void wake(Futex& word, uint32_t groups = kAllGroups);
void wake_one(Futex& word);

}  // namespace headrace::platform
