#pragma once

#include <array>

#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::kernels {

/// Each has an entry for the height and one for the width.
struct DepthwiseSteps {
  std::array<int64_t, 2> strides;
  std::array<int64_t, 2> dilations;
  std::array<int64_t, 2> low;  ///< Zero padding.
};

/// The gradient [height, width, channels] of a depthwise filter with one output for each channel.
/// `x` and `dy` are [batch, height, width, channels], of float32 or float64.
void depthwise_filter_gradient(const Tensor& x, const Tensor& dy, const DepthwiseSteps& steps,
                               const Tensor& gradient, Workers& workers);

}  // namespace headrace::kernels
