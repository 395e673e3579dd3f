#pragma once

// Where a signature's time goes. Timing the steps of a call slows it, so only a few calls are
// timed.

#include <atomic>
#include <map>
#include <mutex>
#include <string>

#include "serve/clock.h"

namespace headrace::serve {

/// Thread-safe.
class LayerTimes {
 public:
  struct Sums {
    int64_t calls = 0;
    std::map<std::string, double> seconds;
  };

  /// While it lives, times the steps that this thread runs, if a sample is due and no other thread
  /// is taking one.
  class Sample {
   public:
    Sample(LayerTimes& times, Time now);
    Sample(const Sample&) = delete;
    Sample& operator=(const Sample&) = delete;
    ~Sample();

   private:
    /// Null if this call is not timed.
    LayerTimes* times_ = nullptr;
    Time start_;
  };

  Sums sums() const;

 private:
  class Listener;

  std::atomic<Time> next_sample_{};
  mutable std::mutex mutex_;
  Sums sums_;
};

}  // namespace headrace::serve
