#pragma once

// Maxima and minima that treat NaN as one of TensorFlow's kernels does. The primitives Fn::Max and
// Fn::Min propagate it, and most kernels do not. docs/numerics.md lists each op's rule.
//
// In this file `fn` is Fn::Max or Fn::Min.

#include "lower/op.h"

namespace headrace::lower {

/// The bytes in a vector of TensorFlow's x86 wheels. Eigen's reductions skip NaN in whole vectors,
/// but start again after one in the elements that are left over.
constexpr int64_t kTensorFlowVectorBytes = 32;

/// The scalar that loses to every other: an infinity, or the last integer of `x`'s dtype.
Value losing_value(Fn fn, Value x);
/// `x` with each NaN replaced by the losing value.
Value without_nan(Fn fn, Value x);
/// `x` with NaN and the losing infinity replaced by the finite value that loses to all others, for
/// kernels that start from that value.
Value within_finite_start(Fn fn, Value x);

/// Combines the rows of `data` by id into `count` rows that begin as the scalar `start`. Ids out of
/// range are dropped. NaN replaces the extreme so far, and the next value replaces NaN, except that
/// the first `skipping_columns` elements of each row skip NaN.
Value extremes_by_id(Fn fn, Value data, Value ids, const Extent& count, Value start,
                     int64_t skipping_columns = 0);

}  // namespace headrace::lower
