// Pooling, morphological dilation and patches, with their gradients.

#include <algorithm>

#include "lower/compose/extremes.h"
#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"
#include "lower/compose/windows.h"

namespace headrace::lower {
namespace {

/// `first_input` is that of ksize and strides, for the ops that take them as inputs.
Shape list_of(const Op& op, std::string_view name, int first_input) {
  if (op.find_attr(name) != nullptr) return op.attr_ints(name);
  return op.ints(name == "ksize" ? first_input : first_input + 1);
}

/// Drops the taps that only ever see padding, so that the work is bounded by the image's size.
void drop_idle_taps(Sliding& sliding, int a) {
  const int64_t extent = sliding.image[a + 1].fixed();
  const int64_t travel = (sliding.positions[a].fixed() - 1) * sliding.strides[a];
  const int64_t front = std::max<int64_t>(sliding.low[a].fixed() - travel, 0);
  const int64_t low = sliding.low[a].fixed() - front;
  sliding.window[a] = std::min(sliding.window[a] - front, low + extent);
  const int64_t high = std::max<int64_t>(travel + sliding.window[a] - low - extent, 0);
  sliding.low[a] = low;
  sliding.high[a] = high;
  if (travel == 0) sliding.strides[a] = extent + low + high;
}

Sliding pool_geometry(const Op& op, const Layout& layout, const Extents& image) {
  const int first_input = op.num_inputs() - 2;
  Sliding sliding =
      slide(op, layout, image, layout.spatial_entries(list_of(op, "ksize", first_input), "ksize"),
            layout.spatial_entries(list_of(op, "strides", first_input), "strides"));
  for (int a = 0; a < sliding.spatial(); ++a) {
    if (sliding.positions[a].is(0)) continue;
    require(sliding.low[a] < sliding.window[a] && sliding.high[a] < sliding.window[a],
            "the padding must be smaller than the window {}", sliding.window);
    constexpr int64_t kSmallWindow = 16;
    const Extent& extent = image[a + 1];
    if (extent.is_fixed() || (sliding.window[a] > kSmallWindow && sliding.window[a] > extent))
      drop_idle_taps(sliding, a);
  }
  return sliding;
}

/// The number of each tap of a window, in row-major order.
Value tap_numbers(ir::Graph& graph, const Sliding& sliding) {
  return reshape(positions(graph, element_count(sliding.window)), sliding.window);
}

/// `x`, which has an element for each window, shaped to broadcast over the windows' taps.
Value per_tap(Value x, const Sliding& sliding) {
  return reshape(x, joined(x.extents(), Extents(sliding.spatial(), 1)));
}

/// The number of the first tap of each window at which `mask` holds; past the last if there is
/// none.
Value first_tap_where(Value mask, const Sliding& sliding) {
  const Value taps = tap_numbers(mask.graph(), sliding);
  return reduce(Fn::Min, select(mask, taps, taps.size()), sliding.window_axes());
}

/// The number of the first tap of each window that holds its maximum.
Value first_maximum(Value windows, const Sliding& sliding) {
  const Value best = reduce(Fn::Max, windows, sliding.window_axes());
  return first_tap_where(windows == per_tap(best, sliding), sliding);
}

/// The element of each window at the tap that `winners` names.
Value at_winners(Value windows, Value winners, const Sliding& sliding) {
  const Value hit = per_tap(winners, sliding) == tap_numbers(windows.graph(), sliding);
  return sum(select(hit, windows, 0), sliding.window_axes());
}

/// Sends values from windows back to the pixels that they cover, as a gather. Along each axis the
/// padded image is cut into cells of one stride, and a few windows in a row cover each cell. The
/// terms have the axes [batch, (cell, pixel in it)..., channels, covering windows...].
class Covering {
 public:
  explicit Covering(Sliding sliding) : sliding_(std::move(sliding)) {
    for (int a = 0; a < sliding_.spatial(); ++a) {
      depths_.push_back(ceil_div(sliding_.window[a], sliding_.strides[a]));
    }
  }

  /// For each term, the element of `x` that belongs to its window; zero past the last window.
  Value of_window(Value x) const {
    const int spatial = sliding_.spatial();
    Shape margins(x.rank(), 0);
    for (int a = 0; a < spatial; ++a) margins[a + 1] = depths_[a] - 1;
    const Shape ones(spatial, 1);
    Value terms = windows(pad(x, margins, margins, 0), 1, depths_, ones, ones);
    for (int a = spatial; a > 0; --a) terms = expand_dims(terms, a + 1);
    return terms;
  }

  /// For each term, the number of the tap at which its window meets its pixel; negative for none.
  Value tap(ir::Graph& graph) const {
    const int spatial = sliding_.spatial();
    const int rank = 3 * spatial + 2;
    const DType dtype = index_dtype(element_count(sliding_.window));
    const auto along = [&](int64_t count, int axis) {
      return cast(positions(graph, count, axis, rank), DType::I64);
    };
    Value number = integer(graph, DType::I64, 0);
    for (int a = 0; a < spatial; ++a) {
      const int64_t stride = sliding_.strides[a];
      const Value behind = depths_[a] - 1 - along(depths_[a], 2 * spatial + 2 + a);
      const Value offset = behind * stride + along(stride, 2 * a + 2);
      number = select(offset < sliding_.window[a] && number >= 0,
                      number * sliding_.window[a] + offset, -1);
    }
    return cast(number, dtype);
  }

  /// For each term, its pixel of the image `x`.
  Value of_pixel(Value x) const {
    const Extents low = low_margins(1);
    Extents high = covered();
    Extents shape = {x.extent(0)};
    for (int a = 0; a < x.rank(); ++a) high[a] -= x.extent(a) + low[a];
    for (int a = 0; a < sliding_.spatial(); ++a) {
      shape = joined(shape, Extents{cells(a), sliding_.strides[a]});
    }
    shape.push_back(x.extent(-1));
    return per_tap(reshape(pad(x, low, high, 0), shape), sliding_);
  }

  /// The image in which each pixel is the sum of its terms.
  Value total(Value terms) const {
    const Value x = reshape(sum(terms, sliding_.window_axes()), covered());
    const Extents low = low_margins(-1);
    Extents high = sliding_.image;
    for (int a = 0; a < x.rank(); ++a) high[a] -= x.extent(a) + low[a];
    return pad(x, low, high, 0);
  }

 private:
  Extent cells(int a) const { return sliding_.positions[a] + depths_[a] - 1; }

  /// The shape of the part of the padded image that the cells make up.
  Extents covered() const {
    Extents shape = sliding_.image;
    for (int a = 0; a < sliding_.spatial(); ++a) shape[a + 1] = cells(a) * sliding_.strides[a];
    return shape;
  }

  Extents low_margins(int64_t sign) const {
    Extents margins(sliding_.image.size(), 0);
    for (int a = 0; a < sliding_.spatial(); ++a) margins[a + 1] = sign * sliding_.low[a];
    return margins;
  }

  Sliding sliding_;
  Shape depths_;
};

/// A max pool of input 0.
struct MaxPool {
  MaxPool(const Op& op, int spatial)
      : layout(op, spatial),
        x(layout.to_channels_last(op[0], "the input")),
        sliding(pool_geometry(op, layout, x.extents())) {}

  /// What MaxPool gives. NaN is skipped, and nothing is below the lowest finite value.
  Value finite_maxima() const {
    return greatest(sliding.windows_of(within_finite_start(Fn::Max, x), losing_value(Fn::Max, x)));
  }

  /// What MaxPool3D gives. The padding is the lowest finite value. NaN is skipped if the channels
  /// fill TensorFlow's vectors. Otherwise the maximum starts again after each NaN, so one is the
  /// result only if it comes last.
  Value volume_maxima() const {
    const Value lowest = finite_identity(Fn::Max, x);
    const auto lanes = static_cast<int64_t>(kTensorFlowVectorBytes / sizeof(float));
    if (!is_float(x.dtype()) || x.dim(-1) % lanes == 0) {
      return greatest(sliding.windows_of(without_nan(Fn::Max, x), lowest));
    }
    const Value pixels = sliding.windows_of(x, lowest);
    const Value taps = tap_numbers(x.graph(), sliding);
    const Value last_nan = per_tap(greatest(select(is_nan(pixels), taps, -1)), sliding);
    const Value counts = taps > last_nan || taps == taps.size() - 1;
    return greatest(select(counts, pixels, losing_value(Fn::Max, x)));
  }

  /// The tap whose pixel MaxPoolWithArgmax and MaxPoolGrad pick in each window. The first real
  /// pixel stays unless a later one is greater, so NaN wins there and is skipped elsewhere.
  Value winners() const {
    Value first_tap = integer(x.graph(), DType::I64, 0);
    for (int a = 0; a < sliding.spatial(); ++a) {
      first_tap = first_tap * sliding.window[a];
      if (!sliding.low[a].is(0)) first_tap = first_tap + maximum(-starts(a), 0);
    }
    const Value best_tap = first_maximum(numbers(), sliding);
    const Value is_beaten =
        !is_nan(first_pixels()) && greatest(numbers()) > losing_value(Fn::Max, x);
    return select(is_beaten, best_tap, cast(first_tap, best_tap.dtype()));
  }

  /// The pixels at those taps.
  Value winning_pixels() const {
    return select(is_nan(first_pixels()), first_pixels(), greatest(numbers()));
  }

  Extents result_shape() const { return sliding.result_shape(x.extent(-1)); }

  Layout layout;
  Value x;
  Sliding sliding;

 private:
  Value greatest(Value windows) const { return reduce(Fn::Max, windows, sliding.window_axes()); }

  /// The windows, in which NaN and the padding lose to everything else.
  Value numbers() const {
    return sliding.windows_of(without_nan(Fn::Max, x), losing_value(Fn::Max, x));
  }

  /// Where each window starts along spatial axis `a`; negative in the padding.
  Value starts(int a) const {
    const Value position = positions(x.graph(), sliding.positions[a], a + 1, x.rank());
    return cast(position, DType::I64) * sliding.strides[a] - sliding.low[a];
  }

  /// The first real pixel of each window.
  Value first_pixels() const {
    Value pixels = x;
    for (int a = 0; a < sliding.spatial(); ++a) {
      const Extent& count = sliding.positions[a];
      pixels = sliding.low[a].is(0) ? slice_axis(pixels, a + 1, 0, count, sliding.strides[a])
                                    : gather(pixels, reshape(starts(a), {count}), a + 1);
    }
    return pixels;
  }
};

Value max_pool(const Op& op, int spatial) {
  const Layout layout(op, spatial);
  const Shape window = layout.reordered(list_of(op, "ksize", 1), "ksize");
  if (window.back() == 1) {
    const MaxPool pool(op, spatial);
    return layout.from_channels_last(spatial == 2 ? pool.finite_maxima() : pool.volume_maxima());
  }

  const Value x = layout.to_channels_last(op[0], "the input");
  const int64_t depth = window.back();
  require(depth > 0 && element_count(window) == depth && x.dim(-1) % depth == 0 &&
              layout.reordered(list_of(op, "strides", 1), "strides") == window,
          "a window {} across channels must be its own stride, divide them, and span no other axis",
          window);
  const Extents groups =
      joined(subshape(x.extents(), 0, spatial + 1), Extents{x.dim(-1) / depth, depth});
  // NaN wins in a group's first channel, and is skipped in the others.
  const Value first = squeeze(slice_axis(reshape(x, groups), -1, 0, 1), -1);
  const Value best = reduce(Fn::Max, without_nan(Fn::Max, reshape(x, groups)), {-1});
  return layout.from_channels_last(select(is_nan(first), first, best));
}

Value max_pool_grad(const Op& op, int spatial) {
  const MaxPool pool(op, spatial);
  const Value dy = pool.layout.to_channels_last(op[2], "the gradient");
  of_shape(dy, pool.result_shape(), "the gradient");
  if (dy.count().is(0)) return zeros(op.graph(), {dy.dtype(), op[0].extents()});
  const Covering covering(pool.sliding);
  const Value tap = covering.tap(op.graph());
  Value won;
  if (spatial == 2) {
    won = covering.of_window(pool.winners()) == tap;
  } else {
    // In three dimensions, TensorFlow gives the gradient to every pixel that nearly ties.
    const Value y =
        pool.layout.to_channels_last(of_shape(op[1], op[2].extents(), "the output"), "");
    won = tap >= 0 && abs(covering.of_pixel(pool.x) - covering.of_window(y)) < 1e-5;
  }
  return pool.layout.from_channels_last(covering.total(select(won, covering.of_window(dy), 0)));
}

Value max_pool_grad_grad(const Op& op, int spatial) {
  const MaxPool pool(op, spatial);
  const Value ddx =
      pool.layout.to_channels_last(of_shape(op[2], op[0].extents(), "the gradient"), "");
  const Sliding& sliding = pool.sliding;
  const Value y = of_shape(pool.layout.to_channels_last(op[1], "the output"), pool.result_shape(),
                           "the output");
  // The first pixel that equals the pool's result wins. If that is NaN, none does.
  const Value real = sliding.windows_of(!zeros(op.graph(), {DType::Bool, pool.x.extents()}), 0);
  const Value equal = real && sliding.windows_of(pool.x, 0) == per_tap(y, sliding);
  return pool.layout.from_channels_last(
      at_winners(sliding.windows_of(ddx, 0), first_tap_where(equal, sliding), sliding));
}

/// What argmax counts from for each image of the batch, less what it would with the batch included.
Value batch_offsets(const Op& op, Value x) {
  const Extent step = op.attr_bool("include_batch_in_index", false) ? 0 : extent_of(x, 1, x.rank());
  return along_axis(iota(op.graph(), DType::I64, {x.extent(0)}), 0, x.rank()) * step;
}

Value element_numbers(Value x) {
  return reshape(iota(x.graph(), DType::I64, {x.count()}), x.extents());
}

Values max_pool_with_argmax(const Op& op) {
  const MaxPool pool(op, 2);
  const Value numbers = pool.sliding.windows_of(element_numbers(pool.x), 0);
  const Value argmax =
      at_winners(numbers, pool.winners(), pool.sliding) - batch_offsets(op, pool.x);
  return {pool.winning_pixels(), cast(argmax, op.attr_dtype("Targmax", DType::I64))};
}

/// The argmax at input 2, as positions in the flattened input.
Value checked_argmax(const Op& op) {
  const MaxPool pool(op, 2);
  const Value argmax = cast(of_shape(op[2], pool.result_shape(), "argmax"), DType::I64);
  const Value flat = argmax + batch_offsets(op, pool.x);
  check_indices(flat, pool.x.count(), "argmax");
  return flat;
}

Value scatter_into(const Type& type, Value flat_positions, Value updates) {
  const Value nothing = zeros(updates.graph(), {type.dtype, {element_count(type.shape)}});
  return reshape(scatter_rows(nothing, flat_positions, updates, Fn::Add), type.shape);
}

Value max_pool_grad_grad_with_argmax(const Op& op) {
  const Value ddx = of_shape(op[1], op[0].extents(), "the gradient");
  return gather(reshape(ddx, {ddx.count()}), checked_argmax(op), 0);
}

/// `x`, which has an element for each window, divided by the number of real pixels in it.
Value per_pixel(Value x, const Sliding& sliding) {
  if (!sliding.is_padded()) return x / element_count(sliding.window);
  Value count = integer(x.graph(), DType::I64, 1);
  for (int a = 0; a < sliding.spatial(); ++a) {
    const Value position = positions(x.graph(), sliding.positions[a], a + 1, x.rank());
    const Value start = cast(position, DType::I64) * sliding.strides[a] - sliding.low[a];
    count = count * (minimum(start + sliding.window[a], sliding.image[a + 1]) - maximum(start, 0));
  }
  return x / cast(count, x.dtype());
}

Value avg_pool(const Op& op, int spatial) {
  const Layout layout(op, spatial);
  const Value x = layout.to_channels_last(op[0], "the input");
  const Sliding sliding = pool_geometry(op, layout, x.extents());
  const Value totals = sum(sliding.windows_of(widen(x), 0), sliding.window_axes());
  return layout.from_channels_last(cast(per_pixel(totals, sliding), x.dtype()));
}

Value avg_pool_grad(const Op& op, int spatial) {
  const Layout layout(op, spatial);
  const Sliding sliding =
      pool_geometry(op, layout, layout.reordered(op.extents(0), "the input's shape"));
  const Value dy = layout.to_channels_last(op[1], "the gradient");
  of_shape(dy, sliding.result_shape(sliding.image.back()), "the gradient");
  if (dy.count().is(0)) return zeros(op.graph(), {dy.dtype(), op.extents(0)});
  const Covering covering(sliding);
  const Value shares = covering.of_window(per_pixel(widen(dy), sliding));
  const Value dx = covering.total(select(covering.tap(op.graph()) >= 0, shares, 0));
  return layout.from_channels_last(cast(dx, dy.dtype()));
}

/// The sums of input 0's windows and the filter at input 1, whose maxima are Dilation2D's result.
struct Dilation {
  explicit Dilation(const Op& op) {
    const Layout layout(op, 2);
    const Value x = of_rank(op[0], 4, "the input");
    const Value filter = of_rank(op[1], 3, "the filter");
    require(filter.dim(2) == x.dim(3), "a filter of shape {} does not fit an input of shape {}",
            filter.extents(), x.extents());
    sliding = slide(op, layout, x.extents(), subshape(filter.shape(), 0, 2),
                    layout.spatial_entries(op.attr_ints("strides"), "strides"),
                    layout.spatial_entries(op.attr_ints("rates"), "rates"));
    const Value real =
        sliding.windows_of(!zeros(op.graph(), {DType::Bool, {1, x.extent(1), x.extent(2), 1}}), 0);
    const Value all = sliding.windows_of(x, 0) + move_axis(filter, 2, 0);
    const Value lowest = finite_identity(Fn::Max, x);
    sums = select(real && all > lowest, all, lowest);
  }

  Value gradient(const Op& op) const {
    return of_shape(op[2], sliding.result_shape(sliding.image.back()), "the gradient");
  }

  Sliding sliding;
  Value sums;
};

Value dilation_backprop_input(const Op& op) {
  const Dilation dilation(op);
  const Value numbers = dilation.sliding.windows_of(element_numbers(op[0]), -1);
  const Value winners = first_maximum(dilation.sums, dilation.sliding);
  return scatter_into(op[0].type(), at_winners(numbers, winners, dilation.sliding),
                      dilation.gradient(op));
}

Value dilation_backprop_filter(const Op& op) {
  const Dilation dilation(op);
  const Sliding& sliding = dilation.sliding;
  const Value won =
      per_tap(first_maximum(dilation.sums, sliding), sliding) == tap_numbers(op.graph(), sliding);
  return move_axis(sum(select(won, per_tap(dilation.gradient(op), sliding), 0), {0, 1, 2}), 0, 2);
}

Value patches(const Op& op, int spatial) {
  const Layout layout(op, spatial);
  const Value x = layout.to_channels_last(op[0], "the input");
  const Sliding sliding =
      slide(op, layout, x.extents(), layout.spatial_entries(op.attr_ints("ksizes"), "ksizes"),
            layout.spatial_entries(op.attr_ints("strides"), "strides"),
            layout.spatial_entries(op.attr_ints("rates", Shape(layout.rank(), 1)), "rates"));
  return reshape(
      move_axis(sliding.windows_of(x, 0), spatial + 1, -1),
      sliding.result_shape(element_count(joined({x.extent(-1)}, Extents(sliding.window)))));
}

void add_spatial(OpTable& table, std::string_view name, Value (*rule)(const Op&, int),
                 int spatial) {
  table.add(name, [=](const Op& op) { return rule(op, spatial); });
}

}  // namespace

void add_pooling(OpTable& table) {
  add_spatial(table, "AvgPool", avg_pool, 2);
  add_spatial(table, "AvgPool3D", avg_pool, 3);
  add_spatial(table, "AvgPool3DGrad", avg_pool_grad, 3);
  add_spatial(table, "AvgPoolGrad", avg_pool_grad, 2);
  add_spatial(table, "ExtractImagePatches", patches, 2);
  add_spatial(table, "ExtractVolumePatches", patches, 3);
  add_spatial(table, "MaxPool", max_pool, 2);
  add_spatial(table, "MaxPool3D", max_pool, 3);
  add_spatial(table, "MaxPool3DGrad", max_pool_grad, 3);
  add_spatial(table, "MaxPool3DGradGrad", max_pool_grad_grad, 3);
  add_spatial(table, "MaxPoolGrad", max_pool_grad, 2);
  add_spatial(table, "MaxPoolGradGrad", max_pool_grad_grad, 2);
  add_spatial(table, "MaxPoolGradGradV2", max_pool_grad_grad, 2);
  add_spatial(table, "MaxPoolGradV2", max_pool_grad, 2);
  add_spatial(table, "MaxPoolV2", max_pool, 2);

  table.add("MaxPoolGradGradWithArgmax", max_pool_grad_grad_with_argmax);
  table.add("MaxPoolGradWithArgmax",
            [](const Op& op) { return scatter_into(op[0].type(), checked_argmax(op), op[1]); });
  table.add("MaxPoolWithArgmax", max_pool_with_argmax).outputs({{"output"}, {"argmax"}});

  table.add("Dilation2D",
            [](const Op& op) { return reduce(Fn::Max, Dilation(op).sums, {-2, -1}); });
  table.add("Dilation2DBackpropFilter", dilation_backprop_filter);
  table.add("Dilation2DBackpropInput", dilation_backprop_input);
}

}  // namespace headrace::lower
