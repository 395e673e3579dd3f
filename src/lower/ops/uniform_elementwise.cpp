// The elementwise ops on uniformly quantised tensors: see lower/compose/uniform_scale.h.

#include "lower/compose/uniform_scale.h"

namespace headrace::lower {
namespace {

int64_t axis_of(const Op& op, const std::string& prefix) {
  return op.attr_int(prefix + "quantization_axis", -1);
}

DType quantized(DType dtype) {
  require(dtype == DType::I8 || dtype == DType::U8 || dtype == DType::I32,
          "levels must be qint8, quint8 or qint32, not {}", dtype);
  return dtype;
}

/// How many levels `x` lies above its zero point, as int32.
Value centered(Value x, const UniformScale& own) {
  quantized(x.dtype());
  return cast(x, DType::I32) - own.zero_point;
}

/// How many levels of the scale `to` lie between zero and `x`, whose own scale is `from`.
Value converted(const Op& op, Value x, const UniformScale& from, const UniformScale& to) {
  return rescaled(op, centered(x, from), cast(from.scale, DType::F64) / cast(to.scale, DType::F64));
}

Value quantize(const Op& op) {
  const Value x = of_dtype(op[0], DType::F32, "the input");
  const UniformScale to = uniform_scale(op, 1, x.extents(), axis_of(op, ""));
  return cast(within_range(op, nearest_level(x, 1 / to.scale, to.zero_point), ""),
              quantized(op.attr_dtype("Tout")));
}

Value dequantize(const Op& op) {
  const UniformScale from = uniform_scale(op, 1, op[0].extents(), axis_of(op, ""));
  return cast(centered(op[0], from), DType::F32) * from.scale;
}

/// Throws if an operand and the result are quantised along different axes. Axes are matched from
/// the last, as they are in broadcasting.
void require_one_axis(const Op& op, const std::string& prefix, int rank, int64_t result_rank) {
  const int64_t own = axis_of(op, prefix);
  const int64_t result = axis_of(op, "output_");
  require(own == -1 || result == -1 || rank - own == result_rank - result,
          "{}quantization_axis {} does not match output_quantization_axis {}", prefix, own, result);
}

Value requantize(const Op& op) {
  const Value x = op[0];
  const UniformScale from = positive_scale(op, 1, x.extents(), axis_of(op, "input_"));
  const UniformScale to = positive_scale(op, 3, x.extents(), axis_of(op, "output_"));
  require_one_axis(op, "input_", x.rank(), x.rank());
  return cast(within_range(op, converted(op, x, from, to) + to.zero_point, "output_"),
              quantized(op.attr_dtype("Tout")));
}

Value add(const Op& op) {
  const Extents shape = broadcast_shapes(op[0].extents(), op[1].extents());
  const UniformScale to = positive_scale(op, 6, shape, axis_of(op, "output_"));
  const auto term = [&](int input, const std::string& prefix) {
    const Value x = of_dtype(op[input], DType::I32, "each operand");
    const UniformScale from = positive_scale(op, 2 + 2 * input, x.extents(), axis_of(op, prefix));
    require_one_axis(op, prefix, x.rank(), std::ssize(shape));
    return converted(op, x, from, to);
  };
  const Value left = term(0, "lhs_");
  return within_range(op, left + term(1, "rhs_") + to.zero_point, "output_");
}

// The bounds have the operand's scale, so only its shape matters.
Value clip_by_value(const Op& op) {
  const Value x = of_dtype(op[0], DType::I32, "the operand");
  const int64_t axis = axis_of(op, "");
  uniform_scale(op, 3, x.extents(), axis);
  return clamp(x, along_quantized_axis(op[1], x.extents(), axis, "min"),
               along_quantized_axis(op[2], x.extents(), axis, "max"));
}

}  // namespace

void add_uniform_elementwise(OpTable& table) {
  table.add("UniformDequantize", dequantize);
  table.add("UniformQuantize", quantize);
  table.add("UniformQuantizedAdd", add);
  table.add("UniformQuantizedClipByValue", clip_by_value);
  table.add("UniformRequantize", requantize);
}

}  // namespace headrace::lower
