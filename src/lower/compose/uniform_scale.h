#pragma once

// What the UniformQuantized ops share. An integer `level` stands for the real number
// `(level - zero_point) * scale`. A rounding can move a result by a whole level, so these functions
// round where TensorFlow does, and let int32 wrap where it does.

#include "lower/op.h"

namespace headrace::lower {

/// Each member is a scalar, or is shaped to broadcast along one axis of its tensor.
struct UniformScale {
  Value scale;       ///< float32.
  Value zero_point;  ///< int32.
};

/// `x`, after checking its dtype. `what` names it in the error.
Value of_dtype(Value x, DType dtype, std::string_view what);
/// `values`, which must be a scalar if `axis` is -1 and otherwise have an entry for each position
/// along that axis, shaped to broadcast against a tensor of `shape`.
Value along_quantized_axis(Value values, const Extents& shape, int64_t axis, std::string_view what);
/// The scales at `input` and the zero points that follow them, for a tensor of `shape`.
UniformScale uniform_scale(const Op& op, int input, const Extents& shape, int64_t axis);
/// The same, with a check that the scales are positive.
UniformScale positive_scale(const Op& op, int input, const Extents& shape, int64_t axis);

/// Whether every element of `x` is known now to be `number`.
bool is_known_to_be(const Op& op, Value x, double number);

/// The int32 level nearest to the float32 `x`, not yet limited to a range.
Value nearest_level(Value x, Value inverse_scale, Value zero_point);
/// The int32 `levels` times the float64 `factor`, which is first rounded to 31 significant bits. A
/// half rounds up, and the result saturates.
Value rescaled(const Op& op, Value levels, Value factor);
/// The int32 `levels`, limited by the attributes PREFIXquantization_min_val and _max_val.
Value within_range(const Op& op, Value levels, const std::string& prefix);

}  // namespace headrace::lower
