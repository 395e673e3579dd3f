#pragma once

#include <chrono>

namespace headrace::serve {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;
using Duration = Clock::duration;

inline double microseconds_of(Duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

}  // namespace headrace::serve
