// Convolutions and their gradients. Filters here are [window..., in / groups, out].

#include <numeric>
#include <utility>

#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"
#include "lower/compose/windows.h"

namespace headrace::lower {
namespace {

/// An input gradient takes a convolution for each phase of the strides. No real model nears this.
constexpr int64_t kMaxPhases = 1 << 14;

/// What tells the ops of this family apart.
struct Kind {
  int spatial;
  bool depthwise = false;
};

struct Convolution {
  Sliding sliding;
  Shape filter;
  int64_t groups;

  int64_t group_inputs() const { return filter[filter.size() - 2]; }
  int64_t group_outputs() const { return filter.back() / groups; }
  Extents result_shape() const { return sliding.result_shape(filter.back()); }
};

/// The filter's shape, checked, as [window..., in / groups, out].
Shape grouped_filter(const Layout& layout, int64_t channels, Shape filter, bool depthwise) {
  require(std::ssize(filter) == layout.rank() && element_count(filter) >= 0,
          "the filter must have rank {}, but has shape {}", layout.rank(), filter);
  int64_t& inputs = filter[layout.spatial()];
  require(inputs > 0 && channels > 0 && (depthwise ? channels == inputs : channels % inputs == 0),
          "a filter of shape {} does not fit an input with {} channels", filter, channels);
  if (depthwise) filter.back() *= std::exchange(inputs, 1);
  const int64_t groups = channels / inputs;
  require(filter.back() % groups == 0, "{} output channels do not split into {} groups",
          filter.back(), groups);
  return filter;
}

Shape strides_in(const Op& op, const Layout& layout) {
  return layout.spatial_entries(op.attr_ints("strides"), "strides");
}

Shape dilations_in(const Op& op, const Layout& layout) {
  const Shape dilations = op.attr_ints("dilations");
  return dilations.empty() ? dilations : layout.spatial_entries(dilations, "dilations");
}

Convolution describe(const Op& op, const Layout& layout, const Extents& image, const Shape& given,
                     bool depthwise) {
  const int64_t channels = image.back().fixed();
  const Shape filter = grouped_filter(layout, channels, given, depthwise);
  return {slide(op, layout, image, subshape(filter, 0, layout.spatial()), strides_in(op, layout),
                dilations_in(op, layout)),
          filter, channels / filter[layout.spatial()]};
}

Value convolve(const Op& op, Kind kind, Value input, Value filter) {
  const Layout layout(op, kind.spatial);
  const Value x = layout.to_channels_last(input, "the input");
  const Shape shape = grouped_filter(layout, x.dim(-1), filter.shape(), kind.depthwise);
  const int64_t groups = x.dim(-1) / shape[kind.spatial];
  const Window sliding = padded_window(op, layout, x.extents(), subshape(shape, 0, kind.spatial),
                                       strides_in(op, layout), dilations_in(op, layout));
  const Value y = conv(widen(x), reshape(widen(filter), shape),
                       {sliding.strides, sliding.dilations, sliding.low, sliding.high, groups});
  return layout.from_channels_last(cast(y, x.dtype()));
}

// Conv has any number of spatial axes and of batch axes.
Value general_conv(const Op& op) {
  const Value x = op[0];
  const int spatial = of_rank_at_least(op[1], 3, "the filter").rank() - 2;
  const int64_t batch_dims = op.attr_int("batch_dims", 1);
  require(batch_dims == x.rank() - spatial - 1 && batch_dims >= 0,
          "an input of shape {} does not have {} batch axes and {} spatial ones", x.extents(),
          batch_dims, spatial);
  const auto batch = static_cast<int>(batch_dims);
  const Value y = convolve(op, {spatial}, merge_leading(x, batch), op[1]);
  return reshape(y, joined(subshape(x.extents(), 0, batch), subshape(y.extents(), 1, y.rank())));
}

Value fused_pad_conv(const Op& op) {
  const Shape paddings = padding_pairs(op, 1, op[0].rank());
  return convolve(op, {2}, mirror_pad(op[0], paddings, op.attr_string("mode")), op[2]);
}

/// The filter with its inputs and outputs exchanged within each group.
Value exchanged(Value filter, const Convolution& c) {
  const Shape& window = c.sliding.window;
  const Value grouped =
      reshape(filter, joined(window, Shape{c.group_inputs(), c.groups, c.group_outputs()}));
  return reshape(move_axis(move_axis(grouped, -1, -3), -1, -2),
                 joined(window, Shape{c.group_outputs(), c.sliding.image.back().fixed()}));
}

/// How many phases of a spatial axis have a pixel.
int64_t phases_along(const Sliding& sliding, int axis) {
  const Extent& extent = sliding.image[axis + 1];
  return extent < sliding.strides[axis] ? extent.fixed() : sliding.strides[axis];
}

/// The input's gradient. Along `axis`, the pixels that are a stride apart (a phase) all meet the
/// same taps, so each phase is an unstrided convolution of `dy` with those taps, reversed. `spec`
/// and `filter` are those of one phase of the axes before.
Value gradient_by_phases(Value dy, Value filter, const Sliding& sliding, ir::ConvSpec spec,
                         int axis) {
  if (axis == sliding.spatial()) return conv(dy, filter, spec);
  const Extent& extent = sliding.image[axis + 1];
  const int64_t stride = sliding.strides[axis];
  const int64_t dilation = sliding.dilations[axis];
  const int64_t tap_step = stride / std::gcd(stride, dilation);
  const Extent count = ceil_div(extent, stride);
  // The padding decides which taps each phase meets, and takes only a few values.
  const int64_t low = decided(sliding.low[axis]);
  spec.dilations[axis] = dilation / std::gcd(stride, dilation);

  Type phase_type{dy.dtype(), sliding.image};
  for (int a = 0; a <= axis; ++a) {
    phase_type.shape[a + 1] = ceil_div(sliding.image[a + 1], sliding.strides[a]);
  }
  Values phases(phases_along(sliding, axis), zeros(dy.graph(), phase_type));
  for (int64_t first = 0; first < std::min(tap_step, sliding.window[axis]); ++first) {
    const int64_t pixel = first * dilation - low;
    const int64_t phase = (pixel % stride + stride) % stride;
    if (phase >= std::ssize(phases)) continue;
    const int64_t taps = ceil_div(sliding.window[axis] - first, tap_step);
    const int64_t shift = (phase - pixel) / stride;
    spec.low[axis] = (taps - 1) * spec.dilations[axis] - shift;
    spec.high[axis] = count - sliding.positions[axis] + shift;
    const Value reversed = slice_axis(filter, axis, first + (taps - 1) * tap_step, taps, -tap_step);
    phases[phase] = gradient_by_phases(dy, reversed, sliding, spec, axis + 1);
  }
  if (phases.size() == 1) return phases[0];
  phase_type.shape[axis + 1] *= std::ssize(phases);
  return slice_axis(reshape(stack(phases, axis + 2), phase_type.shape), axis + 1, 0, extent);
}

/// The input's gradient when the windows tile it: one matrix product gives every patch.
Value gradient_by_patches(Value dy, Value filter, const Sliding& sliding) {
  const int spatial = sliding.spatial();
  const Value patches =
      dot(merge_leading(dy, spatial + 1), transpose(merge_leading(filter, spatial + 1), {1, 0}));
  Shape order = {0};
  Extents covered = sliding.image;
  Extents low(spatial + 2, 0);
  Extents high(spatial + 2, 0);
  for (int a = 1; a <= spatial; ++a) {
    order = joined(order, Shape{a, spatial + a});
    covered[a] = sliding.positions[a - 1] * sliding.window[a - 1];
    low[a] = -sliding.low[a - 1];
    high[a] = sliding.image[a] - covered[a] - low[a];
  }
  order.push_back(2 * spatial + 1);
  const Extents split =
      joined(subshape(dy.extents(), 0, spatial + 1), subshape(filter.extents(), 0, spatial + 1));
  return pad(reshape(transpose(reshape(patches, split), order), covered), low, high, 0);
}

Value input_gradient(Value dy, Value filter, const Convolution& c) {
  const Sliding& sliding = c.sliding;
  const Shape ones(sliding.spatial(), 1);
  if (dy.count().is(0) || element_count(sliding.image).is(0)) {
    return zeros(dy.graph(), {dy.dtype(), sliding.image});
  }
  if (c.groups == 1 && sliding.window == sliding.strides && sliding.dilations == ones) {
    return gradient_by_patches(dy, filter, sliding);
  }
  int64_t phases = 1;
  for (int a = 0; a < sliding.spatial(); ++a) {
    phases *= phases_along(sliding, a);
  }
  require(phases <= kMaxPhases, "strides {} are absurdly large", sliding.strides);
  return gradient_by_phases(dy, exchanged(filter, c), sliding, {ones, ones, ones, ones, c.groups},
                            0);
}

Value filter_gradient(Value x, Value dy, const Convolution& c) {
  const int spatial = c.sliding.spatial();
  if (x.count().is(0) || dy.count().is(0)) return zeros(x.graph(), {x.dtype(), c.filter});
  const Sliding& sliding = c.sliding;
  const Shape ones = {1, 1};
  const bool is_settled = x.extents().definition() < 0 && !x.extents().may_be_empty();
  if (is_settled && c.groups == 1 && sliding.window == Shape{3, 3} && sliding.strides == ones &&
      sliding.dilations == ones) {
    // As a convolution across the batch, which Winograd's method can take.
    const Value across = conv(transpose(x, {3, 1, 2, 0}), transpose(dy, {1, 2, 0, 3}),
                              {ones, ones, sliding.low, sliding.high});
    return transpose(across, {1, 2, 0, 3});
  }
  const auto by_group = [&](Value image, int64_t channels) {
    return reshape(image,
                   joined(subshape(image.extents(), 0, spatial + 1), Extents{c.groups, channels}));
  };
  // The axes of `patches` are the pixel's, the group, the channel in it, and the tap's.
  const Value patches = c.sliding.windows_of(by_group(x, c.group_inputs()), 0);
  const Value outputs = by_group(dy, c.group_outputs());
  const Shape pixel = axis_range(0, spatial + 1);
  const Shape tap = axis_range(spatial + 3, patches.rank());
  const int64_t group = spatial + 1;
  if (c.group_inputs() == 1 && c.groups > 1) {
    const Value terms =
        transpose(patches, joined(joined(tap, pixel), Shape{group, group + 1})) * outputs;
    return reshape(sum(terms, axis_range(spatial, 2 * spatial + 1)), c.filter);
  }
  const Extent pixels = extent_of(dy, 0, spatial + 1);
  const int64_t taps = element_count(sliding.window) * c.group_inputs();
  const Value left =
      transpose(patches, joined(joined(joined({group}, tap), Shape{group + 1}), pixel));
  const Value right = move_axis(merge_leading(outputs, spatial + 1), 1, 0);
  return reshape(move_axis(dot(reshape(left, {c.groups, taps, pixels}), right), 0, 1), c.filter);
}

/// The shape that an input gives: as its elements if it is a vector, and otherwise as its own.
Extents shape_given_by(const Op& op, int input) {
  return op[input].rank() == 1 ? op.extents(input) : op[input].extents();
}

Value backprop_input(const Op& op, Kind kind) {
  const Layout layout(op, kind.spatial);
  const Value dy = layout.to_channels_last(op[2], "the gradient");
  const Value filter = of_rank(op[1], layout.rank(), "the filter");
  Extents image = shape_given_by(op, 0);
  image = std::ssize(image) == kind.spatial
              ? joined(joined({dy.extent(0)}, image), Extents{filter.extent(-2)})
              : layout.reordered(image, "the input's shape");
  const Convolution c = describe(op, layout, image, filter.shape(), kind.depthwise);
  of_shape(dy, c.result_shape(), "the gradient");
  const Value dx = input_gradient(widen(dy), reshape(widen(filter), c.filter), c);
  return layout.from_channels_last(cast(dx, dy.dtype()));
}

Value backprop_filter(const Op& op, Kind kind) {
  const Layout layout(op, kind.spatial);
  const Value x = layout.to_channels_last(op[0], "the input");
  const Value dy = layout.to_channels_last(op[2], "the gradient");
  const Shape filter = shape_given_by(op, 1).fixed();
  const Convolution c = describe(op, layout, x.extents(), filter, kind.depthwise);
  of_shape(dy, c.result_shape(), "the gradient");
  return cast(reshape(filter_gradient(widen(x), widen(dy), c), filter), x.dtype());
}

void add_kind(OpTable& table, const std::string& name, Kind kind) {
  table.add(name, [=](const Op& op) { return convolve(op, kind, op[0], op[1]); });
  for (const char* version : {"", "V2"}) {
    table.add(name + "BackpropFilter" + version,
              [=](const Op& op) { return backprop_filter(op, kind); });
    table.add(name + "BackpropInput" + version,
              [=](const Op& op) { return backprop_input(op, kind); });
    if (kind.depthwise) break;
  }
}

}  // namespace

void add_convolutions(OpTable& table) {
  add_kind(table, "Conv2D", {.spatial = 2});
  add_kind(table, "Conv3D", {.spatial = 3});
  add_kind(table, "DepthwiseConv2dNative", {.spatial = 2, .depthwise = true});
  table.add("Conv", general_conv);
  table.add("FusedPadConv2D", fused_pad_conv);
}

}  // namespace headrace::lower
