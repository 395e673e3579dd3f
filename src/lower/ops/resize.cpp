// Resizing images, which are [batch, height, width, channels]. Each method is a table of weighted
// taps for each of the two axes, so that a resize is gathers. So is a gradient, unless the sizes
// are open and it must scatter. Positions are float32, as in TensorFlow: a rounding decides which
// pixel is read.

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/images/bilinear.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

constexpr int64_t kLongest = 1 << 24;  // float32 counts exactly up to here.

struct Tap {
  int64_t source;
  float weight;
};
// The taps of one position of the result.
using TapsOf = std::function<std::vector<Tap>(float position)>;

// Sources and weights, [taps, positions]. Short lists are padded with weight 0.
struct Table {
  Value sources;
  Value weights;
  // Their elements, unless each call computes them.
  Tensor fixed_sources = {};
  Tensor fixed_weights = {};
};

void fill_table(const Tensor& sources, const Tensor& weights, const TapsOf& taps_of) {
  const int64_t positions = sources.dim(1);
  for (int64_t i = 0; i < positions; ++i) {
    const std::vector<Tap> taps = taps_of(static_cast<float>(i));
    for (int64_t k = 0; k < sources.dim(0) && !taps.empty(); ++k) {
      const Tap& tap = k < std::ssize(taps) ? taps[k] : taps.back();
      sources.data<int32_t>()[k * positions + i] = static_cast<int32_t>(tap.source);
      weights.data<float>()[k * positions + i] = k < std::ssize(taps) ? tap.weight : 0;
    }
  }
}

Table tabulate(ir::Graph& graph, int64_t positions, const TapsOf& taps_of) {
  int64_t width = 1;
  kernels::require_room(positions, 64);
  for (int64_t i = 0; i < positions; ++i) {
    width = std::max<int64_t>(width, std::ssize(taps_of(static_cast<float>(i))));
    kernels::require_room(width, 8 * positions);
  }
  const Tensor sources = Tensor::zeros(DType::I32, {width, positions});
  const Tensor weights = Tensor::zeros(DType::F32, {width, positions});
  fill_table(sources, weights, taps_of);
  return {ir::constant(graph, sources), ir::constant(graph, weights), sources, weights};
}

Value row(Value table, int64_t k) { return squeeze(slice_axis(table, 0, k, 1), 0); }

// Shapes a table's rows to broadcast along `axis` of an image.
Value along(Value weights, int axis) {
  return reshape(weights, joined(weights.extents(), Extents(3 - axis, 1)));
}

// Adds up `term(sources, weights)` over a table's rows.
Value sum_taps(const Table& table, int axis, const std::function<Value(Value, Value)>& term) {
  const int64_t width = table.sources.dim(0);
  constexpr int64_t kMostUnrolled = 12;
  if (width > kMostUnrolled) return reduce(Fn::Add, term(table.sources, table.weights), {axis});
  Value sum;
  for (int64_t k = 0; k < width; ++k) {
    const Value next = term(row(table.sources, k), row(table.weights, k));
    sum = k == 0 ? next : sum + next;
  }
  return sum;
}

Value resample(Value x, int axis, const Table& table) {
  return sum_taps(table, axis, [&](Value sources, Value weights) {
    return gather(x, sources, axis) * along(weights, axis);
  });
}

// For each of `extent` sources, the positions that read it, padded with -1. There is no value if
// the table is not fixed, or if a few sources have so many readers that most of this would be
// padding.
std::optional<Table> readers(const Table& table, const Extent& extent) {
  if (!table.fixed_sources.defined() || !extent.is_fixed()) return std::nullopt;
  const std::span<const int32_t> sources = table.fixed_sources.values<int32_t>();
  const int64_t count = extent.fixed();
  Shape filled(count);
  for (int32_t source : sources) ++filled[source];
  const int64_t width = std::ranges::max(filled);
  if (width * count > 2 * (std::ssize(sources) + count)) return std::nullopt;
  const Tensor positions = Tensor::empty(DType::I32, {width, count});
  const Tensor weights = Tensor::zeros(DType::F32, {width, count});
  std::ranges::fill(positions.values<int32_t>(), -1);
  std::ranges::fill(filled, 0);
  for (int64_t tap = 0; tap < std::ssize(sources); ++tap) {
    const int64_t slot = filled[sources[tap]]++ * count + sources[tap];
    positions.data<int32_t>()[slot] = static_cast<int32_t>(tap % table.fixed_sources.dim(1));
    weights.data<float>()[slot] = table.fixed_weights.data<float>()[tap];
  }
  ir::Graph& graph = table.sources.graph();
  return Table{ir::constant(graph, positions), ir::constant(graph, weights)};
}

// The transpose of `resample`.
Value spread(Value gradient, int axis, const Table& table, const Extent& extent) {
  if (const std::optional<Table> backwards = readers(table, extent)) {
    return sum_taps(*backwards, axis, [&](Value positions, Value weights) {
      const Value share =
          gather(gradient, positions, axis) * along(cast(weights, gradient.dtype()), axis);
      return select(along(positions >= 0, axis), share, 0);
    });
  }
  const Value rows = move_axis(gradient, axis, 0);
  const Extents rest = subshape(rows.extents(), 1, 4);
  const Extent count = table.sources.count();
  const Value shares = rows * along(cast(table.weights, gradient.dtype()), 0);
  const Value sums =
      scatter(ir::zeros(gradient.graph(), {gradient.dtype(), joined({extent}, rest)}),
              reshape(table.sources, {count}), reshape(shares, joined({count}, rest)), Fn::Add);
  return move_axis(sums, 0, axis);
}

// How the positions of the result fall on one axis of the source.
struct Mapping {
  int64_t from;
  int64_t to;
  bool align_corners;
  bool half_pixel;
  float scale;

  Mapping(const Op& op, int64_t source, int64_t result)
      : Mapping(source, result, op.attr_bool("align_corners", false),
                op.attr_bool("half_pixel_centers", false)) {}
  Mapping(int64_t source, int64_t result, bool aligns_corners, bool centers_pixels)
      : from(source),
        to(result),
        align_corners(aligns_corners),
        half_pixel(centers_pixels),
        scale(align_corners && from > 1 && to > 1
                  ? static_cast<float>(from - 1) / static_cast<float>(to - 1)
                  : static_cast<float>(from) / static_cast<float>(to)) {
    require(!align_corners || !half_pixel, "align_corners and half_pixel_centers are exclusive");
  }
  float place(float i) const { return half_pixel ? (i + 0.5F) * scale - 0.5F : i * scale; }
  int64_t inside(float place) const {
    return std::clamp<int64_t>(static_cast<int64_t>(place), 0, from - 1);
  }
};

TapsOf nearest(const Mapping& map) {
  return [map](float i) -> std::vector<Tap> {
    const float place = (map.half_pixel ? i + 0.5F : i) * map.scale;
    return {{map.inside(map.align_corners ? std::round(place) : place), 1}};
  };
}

TapsOf bilinear(const Mapping& map) {
  return [map](float i) -> std::vector<Tap> {
    const float place = map.place(i);
    const float share = place - std::floor(place);
    return {{map.inside(std::floor(place)), 1 - share}, {map.inside(std::ceil(place)), share}};
  };
}

float keys_cubic(float distance, float a) {
  const double x = distance;
  return static_cast<float>(x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1
                                   : ((a * x - 5 * a) * x + 8 * a) * x - 4 * a);
}

void normalize(std::vector<Tap>& taps) {
  float sum = 0;
  for (const Tap& tap : taps) sum += tap.weight;
  if (!(std::abs(sum) >= 1000 * std::numeric_limits<float>::min())) return;
  for (Tap& tap : taps) tap.weight *= 1 / sum;
}

TapsOf bicubic(const Mapping& map) {
  return [map](float i) {
    const float whole = std::floor(map.place(i));
    const float share = std::nearbyint((map.place(i) - whole) * 1024) / 1024;
    std::vector<Tap> taps;
    for (float offset : {-1.0F, 0.0F, 1.0F, 2.0F}) {
      const int64_t source = map.inside(whole + offset);
      const bool dropped = map.half_pixel && source != static_cast<int64_t>(whole + offset);
      const float weight = keys_cubic(std::abs(offset - share), map.half_pixel ? -0.5F : -0.75F);
      taps.push_back({source, dropped ? 0 : weight});
    }
    if (map.half_pixel) normalize(taps);
    return taps;
  };
}

TapsOf area(const Mapping& map) {
  return [map](float i) {
    const float start = i * map.scale;
    const float end = (i + 1) * map.scale;
    std::vector<Tap> taps;
    for (auto cell = static_cast<int64_t>(start); cell < static_cast<int64_t>(std::ceil(end));
         ++cell) {
      const auto edge = static_cast<float>(cell);
      const float covered = std::min(edge + 1, end) - std::max(edge, start);
      taps.push_back({std::min(cell, map.from - 1), covered / map.scale});
    }
    return taps;
  };
}

// A filter of ScaleAndTranslate, as a function of the distance.
struct Filter {
  float radius;
  float (*weight)(float distance, float radius);
};

float lanczos(float x, float radius) {
  constexpr float kPi = std::numbers::pi_v<float>;
  if (x <= 1e-3F) return 1;
  return radius * std::sin(kPi * x) * std::sin(kPi * x / radius) / (kPi * kPi * x * x);
}

float mitchell_cubic(float x, float /*radius*/) {
  return x >= 1 ? ((-7.0F / 18 * x + 2) * x - 10.0F / 3) * x + 16.0F / 9
                : (7.0F / 6 * x - 2) * x * x + 8.0F / 9;
}

Filter filter_of(const Op& op) {
  const std::array<Filter, 8> filters = {{
      {1, lanczos},
      {3, lanczos},
      {5, lanczos},
      {1.5, [](float x, float radius) { return x < radius ? std::exp(-2 * x * x) : 0; }},
      {1, [](float x, float) { return x < 0.5F    ? 1
                                      : x == 0.5F ? 0.5F
                                                  : 0; }},
      {1, [](float x, float) { return 1 - x; }},
      {2, [](float x, float) { return keys_cubic(x, -0.5F); }},
      {2, mitchell_cubic},
  }};
  return filters.at(attr_choice(op, "kernel_type",
                                {"lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle",
                                 "keyscubic", "mitchellcubic"},
                                "lanczos3"));
}

TapsOf filtered(const Op& op, int axis, const Mapping& map) {
  const auto entry = [&](int input, const char* what) {
    return op.constant(of_shape(op[input], {2}, what)).data<float>()[axis - 1];
  };
  const float scale = entry(2, "scale");
  const float translation = entry(3, "translation");
  require(scale > 0 && std::isfinite(1 / scale) && std::isfinite(translation),
          "the scale, {}, must be positive and the translation, {}, finite", scale, translation);
  const float inverse = 1 / scale;
  const float stretch = op.attr_bool("antialias", true) ? std::max(inverse, 1.0F) : 1;
  return [=, filter = filter_of(op)](float i) {
    const float centre = (i + 0.5F) * inverse - inverse * translation;
    const auto size = static_cast<float>(map.from);
    std::vector<Tap> taps;
    if (!(centre >= 0 && centre <= size)) return taps;
    const float reach = std::min(filter.radius * stretch, size + 1);
    const int64_t last = map.inside(std::floor(centre + reach - 0.5F));
    for (int64_t source = map.inside(std::ceil(centre - reach - 0.5F)); source <= last; ++source) {
      const float distance = std::abs((static_cast<float>(source) + 0.5F - centre) * (1 / stretch));
      taps.push_back(
          {source, distance > filter.radius ? 0 : filter.weight(distance, filter.radius)});
    }
    normalize(taps);
    return taps;
  };
}

// Gives the table of one axis.
using Method = Table (*)(const Op&, int axis, const Extent& from, const Extent& to);

// For a method with the same number of taps at all sizes. Each call computes an open axis's table.
template <TapsOf (*kTaps)(const Mapping&), int kWidth>
Table even_table(const Op& op, int /*axis*/, const Extent& from, const Extent& to) {
  if (from.is_fixed() && to.is_fixed())
    return tabulate(op.graph(), to.fixed(), kTaps(Mapping(op, from.fixed(), to.fixed())));
  const auto run = [](Inputs in, Outputs out, Workers&, bool align_corners, bool half_pixel) {
    fill_table(out[0], out[1],
               kTaps(Mapping(*in[0].data<int64_t>(), out[0].dim(1), align_corners, half_pixel)));
  };
  const Mapping flags(op, 1, 1);
  const Values table = call_library(op, {integer(op.graph(), DType::I64, from)},
                                    {{DType::I32, {kWidth, to}}, {DType::F32, {kWidth, to}}}, run,
                                    flags.align_corners, flags.half_pixel);
  return {table[0], table[1]};
}

constexpr Method kNearest = even_table<nearest, 1>;
constexpr Method kBilinear = even_table<bilinear, 2>;
constexpr Method kBicubic = even_table<bicubic, 4>;

Table area_table(const Op& op, int /*axis*/, const Extent& from, const Extent& to) {
  return tabulate(op.graph(), to.fixed(), area(Mapping(op, from.fixed(), to.fixed())));
}

Table filter_table(const Op& op, int axis, const Extent& from, const Extent& to) {
  return tabulate(op.graph(), to.fixed(),
                  filtered(op, axis, Mapping(op, from.fixed(), to.fixed())));
}

// The tables of the height and the width, between two shapes of images.
std::array<Table, 2> tables(const Op& op, Method method, const Extents& from, const Extents& to) {
  element_count(from);
  element_count(to);
  std::array<Table, 2> result;
  for (int axis : {1, 2}) {
    require(from[axis] > 0 && to[axis] > 0 && from[axis] <= kLongest && to[axis] <= kLongest,
            "cannot resize images of shape {} to {}", from, to);
    result.at(axis - 1) = method(op, axis, from[axis], to[axis]);
  }
  return result;
}

// The shape of input 0, with the size that input 1 gives.
Extents sized(const Op& op) {
  of_shape(op[1], {2}, "size");
  const Extents size = op.extents(1);
  return {of_rank(op[0], 4, "images").extent(0), size[0], size[1], op[0].extent(3)};
}

Value resize(const Op& op, Method method) {
  const auto [rows, columns] = tables(op, method, op[0].extents(), sized(op));
  return resample(resample(cast(op[0], DType::F32), 1, rows), 2, columns);
}

Value resize_nearest(const Op& op) {
  const Extents shape = sized(op);
  const Value x = op[0];
  const auto [rows, columns] = tables(op, kNearest, x.extents(), shape);
  const auto factor = [&](int axis) {
    return exact_quotient(shape[axis], x.extent(axis)).value_or(0);
  };
  const auto repeats = [&](int axis) {
    return factor(axis).is_fixed() &&
           std::has_single_bit(static_cast<uint64_t>(factor(axis).fixed()));
  };
  if (repeats(1) && repeats(2) && !op.attr_bool("align_corners", false)) {
    // Powers of two round exactly, so each pixel just repeats, and that is a view.
    Extents cells = {x.extent(0), x.extent(1), 1, x.extent(2), 1, x.extent(3)};
    const Value once = reshape(x, cells);
    cells[2] = factor(1);
    cells[4] = factor(2);
    return reshape(broadcast_to(once, cells), shape);
  }
  return gather(gather(x, row(rows.sources, 0), 1), row(columns.sources, 0), 2);
}

// Generated code has its vectors along the channels, and gathers each number of a pixel that has
// only a few. Library code is several times as fast for such an image. It cannot be tiled or be
// shown to keep a batch's images apart, so it serves only a lone image, as input pipelines have.
bool is_lone_picture(Value x) {
  const Extent& channels = x.extent(3);
  return x.extent(0).is(1) && (x.dtype() == DType::U8 || x.dtype() == DType::F32) &&
         channels.is_fixed() && channels.fixed() > 1 &&
         channels.fixed() <= kernels::kMostPixelChannels;
}

// Interpolates by differences, which keeps flat regions exactly flat.
Value resize_bilinear(const Op& op) {
  const Extents shape = sized(op);
  const std::array<Table, 2> table = tables(op, kBilinear, op[0].extents(), shape);
  const Value x = cast(op[0], DType::F32);
  if (has_value(shape[1], x.extent(1)) && has_value(shape[2], x.extent(2)))
    return reshape(x, shape);
  if (is_lone_picture(op[0])) {
    const auto run = [](Inputs in, Outputs out, Workers& workers) {
      kernels::resize_bilinear(in[0], {in[1], in[2]}, {in[3], in[4]}, out[0], workers);
    };
    const auto& [rows, columns] = table;
    return call_for(op, {op[0], rows.sources, rows.weights, columns.sources, columns.weights},
                    {DType::F32, shape}, run);
  }
  const auto between = [](Value a, Value b, const Table& taps, int axis) {
    return a + (b - a) * along(row(taps.weights, 1), axis);
  };
  const auto across = [&](int side) {
    const Value line = gather(x, row(table[0].sources, side), 1);
    return between(gather(line, row(table[1].sources, 0), 2),
                   gather(line, row(table[1].sources, 1), 2), table[1], 2);
  };
  return between(across(0), across(1), table[0], 1);
}

Value gradient(const Op& op, Method method, const Extents& original, DType dtype) {
  const Value given = of_rank(op[0], 4, "the gradient");
  require(original.size() == 4 && original[0] == given.extent(0) && original[3] == given.extent(3),
          "a gradient of shape {} does not fit images of shape {}", given.extents(), original);
  const auto [rows, columns] = tables(op, method, original, given.extents());
  const Value wide = is_float(dtype) ? at_least_float32(cast(given, dtype)) : given;
  return cast(spread(spread(wide, 2, columns, original[2]), 1, rows, original[1]), dtype);
}

auto gradient_by_image(Method method) {
  return [method](const Op& op) { return gradient(op, method, op[1].extents(), op[1].dtype()); };
}

}  // namespace

void add_resize(OpTable& table) {
  table.add("ResizeArea", [](const Op& op) { return resize(op, area_table); });
  table.add("ResizeBicubic", [](const Op& op) { return resize(op, kBicubic); });
  table.add("ResizeBilinear", resize_bilinear);
  table.add("ResizeNearestNeighbor", resize_nearest);
  table.add("ScaleAndTranslate", [](const Op& op) { return resize(op, filter_table); });
  table.add("ResizeBicubicGrad", gradient_by_image(kBicubic));
  table.add("ResizeBilinearGrad", gradient_by_image(kBilinear));
  table.add("ScaleAndTranslateGrad", gradient_by_image(filter_table));
  table.add("ResizeNearestNeighborGrad",
            [](const Op& op) { return gradient(op, kNearest, sized(op), op[0].dtype()); });
}

}  // namespace headrace::lower
