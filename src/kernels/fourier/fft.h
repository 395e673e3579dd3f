#pragma once

// Discrete Fourier transforms, in the precision of their tensors. An inverse transform divides by
// the number of points.

#include "kernels/support.h"

namespace headrace::kernels {

/// The transform of the complex `in` over its axes [begin, end).
void transform_axes(const Tensor& in, const Tensor& out, int begin, int end, bool inverse,
                    Workers& workers);

/// The transform of real rows of n numbers into n / 2 + 1 frequencies, or the inverse transform if
/// it is `out` that is real.
void transform_real_rows(const Tensor& in, const Tensor& out, Workers& workers);

}  // namespace headrace::kernels
