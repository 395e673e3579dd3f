// XLA's general product and convolution, which TensorFlow's quantiser writes for 8-bit operands.
// An operand is cast only after it has been arranged, so that the passes see its own dtype right
// under the primitive.

#include "lower/compose/axes.h"
#include "lower/compose/general_convolution.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

DType result_dtype(const Op& op) { return op.attr_dtype("preferred_element_type", op[0].dtype()); }

/// The dtype in which the sums are taken. It has at least 32 bits, and holds both operands and the
/// result. Integers wrap, so a wider sum leaves the same low bits.
DType sum_dtype(const Op& op) {
  const DType result = result_dtype(op);
  bool is_double = false;
  for (DType dtype : {op[0].dtype(), op[1].dtype(), result}) {
    const bool fits = is_integer(dtype) || (is_float(dtype) && !is_integer(result)) ||
                      (is_complex(dtype) && is_complex(result));
    require(fits, "cannot multiply {} by {} to give {}", op[0].dtype(), op[1].dtype(), result);
    is_double = is_double || dtype == DType::F64 || dtype == DType::C128;
  }
  if (is_integer(result)) return size_of(result) < 4 ? DType::I32 : result;
  if (is_complex(result)) return is_double ? DType::C128 : DType::C64;
  return is_double ? DType::F64 : DType::F32;
}

/// An operand of a product, with its axes sorted by their parts.
struct Factor {
  Factor(Value x, const formats::DotAxes::Operand& axes, std::string_view what)
      : value(x),
        batch(axes.batch),
        summed(axes.summed),
        kept(other_axes(joined(batch, summed), x.rank(), what)) {}

  Extents extents(const Shape& axes) const {
    Extents shape;
    for (int64_t axis : axes) shape.push_back(value.extent(static_cast<int>(axis)));
    return shape;
  }
  /// A batch of matrices, whose rows run over the axes `down` and whose columns over `across`.
  Value matrices(const Shape& down, const Shape& across, DType dtype) const {
    const auto count = [&](const Shape& axes) { return element_count(extents(axes)); };
    const Value ordered = transpose(value, joined(joined(batch, down), across));
    return cast(reshape(ordered, {count(batch), count(down), count(across)}), dtype);
  }

  Value value;
  Shape batch;
  Shape summed;
  Shape kept;
};

Value xla_dot(const Op& op) {
  const formats::DotAxes axes = formats::read_xla_dot_axes(op.attr_string("dimension_numbers"));
  const Factor a(op[0], axes.left, "the first operand");
  const Factor b(op[1], axes.right, "the second operand");
  require(a.extents(a.batch) == b.extents(b.batch), "the batch axes have extents {} and {}",
          a.extents(a.batch), b.extents(b.batch));
  require(a.extents(a.summed) == b.extents(b.summed), "the contracting axes have extents {} and {}",
          a.extents(a.summed), b.extents(b.summed));
  const DType dtype = sum_dtype(op);
  const auto multiply = [&](const Factor& left, const Factor& right) {
    return dot(left.matrices(left.kept, left.summed, dtype),
               right.matrices(right.summed, right.kept, dtype));
  };
  // Weights go on the right, where they are packed once.
  const bool is_swapped = a.value.node().known && !b.value.node().known;
  const Value product = is_swapped ? transpose(multiply(b, a), {0, 2, 1}) : multiply(a, b);
  const Extents shape = joined(a.extents(joined(a.batch, a.kept)), b.extents(b.kept));
  return cast(reshape(product, shape), result_dtype(op));
}

Value xla_conv(const Op& op) {
  const auto list = [&](int input, std::string_view what) {
    of_rank(op[input], 1, what);
    return op.ints(input);
  };
  GeneralConvolution c{
      .axes = formats::read_xla_convolution_axes(op.attr_string("dimension_numbers")),
      .strides = list(2, "window_strides"),
      .input_dilations = list(4, "lhs_dilation"),
      .filter_dilations = list(5, "rhs_dilation"),
      .feature_groups = op.integer(6),
      .batch_groups = op.attr_int("batch_group_count", 1)};
  c.validate(op[0], op[1]);
  require(c.feature_groups == 1 || c.batch_groups == 1,
          "feature_group_count and batch_group_count cannot both exceed 1");
  const size_t spatial = c.strides.size();
  of_shape(op[3], {spatial, 2}, "the padding");
  const Extents margins = op.extents(3);
  for (size_t axis = 0; axis < spatial; ++axis) {
    c.low.push_back(margins[2 * axis]);
    c.high.push_back(margins[2 * axis + 1]);
  }
  const Value sums = c.convolve(c.arranged_input(op[0]), c.arranged_filter(op[1]), sum_dtype(op));
  return c.arranged_result(cast(sums, result_dtype(op)));
}

}  // namespace

void add_xla_products(OpTable& table) {
  for (const char* name : {"XlaConv", "XlaConvV2"}) table.add(name, xla_conv);
  for (const char* name : {"XlaDot", "XlaDotV2"}) table.add(name, xla_dot);
}

}  // namespace headrace::lower
