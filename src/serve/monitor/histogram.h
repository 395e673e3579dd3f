#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace headrace::serve {

/// Counts values in buckets whose upper bounds grow by a constant factor, as Prometheus takes them.
class Histogram {
 public:
  Histogram(double first_bound, double factor, int bounds) : counts_(bounds + 1) {
    for (double bound = first_bound; std::ssize(bounds_) < bounds; bound *= factor)
      bounds_.push_back(bound);
  }
  /// With the bounds that TensorFlow Serving has for each kind of value.
  static Histogram of_microseconds() { return {10, 1.8, 33}; }
  static Histogram of_counts() { return {1, 2, 15}; }

  void add(double value) {
    ++counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()];
    ++count_;
    sum_ += value;
  }

  const std::vector<double>& bounds() const { return bounds_; }
  /// One for each bound, and a last one for the values above them all.
  const std::vector<int64_t>& counts() const { return counts_; }
  int64_t count() const { return count_; }
  double sum() const { return sum_; }

 private:
  std::vector<double> bounds_;
  std::vector<int64_t> counts_;
  int64_t count_ = 0;
  double sum_ = 0;
};

}  // namespace headrace::serve
