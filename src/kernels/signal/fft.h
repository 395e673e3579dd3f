#pragma once

#include "kernels/support.h"

namespace headrace::kernels {

/// The discrete Fourier transform of each row (the last axis) of `in`, into the rows of `out`. An
/// inverse transform divides by the length.
///
/// Either tensor may be real, and then gives the length n: the other holds n / 2 + 1 frequencies.
void transform_rows(const Tensor& in, const Tensor& out, bool inverse, Workers& workers);

}  // namespace headrace::kernels
