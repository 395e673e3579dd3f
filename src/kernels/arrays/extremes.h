#pragma once

#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::kernels {

/// Fills the matrix `out` with the scalar `start`, and then folds each row of `rows`, in order,
/// into the row of `out` that its int64 id names, if there is one. All are float32, or all float64.
///
/// The greater element stays, or the lesser unless `greatest`. If either is NaN, the old one stays
/// in the first `skipping_columns` columns, and the new one in the others.
void extremes_by_id(const Tensor& rows, const Tensor& ids, const Tensor& start, const Tensor& out,
                    bool greatest, int64_t skipping_columns, Workers& workers);

}  // namespace headrace::kernels
