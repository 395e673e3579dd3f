#pragma once

// Products of many complex numbers. Generated code reduces and scatters real numbers only.

#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::kernels {

/// Sets each element of `out` to the product of its equal share of `x`.
void multiply_rows(const Tensor& x, const Tensor& out, Workers& workers);
/// The same for the columns of `x`, as a matrix whose rows are as long as `out`.
void multiply_columns(const Tensor& x, const Tensor& out, Workers& workers);

/// Sets `out` to `x`, with row indices[i] multiplied or divided by row i of `factors`, for each i
/// in order. The indices are int64, and those out of range are dropped.
void scatter_factors(const Tensor& x, const Tensor& indices, const Tensor& factors, bool divides,
                     const Tensor& out, Workers& workers);

}  // namespace headrace::kernels
