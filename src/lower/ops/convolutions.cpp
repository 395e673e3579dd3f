// Convolutions and their gradients. Filters here are [window..., in / groups, out].

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/images/depthwise.h"
#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"
#include "lower/compose/windows.h"

namespace headrace::lower {
namespace {

/// An input gradient with both strides and dilations takes a convolution for each phase of the
/// strides. No real model nears this.
constexpr int64_t kMaxConvolutions = 1 << 14;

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

/// How many phases of a spatial axis have a pixel. A phase is the pixels that are a stride apart.
int64_t phases_along(const Sliding& sliding, int axis) {
  const Extent& extent = sliding.image[axis + 1];
  return extent < sliding.strides[axis] ? extent.fixed() : sliding.strides[axis];
}

/// Neighbouring phases that read the same pixels of the output's gradient, through neighbouring
/// taps of the filter.
struct PhaseRun {
  int64_t phase;  ///< The first.
  int64_t phases;
  int64_t taps = 0;  ///< Of each phase. Without any, the gradient is zero.
  int64_t first_tap = 0;
  int64_t shift = 0;
};

/// How far apart the taps that one phase meets are.
int64_t tap_step(const Sliding& sliding, int axis) {
  return sliding.strides[axis] / std::gcd(sliding.strides[axis], sliding.dilations[axis]);
}

/// The phases of an axis, in order. Without dilation they form a few runs, whatever the stride.
std::vector<PhaseRun> phase_runs(const Sliding& sliding, int axis) {
  const int64_t stride = sliding.strides[axis];
  const int64_t step = tap_step(sliding, axis);
  const int64_t phases = phases_along(sliding, axis);
  // The padding decides which taps each phase meets, and takes only a few values.
  const int64_t low = decided(sliding.low[axis]);
  std::vector<PhaseRun> runs;
  for (int64_t first = 0; first < std::min(step, sliding.window[axis]); ++first) {
    const int64_t pixel = first * sliding.dilations[axis] - low;
    const int64_t phase = (pixel % stride + stride) % stride;
    if (phase >= phases) continue;
    const PhaseRun run{phase, 1, ceil_div(sliding.window[axis] - first, step), first,
                       (phase - pixel) / stride};
    PhaseRun* last = runs.empty() ? nullptr : &runs.back();
    if (last != nullptr && last->phase + last->phases == phase &&
        last->first_tap + last->phases == first && last->taps == run.taps &&
        last->shift == run.shift) {
      ++last->phases;
    } else {
      runs.push_back(run);
    }
  }
  std::ranges::sort(runs, {}, &PhaseRun::phase);
  std::vector<PhaseRun> all;
  int64_t next = 0;
  for (const PhaseRun& run : runs) {
    if (run.phase > next) all.push_back({next, run.phase - next});
    all.push_back(run);
    next = run.phase + run.phases;
  }
  if (phases > next) all.push_back({next, phases - next});
  return all;
}

/// The input's gradient. The pixels of a phase all meet the same taps, so each phase is an
/// unstrided convolution of `dy` with those taps, reversed. The phases of a run are the output
/// channels of one such convolution.
class GradientByPhases {
 public:
  GradientByPhases(Value dy, Value filter, const Convolution& c)
      : dy_(dy), filter_(filter), c_(c), spatial_(c.sliding.spatial()) {
    int64_t convolutions = 1;
    for (int a = 0; a < spatial_; ++a) {
      convolutions *= std::ssize(runs_.emplace_back(phase_runs(c.sliding, a)));
      require(convolutions <= kMaxConvolutions, "strides {} are absurdly large", c.sliding.strides);
    }
  }

  Value build() {
    const Value split = joined_runs();
    Extents covered = c_.sliding.image;
    for (int a = 0; a < spatial_; ++a)
      covered[a + 1] = split.extent(2 * a + 1) * split.extent(2 * a + 2);
    return slice(reshape(split, covered), Extents(spatial_ + 2, 0), c_.sliding.image);
  }

 private:
  Extent pixels_in_phase(int axis) const {
    return ceil_div(c_.sliding.image[axis + 1], c_.sliding.strides[axis]);
  }

  /// The chosen runs of the first axes, and all those of the others, as
  /// [batch, (pixels in a phase, phases)..., channels].
  Value joined_runs() {
    const auto axis = static_cast<int>(chosen_.size());
    if (axis == spatial_) return of_chosen_runs();
    Values parts;
    for (const PhaseRun& run : runs_[axis]) {
      chosen_.push_back(run);
      parts.push_back(joined_runs());
      chosen_.pop_back();
    }
    return concat(parts, 2 * axis + 2);
  }

  Value of_chosen_runs() const {
    const Sliding& sliding = c_.sliding;
    Extents split = {dy_.extent(0)};
    Shape phases;
    Shape order = {0};
    for (int a = 0; a < spatial_; ++a) {
      split = joined(split, Extents{pixels_in_phase(a), chosen_[a].phases});
      phases.push_back(chosen_[a].phases);
      order = joined(order, Shape{a + 1, spatial_ + 2 + a});
    }
    split.push_back(sliding.image.back());
    if (std::ranges::count(chosen_, 0, &PhaseRun::taps) > 0)
      return zeros(dy_.graph(), {dy_.dtype(), split});

    const Shape ones(spatial_, 1);
    ir::ConvSpec spec{ones, ones, ones, ones, c_.groups};
    for (int a = 0; a < spatial_; ++a) {
      spec.dilations[a] = sliding.dilations[a] / std::gcd(sliding.strides[a], sliding.dilations[a]);
      spec.low[a] = (chosen_[a].taps - 1) * spec.dilations[a] - chosen_[a].shift;
      spec.high[a] = pixels_in_phase(a) - sliding.positions[a] + chosen_[a].shift;
    }
    const Value y = conv(dy_, chosen_taps(), spec);
    const Shape channels = joined(joined({c_.groups}, phases), Shape{c_.group_inputs()});
    const Value by_phase =
        reshape(y, joined(subshape(y.extents(), 0, spatial_ + 1), Extents(channels)));
    return reshape(transpose(by_phase, joined(order, Shape{spatial_ + 1, 2 * spatial_ + 2})),
                   split);
  }

  /// The filter of the chosen runs: [taps..., outputs of a group, (group, phases..., inputs)].
  Value chosen_taps() const {
    const Value grouped =
        reshape(filter_,
                joined(c_.sliding.window, Shape{c_.group_inputs(), c_.groups, c_.group_outputs()}));
    ir::ViewMap map{Shape(spatial_ + 3, 0), {}, {}};
    Shape shape;
    const auto add_axis = [&](int64_t extent, int64_t source, int64_t step) {
      shape.push_back(extent);
      map.axis.push_back(source);
      map.step.push_back(step);
    };
    for (int a = 0; a < spatial_; ++a) {
      const int64_t step = tap_step(c_.sliding, a);
      map.start[a] = chosen_[a].first_tap + (chosen_[a].taps - 1) * step;
      add_axis(chosen_[a].taps, a, -step);
    }
    add_axis(c_.group_outputs(), spatial_ + 2, 1);
    add_axis(c_.groups, spatial_ + 1, 1);
    for (int a = 0; a < spatial_; ++a) add_axis(chosen_[a].phases, a, 1);
    add_axis(c_.group_inputs(), spatial_, 1);
    return reshape(ir::view(grouped, shape, std::move(map)),
                   joined(subshape(shape, 0, spatial_ + 1), Shape{-1}));
  }

  Value dy_;
  Value filter_;
  const Convolution& c_;
  int spatial_;
  std::vector<std::vector<PhaseRun>> runs_;  ///< For each axis.
  std::vector<PhaseRun> chosen_;             ///< One run of each of the first axes.
};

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
  return GradientByPhases(dy, filter, c).build();
}

Value depthwise_filter_gradient(Value x, Value dy, const Convolution& c) {
  const auto run = [](std::span<const Tensor> in, std::span<Tensor> out, Workers& workers,
                      const Shape& strides, const Shape& dilations) {
    const int64_t* low = in[2].data<int64_t>();
    kernels::depthwise_filter_gradient(
        in[0], in[1], {{strides[0], strides[1]}, {dilations[0], dilations[1]}, {low[0], low[1]}},
        out[0], workers);
  };
  const Routine routine("depthwise_filter_gradient", run, c.sliding.strides, c.sliding.dilations);
  const Type type = {x.dtype(), joined(c.sliding.window, Shape{c.groups})};
  const Value low = integers(x.graph(), DType::I64, c.sliding.low);
  return reshape(call(x.graph(), {routine, {type}}, {x, dy, low})[0], c.filter);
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
  if (spatial == 2 && c.groups > 1 && c.group_inputs() == 1 && c.group_outputs() == 1 &&
      is_float(x.dtype()) && x.dtype() == dy.dtype()) {
    return depthwise_filter_gradient(x, dy, c);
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
