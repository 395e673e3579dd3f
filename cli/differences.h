#pragma once

// How far one run's output is from another's.

#include <optional>

#include "headrace/tensor.h"

namespace headrace::cli {

struct Difference {
  /// The length of the difference over that of the original. It is infinite if the shapes differ,
  /// or if a number has become NaN or infinite. For whole numbers and text, it is the share of the
  /// elements that differ.
  double error = 0;
  /// For floats: the largest difference of an element, and the cosine of the angle between the two.
  std::optional<double> largest;
  std::optional<double> cosine;
};

Difference difference_of(const Tensor& got, const Tensor& original);

}  // namespace headrace::cli
