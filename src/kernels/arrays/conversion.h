#pragma once

#include <optional>

#include "headrace/tensor.h"

namespace headrace::kernels {

/// Converts numbers to the dtype of `to`, and gives the first that this spoils, if any. Floats may
/// be rounded, but must stay finite. Complex numbers convert only to complex ones, unchecked.
std::optional<double> convert_checked(const Tensor& from, const Tensor& to);

}  // namespace headrace::kernels
