// F(m, 3) evaluates a tile of m + 2 inputs and the filter at m + 2 points, multiplies, and
// interpolates m outputs. In two dimensions, with m = 4, that is 36 products in place of 144.

#include "passes/winograd.h"

#include "base/hash.h"

namespace headrace::passes {
namespace {

using ir::Value;
using ir::Values;

// The points of F(4, 3) are 0, +-kA, +-kB and infinity, which round less than +-1 and +-2 do.
constexpr double kA = 0.625;
constexpr double kB = 1.5;
constexpr int64_t kCachedElements = 1 << 20;
constexpr int64_t kFewestPieces = 8;

Values evaluate(const Values& d) {
  if (d.size() == 4) return {d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]};
  constexpr double kAa = kA * kA;
  constexpr double kBb = kB * kB;
  const Value even_a = d[4] - d[2] * kBb;
  const Value even_b = d[4] - d[2] * kAa;
  const Value odd_a = d[3] - d[1] * kBb;
  const Value odd_b = d[3] - d[1] * kAa;
  return {even_a - (d[2] - d[0] * kBb) * kAa, even_a + odd_a * kA, even_a - odd_a * kA,
          even_b + odd_b * kB, even_b - odd_b * kB, (d[5] - d[3] * kBb) - odd_a * kAa};
}

Values interpolate(const Values& m) {
  if (m.size() == 4) return {m[0] + (m[1] + m[2]), (m[1] - m[2]) + m[3]};
  const Value sum_a = m[1] + m[2];
  const Value sum_b = m[3] + m[4];
  const Value gap_a = m[1] - m[2];
  const Value gap_b = m[3] - m[4];
  return {m[0] + sum_a + sum_b, gap_a * kA + gap_b * kB, sum_a * (kA * kA) + sum_b * (kB * kB),
          gap_a * (kA * kA * kA) + gap_b * (kB * kB * kB) + m[5]};
}

// Applies a transform to the rows and then the columns of a square, given row by row.
Values in_both_directions(Values square, size_t side, Values (*transform)(const Values&)) {
  for (int pass = 0; pass < 2; ++pass) {
    const size_t rows = square.size() / side;
    Values transposed;
    for (size_t row = 0; row < rows; ++row) {
      const auto first = square.begin() + static_cast<ptrdiff_t>(row * side);
      const Values line = transform({first, first + static_cast<ptrdiff_t>(side)});
      transposed.resize(line.size() * rows);
      for (size_t i = 0; i < line.size(); ++i) transposed[i * rows + row] = line[i];
    }
    square = std::move(transposed);
  }
  return square;
}

// The weight of each of the nine taps at each pair of points, as [side * side, 9].
std::vector<double> filter_matrix(int64_t side) {
  const std::vector<double> points = side == 4 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, kA, -kA, kB, -kB};
  std::vector<double> line;
  for (double point : points) {
    double scale = 1;
    for (double other : points) scale /= other == point ? 1 : point - other;
    line.insert(line.end(), {scale, scale * point, scale * point * point});
  }
  line.insert(line.end(), {0, 0, 1});
  std::vector<double> matrix;
  for (int64_t pair = 0; pair < side * side; ++pair) {
    for (int tap = 0; tap < 9; ++tap) matrix.push_back(line[pair / side * 3 + tap / 3] * line[pair % side * 3 + tap % 3]);
  }
  return matrix;
}

Value transformed_filter(Value filter, int64_t side, Context& context) {
  ir::Graph& graph = filter.graph();
  const std::vector<double> matrix = filter_matrix(side);
  const Shape shape = {side * side, filter.dim(2), filter.dim(3)};
  if (filter.prim() != ir::Prim::Constant) {
    const Value weights = ir::constant(graph, Tensor::of(std::vector<float>(matrix.begin(), matrix.end()), {side * side, 9}));
    return ir::reshape(ir::dot(weights, ir::reshape(filter, {9, -1})), shape);
  }
  return ir::constant(graph, context.derived.find_or_make(hash_mix(~recipe_of(graph, filter.id()), side), [&] {
    const Tensor taps = filter.node().constant()->tensor();
    const Tensor result = Tensor::empty(DType::F32, shape);
    const float* from = taps.data<float>();
    const int64_t count = shape[1] * shape[2];
    context.workers.parallel_for(shape[0], 9 * static_cast<double>(count), [&](int64_t begin, int64_t end) {
      for (int64_t pair = begin; pair < end; ++pair) {
        const double* weights = &matrix[pair * 9];
        float* to = result.data<float>() + pair * count;
        for (int64_t i = 0; i < count; ++i) {
          double sum = 0;
          for (int tap = 0; tap < 9; ++tap) sum += weights[tap] * from[tap * count + i];
          to[i] = static_cast<float>(sum);
        }
      }
    });
    return make_constant(result);
  }));
}

// The outputs along one side of the cheapest tile, or zero if the direct product is cheapest. Costs
// are in multiplications: a transformed element costs about 16, and so does a weight read from memory.
int64_t best_tile(Value filter, const Shape& result) {
  const auto inputs = static_cast<double>(filter.dim(2));
  const auto outputs = static_cast<double>(filter.dim(3));
  const double fewest_rows = filter.prim() == ir::Prim::Constant ? 16 : 64;
  double lowest = 0.8 * 9 * inputs * outputs * std::max(static_cast<double>(result[0] * result[1] * result[2]), fewest_rows);
  int64_t best = 0;
  for (int64_t tile : {2, 4}) {
    const auto tiles = static_cast<double>(result[0] * ceil_div(result[1], tile) * ceil_div(result[2], tile));
    const double cost = static_cast<double>((tile + 2) * (tile + 2)) * (inputs * outputs * std::max(tiles, fewest_rows) + 16 * tiles * (inputs + outputs));
    if (cost >= lowest) continue;
    lowest = cost;
    best = tile;
  }
  return best;
}

/// The image as `down` rows of `across` tiles, and the padding that makes it so.
struct Geometry {
  int64_t tile;
  int64_t down;
  int64_t across;
  Shape low;
  Shape high;
};

// `count` rows of tiles, counted through the batch from `first`, as [tiles, outputs, channels].
Value some_rows(Value x, Value weights, const Geometry& geometry, Value first, int64_t count) {
  const int64_t tile = geometry.tile;
  const int64_t side = tile + 2;
  const Value padded = ir::pad(x, geometry.low, geometry.high, 0);
  Values cells;
  for (int64_t cell = 0; cell < side * side; ++cell) {
    const Value all = ir::slice(padded, {0, cell / side, cell % side, 0}, {x.dim(0), geometry.down, geometry.across, x.dim(3)}, {1, tile, tile, 1});
    cells.push_back(ir::dynamic_slice(ir::reshape(all, {-1, geometry.across, x.dim(3)}), 0, first, count));
  }
  // Each tile's points lie together, so that the transform writes memory in order.
  const Value points = ir::reshape(ir::stack(in_both_directions(cells, side, evaluate), 2), {-1, side * side, x.dim(3)});
  const Value products = ir::dot(ir::transpose(points, {1, 0, 2}), weights);
  for (int64_t cell = 0; cell < side * side; ++cell) cells[cell] = ir::squeeze(ir::slice_axis(products, 0, cell, 1), 0);
  return ir::stack(in_both_directions(cells, side, interpolate), 1);
}

// A large image goes a few rows at a time, so that its transformed forms stay in cache.
Value all_rows(Value x, Value weights, const Geometry& geometry) {
  ir::Graph& graph = x.graph();
  const int64_t rows = x.dim(0) * geometry.down;
  const int64_t row_elements = geometry.across * weights.dim(0) * (weights.dim(1) + weights.dim(2));
  // Enough tiles to be worth one pass over the weights.
  int64_t count = ceil_div(std::clamp<int64_t>(weights.size() / 4096, 18, 96), geometry.across);
  while (count < rows && rows % count != 0) ++count;
  if (rows < kFewestPieces * count || rows * row_elements < kCachedElements) {
    return some_rows(x, weights, geometry, ir::integer(graph, DType::I64, 0), rows);
  }
  auto body = std::make_shared<ir::Graph>();
  body->set_origin(graph.origin());
  const Value piece = body->add_param({DType::I64, {}});
  const Value image = body->add_param(x.type());
  const bool is_fixed = weights.prim() == ir::Prim::Constant;
  const Value inner = is_fixed ? ir::constant(*body, weights.node().constant()) : body->add_param(weights.type());
  body->add_result(some_rows(image, inner, geometry, piece * count, count));
  return ir::tiled(graph, rows / count, is_fixed ? Values{x} : Values{x, weights}, body, {0})[0];
}

}  // namespace


Value winograd(Value x, Value filter, const ir::ConvSpec& spec, const Shape& result, Context& context) {
  if (x.dtype() != DType::F32 || x.rank() != 4 || filter.dim(0) != 3 || filter.dim(1) != 3 || spec.groups != 1 ||
      spec.strides != Shape{1, 1} || spec.dilations != Shape{1, 1}) {
    return {};
  }
  const int64_t tile = best_tile(filter, result);
  if (tile == 0) return {};
  const int64_t batch = result[0];
  const int64_t down = ceil_div(result[1], tile);
  const int64_t across = ceil_div(result[2], tile);
  const Geometry geometry{tile, down, across, {0, spec.low[0], spec.low[1], 0},
                          {0, spec.high[0] + down * tile - result[1], spec.high[1] + across * tile - result[2], 0}};
  const Value weights = transformed_filter(filter, tile + 2, context);
  const Value tiles = ir::reshape(all_rows(x, weights, geometry), {batch, down, across, tile, tile, -1});
  const Value image = ir::reshape(ir::transpose(tiles, {0, 1, 3, 2, 4, 5}), {batch, down * tile, across * tile, -1});
  return ir::slice(image, {0, 0, 0, 0}, result);
}

}  // namespace headrace::passes
