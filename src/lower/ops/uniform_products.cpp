// Products and convolutions of uniformly quantised tensors: see lower/compose/uniform_scale.h. The
// hybrid ops take floats on the left, and quantise each row or image by its own range.
//
// The primitive multiplies the 8-bit levels themselves, and the zero points are taken out after it:
//
//   sum((x - zx) * (w - zw)) = sum(x * w) - zx * sum(w) - zw * (sum(x) - terms * zx)
//
// That holds when int32 wraps, too. The sums of weights are constants, and `zw` is usually 0.

#include <algorithm>
#include <limits>

#include "lower/compose/general_convolution.h"
#include "lower/compose/library.h"
#include "lower/compose/uniform_scale.h"
#include "lower/compose/windows.h"

namespace headrace::lower {
namespace {

constexpr int kLowestLevel = -128;
constexpr int kHighestLevel = 127;

/// A scale for each row or image of a tensor, shaped to broadcast against it.
struct MeasuredScale : UniformScale {
  Value inverse_scale;

  Value levels_of(Value x) const {
    return cast(clamp(nearest_level(x, inverse_scale, zero_point), kLowestLevel, kHighestLevel),
                DType::I8);
  }
};

/// Spreads the levels over the range of each row or image of `x`, widened to include zero. NaN in a
/// row makes its scale NaN, and so its results.
MeasuredScale measure(Value x) {
  const Shape axes = axis_range(1, x.rank());
  const Value low = cast(minimum(reduce(Fn::Min, x, axes, true), 0), DType::F64);
  const Value high = cast(maximum(reduce(Fn::Max, x, axes, true), 0), DType::F64);
  const Value scale = cast((high - low) / (kHighestLevel - kLowestLevel), DType::F32);
  const Value inverse = cast((kHighestLevel - kLowestLevel) / (high - low), DType::F32);
  // Zero is counted from the end of the range for which that rounds less.
  const Value below = low / cast(scale, DType::F64);
  const Value above = high / cast(scale, DType::F64);
  const Value zero = select(abs(below) - kLowestLevel < above + kHighestLevel, kLowestLevel - below,
                            kHighestLevel - above);
  const Value zero_point = cast(cast(round_half_away(zero), DType::I8), DType::I32);
  const Value is_flat = scale == 0 || inverse > std::numeric_limits<float>::max();
  return {{select(is_flat, 1, scale), select(is_flat, 0, zero_point)}, select(is_flat, 0, inverse)};
}

/// The 8-bit right operand, with its output channels last, and its scales as scalars or vectors.
struct Weights : UniformScale {
  Value levels;
};

/// `scale` with its axes of extent 1 dropped, so that it broadcasts along a last axis.
UniformScale along_last_axis(const UniformScale& scale) {
  if (scale.scale.rank() == 0) return scale;
  const Extents shape = {scale.scale.count()};
  return {reshape(scale.scale, shape), reshape(scale.zero_point, shape)};
}

/// Takes the zero points out of `products`, by the identity at the top of this file. `input_sums`
/// gives the sum of the input's levels that each result reads.
Value without_zero_points(const Op& op, Value products, Value input_zero, const Weights& w,
                          const std::function<Value()>& input_sums) {
  const int summed = w.levels.rank() - 1;
  if (!is_known_to_be(op, input_zero, 0)) {
    products = products - input_zero * sum(cast(w.levels, DType::I32), axis_range(0, summed));
  }
  if (is_known_to_be(op, w.zero_point, 0)) return products;
  return products - w.zero_point * (input_sums() - input_zero * extent_of(w.levels, 0, summed));
}

/// The attribute PREFIXquantization_axis, which must be -1 or `channels`.
int64_t channel_axis(const Op& op, const std::string& prefix, int64_t channels) {
  const int64_t axis = op.attr_int(prefix + "quantization_axis", -1);
  require(axis == -1 || axis == channels,
          "{}quantization_axis must be -1 or {}, the axis of the output channels, but is {}",
          prefix, channels, axis);
  return axis;
}

/// The one scale of a left operand that comes quantised.
UniformScale input_scale(const Op& op) {
  const int64_t axis = op.attr_int("lhs_quantization_axis", -1);
  require(axis == -1, "lhs_quantization_axis must be -1, but is {}", axis);
  return positive_scale(op, 2, of_dtype(op[0], DType::I8, "lhs").extents(), -1);
}

/// Brings sums of products to the result's scale `to`.
Value requantized(const Op& op, Value sums, const UniformScale& x, const Weights& w,
                  const UniformScale& to) {
  require(op.attr_dtype("Tout") == DType::I32, "Tout must be qint32, not {}",
          op.attr_dtype("Tout"));
  require(w.scale.rank() > 0 || to.scale.rank() == 0,
          "the result can have a scale for each channel only if rhs does");
  const Value factor =
      cast(x.scale, DType::F64) * cast(w.scale, DType::F64) / cast(to.scale, DType::F64);
  return within_range(op, rescaled(op, sums, factor) + to.zero_point, "output_");
}

// Matrix products.

/// The scale at `input` of a matrix. TensorFlow checks the attribute, but goes by the scales' rank.
UniformScale column_scale(const Op& op, int input, const std::string& prefix, Value matrix) {
  channel_axis(op, prefix, 1);
  return along_last_axis(
      positive_scale(op, input, matrix.extents(), op[input].rank() == 0 ? -1 : 1));
}

Weights matrix_weights(const Op& op, int scales_input) {
  const Value levels = of_dtype(of_rank(op[1], 2, "rhs"), DType::I8, "rhs");
  require(of_rank(op[0], 2, "lhs").extent(1) == levels.extent(0),
          "cannot multiply matrices of shapes {} and {}", op[0].extents(), levels.extents());
  return {column_scale(op, scales_input, "rhs_", levels), levels};
}

Value centered_product(const Op& op, Value x, Value zero_point, const Weights& w) {
  const auto operand = [](Value matrix) { return cast(expand_dims(matrix, 0), DType::I32); };
  const Value products = squeeze(dot(operand(x), operand(w.levels)), 0);
  return without_zero_points(op, products, zero_point, w,
                             [&] { return sum(cast(x, DType::I32), {1}, true); });
}

Value quantized_dot(const Op& op) {
  const Weights w = matrix_weights(op, 4);
  const UniformScale x = input_scale(op);
  const Value sums = centered_product(op, op[0], x.zero_point, w);
  return requantized(op, sums, x, w, column_scale(op, 6, "output_", sums));
}

Value hybrid_dot(const Op& op) {
  const Weights w = matrix_weights(op, 2);
  const MeasuredScale x = measure(of_dtype(op[0], DType::F32, "lhs"));
  const Value sums = centered_product(op, x.levels_of(op[0]), x.zero_point, w);
  return cast(sums, DType::F32) * x.scale * w.scale;
}

// Convolutions.

void read_padding(const Op& op, GeneralConvolution& c) {
  const int padding = attr_choice(op, "padding", {"VALID", "SAME", "EXPLICIT"});
  const bool is_same = padding == 1;
  const bool is_explicit = padding == 2;
  const size_t spatial = c.strides.size();
  Shape pairs = op.attr_ints("explicit_padding");
  require(pairs.size() == (is_explicit ? 2 * spatial : 0) && std::ranges::all_of(pairs, is_extent),
          "explicit_padding must be {} sizes if the padding is EXPLICIT, and otherwise empty, but "
          "is {}",
          2 * spatial, pairs);
  pairs.resize(2 * spatial, 0);
  for (size_t a = 0; a < spatial; ++a) {
    const Extent extent = dilated(op[0].extents()[c.axes.input[a + 1]], c.input_dilations[a]);
    const int64_t span = dilated(op[1].extents()[c.axes.filter[a]], c.filter_dilations[a]).fixed();
    const auto [low, high] = is_same ? same_margins(extent, span, c.strides[a])
                                     : std::pair<Extent, Extent>(pairs[2 * a], pairs[2 * a + 1]);
    require(extent + low + high - span + 2 * c.strides[a] > 0,
            "a filter of shape {} does not fit an input of shape {}", op[1].extents(),
            op[0].extents());
    c.low.push_back(low);
    c.high.push_back(high);
  }
}

GeneralConvolution describe(const Op& op) {
  const int rank = of_rank_at_least(op[0], 3, "the input").rank();
  const auto steps = [&](std::string_view name) {
    const Shape given = op.attr_ints(name);
    return given.empty() ? Shape(rank - 2, 1) : given;
  };
  GeneralConvolution c{
      .axes = formats::read_uniform_convolution_axes(op.attr_string("dimension_numbers", ""), rank),
      .strides = steps("window_strides"),
      .input_dilations = steps("lhs_dilation"),
      .filter_dilations = steps("rhs_dilation"),
      .feature_groups = op.attr_int("feature_group_count", 1),
      .batch_groups = op.attr_int("batch_group_count", 1)};
  c.validate(op[0], op[1]);
  read_padding(op, c);
  return c;
}

Weights filter_weights(const Op& op, const GeneralConvolution& c, int scales_input) {
  const Value levels = of_dtype(op[1], DType::I8, "rhs");
  const int64_t axis = channel_axis(op, "rhs_", c.axes.filter.back());
  return {along_last_axis(positive_scale(op, scales_input, levels.extents(), axis)),
          c.arranged_filter(levels)};
}

/// `x`, whose last axis has an entry for each group, shaped to broadcast against `channels`.
Value for_each_channel(Value x, const Extent& channels) {
  if (x.extent(-1).is(1)) return x;
  const Value repeated =
      broadcast_to(expand_dims(x, x.rank()), joined(x.extents(), Extents{channels / x.extent(-1)}));
  return reshape(repeated, joined(subshape(x.extents(), 0, x.rank() - 1), Extents{channels}));
}

/// `padded` has the level of zero in its padding.
Value centered_convolution(const Op& op, const GeneralConvolution& c, Value padded,
                           Value zero_point, const Weights& w) {
  const auto window_sums = [&] {
    Extents shape = w.levels.extents();
    shape.back() = c.groups();
    const Value ones = broadcast_to(scalar(op.graph(), DType::I8, 1), shape);
    return for_each_channel(c.convolve_padded(padded, ones, DType::I32), w.levels.extent(-1));
  };
  return without_zero_points(op, c.convolve_padded(padded, w.levels, DType::I32), zero_point, w,
                             window_sums);
}

Value quantized_convolution(const Op& op) {
  const GeneralConvolution c = describe(op);
  const Weights w = filter_weights(op, c, 4);
  const UniformScale x = input_scale(op);
  const Value padded = c.padded(c.arranged_input(op[0]), cast(x.zero_point, DType::I8));
  const Value sums = centered_convolution(op, c, padded, x.zero_point, w);
  const UniformScale to = positive_scale(op, 6, c.arranged_result(sums).extents(),
                                         channel_axis(op, "output_", c.axes.output.back()));
  return c.arranged_result(requantized(op, sums, x, w, along_last_axis(to)));
}

Value hybrid_convolution(const Op& op) {
  const GeneralConvolution c = describe(op);
  const Weights w = filter_weights(op, c, 2);
  const Value image = c.arranged_input(of_dtype(op[0], DType::F32, "lhs"));
  const MeasuredScale x = measure(image);
  // Each group of the batch gives its own block of the output channels.
  const auto for_each_result = [&](Value of_images) {
    Extents shape(image.rank(), 1);
    shape.front() = image.extent(0) / c.batch_groups;
    shape.back() = c.batch_groups;
    const Value by_group = transpose(reshape(of_images, {shape.back(), shape.front()}), {1, 0});
    return for_each_channel(reshape(by_group, shape), w.levels.extent(-1));
  };
  // The floats are padded, since the level of zero differs from image to image.
  const Value sums = centered_convolution(op, c, x.levels_of(c.padded(image, 0)),
                                          for_each_result(x.zero_point), w);
  return c.arranged_result(cast(sums, DType::F32) * for_each_result(x.scale) * w.scale);
}

}  // namespace

void add_uniform_products(OpTable& table) {
  table.add("UniformQuantizedConvolution", quantized_convolution);
  table.add("UniformQuantizedConvolutionHybrid", hybrid_convolution);
  table.add("UniformQuantizedDot", quantized_dot);
  table.add("UniformQuantizedDotHybrid", hybrid_dot);
}

}  // namespace headrace::lower
