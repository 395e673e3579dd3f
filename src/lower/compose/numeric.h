#pragma once

// Small compositions and checks that several families of ops share.

#include "lower/op.h"

namespace headrace::lower {

/// `x`, after checking its rank. `what` names it in the error.
Value of_rank(Value x, int rank, std::string_view what);
Value of_rank_at_least(Value x, int rank, std::string_view what);
Value of_shape(Value x, const Extents& shape, std::string_view what);
/// `x`, which must have one element, as a scalar.
Value as_scalar(Value x, std::string_view what);
/// An attribute that gives an op's number of outputs, checked to be positive and not absurd.
int output_count(const Op& op, std::string_view name);
/// Whether `number` is from 0 to kMaxElements, so that sums of a few such cannot overflow.
inline bool is_extent(const Extent& number) { return number >= 0 && number <= kMaxElements; }

/// begin, begin + 1, ..., end - 1.
Shape axis_range(int begin, int end);
/// The product of the extents of axes [begin, end).
Extent extent_of(Value x, int begin, int end);
/// The narrower of int32 and int64 that holds `limit`.
DType index_dtype(const Extent& limit);
/// A vector shaped to broadcast along `axis` of a tensor of `rank`.
Value along_axis(Value vector, int axis, int rank);
/// 0, 1, ..., count - 1, shaped to broadcast along `axis` of a tensor of `rank`.
Value positions(ir::Graph& graph, const Extent& count, int axis = 0, int rank = 1);
/// A scalar of `x`'s dtype: zero, or the empty string.
Value zero_of(Value x);

/// float16 and bfloat16 as float32, so that a composition rounds once. Others as they are.
Value widen(Value x);
/// The lowest (for Max) or highest (for Min) finite value of `x`'s dtype.
Value finite_identity(Fn fn, Value x);

inline Value square(Value x) { return x * x; }
Value conj(Value x);
Value sign(Value x);
Value is_nan(Value x);
Value is_finite(Value x);
/// Raises an error at run time if `divisor` is an integer tensor that holds a zero.
void check_divisor(Value divisor);
/// The remainder with the divisor's sign.
Value floor_mod(Value x, Value y);

Value sum(Value x, const Shape& axes, bool keep_dims = false);
Value mean(Value x, const Shape& axes, bool keep_dims = false);
/// The first position along `axis` at which `mask` holds; the axis's extent if there is none.
Value first_true(Value mask, int axis);

}  // namespace headrace::lower
