#include "lower/compose/uniform_scale.h"

#include <utility>

#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

/// The number `multiplier / 2^shift`. Both are int64.
struct FixedPoint {
  Value multiplier;  ///< Below 2^31.
  Value shift;       ///< From 1 to 62.
};

/// `factor` is a positive float64. It comes from a few float32 scales, so it is never subnormal.
FixedPoint fixed_point(Value factor) {
  constexpr int kFractionBits = 52;
  constexpr int kBias = 1023;
  constexpr int kKeptBits = 30;
  constexpr int kLostBits = kFractionBits - kKeptBits;
  // A carry out of the fraction raises the exponent, as it should.
  const Value rounded = (bitcast(factor, DType::I64) + (1 << (kLostBits - 1))) >> kLostBits;
  const Value multiplier = (rounded & ((1 << kKeptBits) - 1)) | (1 << kKeptBits);
  const Value shift = kKeptBits + kBias - (rounded >> kKeptBits);
  return {select(shift > 62, 0, select(shift < 1, INT32_MAX, multiplier)), clamp(shift, 1, 62)};
}

}  // namespace

Value of_dtype(Value x, DType dtype, std::string_view what) {
  require(x.dtype() == dtype, "{} must be {}, not {}", what, dtype, x.dtype());
  return x;
}

Value along_quantized_axis(Value values, const Extents& shape, int64_t axis,
                           std::string_view what) {
  require(axis >= -1 && axis < std::ssize(shape),
          "the quantization axis {} is neither -1 nor an axis of shape {}", axis, shape);
  if (axis == -1) return of_shape(values, {}, what);
  return along_axis(of_shape(values, {shape[axis]}, what), static_cast<int>(axis),
                    static_cast<int>(shape.size()));
}

UniformScale uniform_scale(const Op& op, int input, const Extents& shape, int64_t axis) {
  const auto read = [&](Value values, DType dtype, std::string_view what) {
    return along_quantized_axis(of_dtype(values, dtype, what), shape, axis, what);
  };
  return {read(op[input], DType::F32, "the scales"),
          read(op[input + 1], DType::I32, "the zero points")};
}

UniformScale positive_scale(const Op& op, int input, const Extents& shape, int64_t axis) {
  const UniformScale result = uniform_scale(op, input, shape, axis);
  ir::check(result.scale > 0, "the scales must all be positive");
  return result;
}

bool is_known_to_be(const Op& op, Value x, double number) {
  const std::optional<Tensor> known = op.if_known(reduce_all(Fn::And, x == number));
  return known && *known->data<bool>();
}

Value nearest_level(Value x, Value inverse_scale, Value zero_point) {
  return cast(floor(x * inverse_scale + 0.5), DType::I32) + zero_point;
}

Value rescaled(const Op& op, Value levels, Value factor) {
  if (factor.rank() == 0 && is_known_to_be(op, factor, 1)) return levels;
  ir::check(factor > 0 && is_finite(factor), "the scales must all be finite");
  const auto [multiplier, shift] = fixed_point(factor);
  const Value product = cast(levels, DType::I64) * multiplier + (1 << (shift - 1));
  return cast(clamp(product >> shift, INT32_MIN, INT32_MAX), DType::I32);
}

Value within_range(const Op& op, Value levels, const std::string& prefix) {
  const auto bound = [&](const std::string& name) {
    const int64_t value = op.attr_int(name);
    require(std::in_range<int32_t>(value), "{} is {}, which does not fit int32", name, value);
    return value;
  };
  return maximum(minimum(levels, bound(prefix + "quantization_max_val")),
                 bound(prefix + "quantization_min_val"));
}

}  // namespace headrace::lower
