#include "lower/compose/general_convolution.h"

#include <algorithm>
#include <numeric>

#include "lower/compose/axes.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

void require_permutation(const Shape& axes, int rank, std::string_view what) {
  require(other_axes(axes, rank, what).empty(),
          "dimension_numbers name {} axes of {}, which has rank {}", axes.size(), what, rank);
}

void require_steps(const Shape& steps, int spatial, std::string_view what) {
  const auto is_step = [](int64_t step) { return step > 0 && is_extent(step); };
  require(std::ssize(steps) == spatial && std::ranges::all_of(steps, is_step),
          "{} must be {} positive numbers, but is {}", what, spatial, steps);
}

/// Moves the groups of the batch into the channels, so that block i of the channels is what block i
/// of the outputs reads.
Value with_groups_in_channels(const GeneralConvolution& c, Value image) {
  if (c.batch_groups == 1) return image;
  Extents pixels = subshape(image.extents(), 0, image.rank() - 1);
  pixels[0] = pixels[0] / c.batch_groups;
  const Extent inputs = image.extent(-1) / c.feature_groups;
  const Value split =
      reshape(image, joined(joined({c.batch_groups}, pixels), Extents{image.extent(-1)}));
  Value blocks = reshape(move_axis(split, 0, -2),
                         joined(pixels, Extents{c.batch_groups * c.feature_groups, inputs}));
  if (c.feature_groups > 1) {
    const Value block = positions(image.graph(), c.groups());
    const Value batch_group = block / (c.groups() / c.batch_groups);
    const Value feature_group = block / (c.groups() / c.feature_groups);
    blocks = gather(blocks, batch_group * c.feature_groups + feature_group, -2);
  }
  return reshape(blocks, joined(pixels, Extents{c.groups() * inputs}));
}

Value convolve_with_margins(const GeneralConvolution& c, Value image, Value filter, DType dtype,
                            const Extents& low, const Extents& high) {
  return conv(cast(with_groups_in_channels(c, image), dtype), cast(filter, dtype),
              {c.strides, c.filter_dilations, low, high, c.groups()});
}

}  // namespace

void GeneralConvolution::validate(Value input, Value filter) const {
  const int rank = of_rank_at_least(input, 3, "the input").rank();
  of_rank(filter, rank, "the filter");
  require_permutation(axes.input, rank, "the input");
  require_permutation(axes.filter, rank, "the filter");
  require_permutation(axes.output, rank, "the result");
  require_steps(strides, rank - 2, "window_strides");
  require_steps(input_dilations, rank - 2, "lhs_dilation");
  require_steps(filter_dilations, rank - 2, "rhs_dilation");

  const Value image = arranged_input(input);
  const Value taps = arranged_filter(filter);
  const int64_t outputs = taps.dim(-1);
  const auto divides_outputs = [&](int64_t count) {
    return count > 0 && count <= std::max<int64_t>(outputs, 1) && outputs % count == 0;
  };
  require(divides_outputs(feature_groups),
          "feature_group_count is {}, but must divide the {} output channels", feature_groups,
          outputs);
  require(divides_outputs(batch_groups) && has_value(image.extent(0) % batch_groups, 0),
          "batch_group_count is {}, but must divide the {} output channels and the batch of {}",
          batch_groups, outputs, image.extent(0));
  require(image.extent(-1) == element_count(Extents{taps.extent(-2), feature_groups}),
          "the input has {} channels, but the filter takes {} groups of {}", image.extent(-1),
          feature_groups, taps.extent(-2));
}

Value GeneralConvolution::arranged_input(Value input) const { return transpose(input, axes.input); }

Value GeneralConvolution::arranged_filter(Value filter) const {
  return transpose(filter, axes.filter);
}

Value GeneralConvolution::arranged_result(Value result) const {
  return transpose(result, inverse_permutation(axes.output));
}

Value GeneralConvolution::padded(Value image, const ir::Operand& fill) const {
  Shape gaps = {0};
  for (int64_t dilation : input_dilations) gaps.push_back(dilation - 1);
  gaps.push_back(0);
  return pad(image, joined(joined({0}, low), Extents{0}), joined(joined({0}, high), Extents{0}),
             fill, gaps);
}

int64_t GeneralConvolution::groups() const { return std::lcm(feature_groups, batch_groups); }

Value GeneralConvolution::convolve(Value image, Value filter, DType dtype) const {
  const auto crops = [](const Extent& margin) { return margin < 0; };
  const bool primitive_can_pad = input_dilations == Shape(strides.size(), 1) &&
                                 std::ranges::none_of(low, crops) &&
                                 std::ranges::none_of(high, crops);
  return primitive_can_pad ? convolve_with_margins(*this, image, filter, dtype, low, high)
                           : convolve_padded(padded(image, 0), filter, dtype);
}

Value GeneralConvolution::convolve_padded(Value image, Value filter, DType dtype) const {
  const Extents none(strides.size(), 0);
  return convolve_with_margins(*this, image, filter, dtype, none, none);
}

Extent dilated(const Extent& count, int64_t dilation) {
  if (dilation == 1 || count == 0) return count;
  return element_count(Extents{count - 1, dilation}) + 1;
}

}  // namespace headrace::lower
