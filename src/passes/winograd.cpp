// F(m, 3) evaluates a tile of m + 2 inputs and the filter at m + 2 points, multiplies, and
// interpolates m outputs. In two dimensions, with m = 4, that is 36 products in place of 144.
//
// Precondition: the result tolerates noise, as passes/noise.h decides. The transforms round even
// where the direct sum is exact, and they mix the pixels of a tile.

#include "passes/winograd.h"

namespace headrace::passes {
namespace {

using ir::Value;
using ir::Values;
using Transform = Values (*)(const Values&);

// The points of F(4, 3) are 0, +-kA, +-kB and infinity, which round less than +-1 and +-2 do.
constexpr double kA = 0.625;
constexpr double kB = 1.5;
constexpr double kAa = kA * kA;
constexpr double kBb = kB * kB;
constexpr int64_t kCachedElements = 1 << 20;
constexpr int64_t kFewestPieces = 8;

Values evaluate(const Values& d) {
  if (d.size() == 4) return {d[2] - d[0], d[2] + d[1], d[2] - d[1], d[3] - d[1]};
  const Value even_a = d[4] - d[2] * kBb;
  const Value even_b = d[4] - d[2] * kAa;
  const Value odd_a = d[3] - d[1] * kBb;
  const Value odd_b = d[3] - d[1] * kAa;
  return {even_a - (d[2] - d[0] * kBb) * kAa,
          even_a + odd_a * kA,
          even_a - odd_a * kA,
          even_b + odd_b * kB,
          even_b - odd_b * kB,
          (d[5] - d[3] * kBb) - odd_a * kAa};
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

// The transpose of `interpolate` for four outputs, which takes their gradients to the points.
Values spread(const Values& y) {
  const Value even_a = y[0] + y[2] * (kA * kA);
  const Value even_b = y[0] + y[2] * (kB * kB);
  const Value odd_a = y[1] * kA + y[3] * (kA * kA * kA);
  const Value odd_b = y[1] * kB + y[3] * (kB * kB * kB);
  return {y[0], even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, y[3]};
}

// The transpose of `evaluate` for six inputs, which takes the points' gradients to them.
Values collect(const Values& m) {
  const Value sum_a = m[1] + m[2];
  const Value sum_b = m[3] + m[4];
  const Value gap_a = (m[1] - m[2]) * kA;
  const Value gap_b = (m[3] - m[4]) * kB;
  const Value even = m[0] + sum_a;
  const Value odd = gap_a - m[5] * kAa;
  return {m[0] * (kAa * kBb),
          odd * -kBb - gap_b * kAa,
          even * -kBb - (m[0] + sum_b) * kAa,
          odd + (gap_b - m[5] * kBb),
          even + sum_b,
          m[5]};
}

// Applies a transform to the rows and then the columns of a square, given row by row.
Values in_both_directions(Values square, size_t side, Transform transform) {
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
  const std::vector<double> points =
      side == 4 ? std::vector<double>{0, 1, -1} : std::vector<double>{0, kA, -kA, kB, -kB};
  std::vector<double> line;
  for (double point : points) {
    double scale = 1;
    for (double other : points) scale /= other == point ? 1 : point - other;
    line.insert(line.end(), {scale, scale * point, scale * point * point});
  }
  line.insert(line.end(), {0, 0, 1});
  std::vector<double> matrix;
  for (int64_t pair = 0; pair < side * side; ++pair) {
    for (int tap = 0; tap < 9; ++tap)
      matrix.push_back(line[pair / side * 3 + tap / 3] * line[pair % side * 3 + tap % 3]);
  }
  return matrix;
}

Value filter_matrix(ir::Graph& graph, int64_t side) {
  const std::vector<double> matrix = filter_matrix(side);
  return ir::constant(
      graph, Tensor::of(std::vector<float>(matrix.begin(), matrix.end()), {side * side, 9}));
}

Value transformed_filter(Value filter, int64_t side, PassContext& context) {
  ir::Graph& graph = filter.graph();
  const std::vector<double> matrix = filter_matrix(side);
  const Shape shape = {side * side, filter.dim(2), filter.dim(3)};
  if (filter.prim() != ir::Prim::Constant) {
    return ir::reshape(ir::dot(filter_matrix(graph, side), ir::reshape(filter, {9, -1})), shape);
  }
  constexpr auto kFilter = DerivedConstants::Derivation::WinogradFilter;
  return ir::constant(graph, context.derived.find_or_make(graph, filter.id(), kFilter, side, [&] {
    const Tensor taps = filter.node().constant()->tensor();
    const Tensor result = Tensor::empty(DType::F32, shape);
    const float* from = taps.data<float>();
    const int64_t count = shape[1] * shape[2];
    context.workers.parallel_for(shape[0], 9 * static_cast<double>(count),
                                 [&](int64_t begin, int64_t end) {
                                   for (int64_t pair = begin; pair < end; ++pair) {
                                     const double* weights = &matrix[pair * 9];
                                     float* to = result.data<float>() + pair * count;
                                     for (int64_t i = 0; i < count; ++i) {
                                       double sum = 0;
                                       for (int tap = 0; tap < 9; ++tap)
                                         sum += weights[tap] * from[tap * count + i];
                                       to[i] = static_cast<float>(sum);
                                     }
                                   }
                                 });
    return make_constant(result);
  }));
}

// The outputs along one side of the cheapest tile, or zero if the direct product is cheapest. Costs
// are in multiplications: a transformed element costs about 16, and so does a weight read from
// memory.
int64_t best_tile(int64_t channels, const Shape& result, double fewest_rows) {
  const auto inputs = static_cast<double>(channels);
  const auto outputs = static_cast<double>(result[3]);
  double lowest = 0.8 * 9 * inputs * outputs *
                  std::max(static_cast<double>(result[0] * result[1] * result[2]), fewest_rows);
  int64_t best = 0;
  for (int64_t tile : {2, 4}) {
    const auto tiles =
        static_cast<double>(result[0] * ceil_div(result[1], tile) * ceil_div(result[2], tile));
    const double cost =
        static_cast<double>((tile + 2) * (tile + 2)) *
        (inputs * outputs * std::max(tiles, fewest_rows) + 16 * tiles * (inputs + outputs));
    if (cost >= lowest) continue;
    lowest = cost;
    best = tile;
  }
  return best;
}

/// A result as `down` rows of `across` tiles. Rows are counted through the batch.
struct Tiles {
  int64_t tile;
  int64_t down;
  int64_t across;

  Tiles(int64_t outputs, const Shape& result)
      : tile(outputs), down(ceil_div(result[1], outputs)), across(ceil_div(result[2], outputs)) {}

  /// Transforms `count` rows of squares of `side` pixels, giving [points, tiles, channels]. The
  /// image has `low` pixels of padding before it, and what the last tiles need after it.
  Value transformed(Value image, const Shape& low, int64_t side, Transform transform, Value first,
                    int64_t count) const {
    const int64_t channels = image.dim(3);
    const Shape high = {0, (down - 1) * tile + side - low[0] - image.dim(1),
                        (across - 1) * tile + side - low[1] - image.dim(2), 0};
    const Value padded = ir::pad(image, {0, low[0], low[1], 0}, high, 0);
    Values cells;
    for (int64_t cell = 0; cell < side * side; ++cell) {
      const Value all = ir::slice(padded, {0, cell / side, cell % side, 0},
                                  {image.dim(0), down, across, channels}, {1, tile, tile, 1});
      cells.push_back(ir::dynamic_slice(ir::reshape(all, {-1, across, channels}), 0, first, count));
    }
    // Each tile's points lie together, so that the transform writes memory in order.
    const Value points = ir::stack(in_both_directions(cells, side, transform), 2);
    return ir::transpose(ir::reshape(points, {count * across, -1, channels}), {1, 0, 2});
  }

  using Piece = std::function<Value(Value x, Value other, Value first, int64_t count)>;

  /// Joins `piece` of a few rows at a time, so that a large image's transformed forms stay in
  /// cache. A piece has at least `fewest` tiles.
  Value in_pieces(Value x, Value other, int64_t fewest, const Piece& piece) const {
    ir::Graph& graph = x.graph();
    const int64_t rows = x.dim(0) * down;
    const int64_t elements = rows * across * (tile + 2) * (tile + 2) * (x.dim(-1) + other.dim(-1));
    int64_t count = ceil_div(fewest, across);
    while (count < rows && rows % count != 0) ++count;
    if (rows < kFewestPieces * count || elements < kCachedElements)
      return piece(x, other, ir::integer(graph, DType::I64, 0), rows);
    auto body = std::make_shared<ir::Graph>();
    body->set_origin(graph.origin());
    const Value number = body->add_param({DType::I64, {}});
    const Value image = body->add_param(x.type());
    const bool is_fixed = other.prim() == ir::Prim::Constant;
    const Value inner =
        is_fixed ? ir::constant(*body, other.node().constant()) : body->add_param(other.type());
    body->add_result(piece(image, inner, number * count, count));
    return ir::tiled(graph, rows / count, is_fixed ? Values{x} : Values{x, other}, body, {0})[0];
  }
};

// Takes squares of `side` pixels to the points, multiplies, and comes back: [tiles, cells,
// outputs].
Value through_points(const Tiles& tiles, Value x, const Shape& low, int64_t side, Value weights,
                     Transform there, Transform back) {
  // Enough tiles to be worth one pass over the weights.
  const int64_t fewest = std::clamp<int64_t>(weights.size() / 4096, 18, 96);
  return tiles.in_pieces(
      x, weights, fewest, [&](Value image, Value factors, Value first, int64_t count) {
        const Value products =
            ir::dot(tiles.transformed(image, low, side, there, first, count), factors);
        Values cells;
        for (int64_t cell = 0; cell < products.dim(0); ++cell)
          cells.push_back(ir::squeeze(ir::slice_axis(products, 0, cell, 1), 0));
        return ir::stack(in_both_directions(cells, tiles.tile + 2, back), 1);
      });
}

// The transposed method tiles the input, and each tile adds 6x6 pixels to the result. It needs
// fewer tiles where the input is the smaller, as in the gradient of a convolution without padding.
Value scattered(Value x, Value filter, const Shape& result, PassContext& context) {
  const Tiles tiles(4, x.shape());
  const Value weights = transformed_filter(ir::reverse(filter, {0, 1}), 6, context);
  const Value squares = ir::reshape(through_points(tiles, x, {0, 0}, 4, weights, spread, collect),
                                    {result[0], tiles.down, tiles.across, 6, 6, -1});
  Value sum;
  for (int64_t below : {0, 1}) {
    for (int64_t right : {0, 1}) {
      // The cells that fall in the tile this far below and to the right.
      const Value part = ir::pad(squares, {0, below, right, -4 * below, -4 * right, 0},
                                 {0, 1 - below, 1 - right, 4 * below - 2, 4 * right - 2, 0}, 0);
      sum = sum.defined() ? sum + part : part;
    }
  }
  const Value image = ir::reshape(ir::transpose(sum, {0, 1, 3, 2, 4, 5}),
                                  {result[0], 4 * tiles.down + 4, 4 * tiles.across + 4, -1});
  return ir::slice(image, {0, 0, 0, 0}, result);
}

Value convolved(Value x, Value filter, const Shape& low, const Shape& result,
                PassContext& context) {
  const int64_t tile = best_tile(x.dim(3), result, filter.prim() == ir::Prim::Constant ? 16 : 64);
  if (tile == 0) return {};
  const Tiles tiles(tile, result);
  const Tiles fewer(tile, x.shape());
  if (tile == 4 && !filter.node().known && low == Shape{2, 2} && result[1] <= x.dim(1) + 2 &&
      result[2] <= x.dim(2) + 2 && 3 * fewer.down * fewer.across <= 2 * tiles.down * tiles.across)
    return scattered(x, filter, result, context);
  const Value outputs =
      through_points(tiles, x, low, tile + 2, transformed_filter(filter, tile + 2, context),
                     evaluate, interpolate);
  const Value squares = ir::reshape(outputs, {result[0], tiles.down, tiles.across, tile, tile, -1});
  const Value image = ir::reshape(ir::transpose(squares, {0, 1, 3, 2, 4, 5}),
                                  {result[0], tiles.down * tile, tiles.across * tile, -1});
  return ir::slice(image, {0, 0, 0, 0}, result);
}

// The gradient of a 3x3 filter, [3, 3, inputs, outputs], from the image and its result's gradient.
Value filter_gradient(Value x, Value gradient, const Shape& low) {
  if (best_tile(x.dim(3), gradient.shape(), 64) != 4) return {};
  const Tiles tiles(4, gradient.shape());
  const Value pieces =
      tiles.in_pieces(x, gradient, 64, [&](Value image, Value change, Value first, int64_t count) {
        const Value left =
            ir::transpose(tiles.transformed(image, low, 6, evaluate, first, count), {0, 2, 1});
        return ir::reshape(
            ir::dot(left, tiles.transformed(change, {0, 0}, 4, spread, first, count)), {1, 36, -1});
      });
  const Value taps = ir::dot(ir::transpose(filter_matrix(x.graph(), 6), {1, 0}),
                             ir::reduce(ir::Fn::Add, pieces, {0}));
  return ir::reshape(taps, {3, 3, x.dim(3), gradient.dim(3)});
}

}  // namespace

bool has_open_batch(const ir::Node& node) {
  const Extents& shape = node.type.shape;
  return node.prim == ir::Prim::Conv && !shape[0].is_fixed() &&
         subshape(shape, 1, static_cast<int>(shape.size())).is_fixed();
}

bool may_use_winograd(const Shape& filter, const ir::ConvSpec& spec, const Shape& result) {
  if (spec.groups != 1 || spec.strides != Shape{1, 1} || spec.dilations != Shape{1, 1})
    return false;
  if (filter[0] != 3 || filter[1] != 3) return result[2] == 3;
  // With fewer channels, the transforms alone cost more than `best_tile` allows.
  return std::min(filter[2], filter[3]) >= 8;
}

Value winograd(Value x, Value filter, const ir::ConvSpec& spec, const Shape& result,
               PassContext& context) {
  if (x.dtype() != DType::F32 || !may_use_winograd(filter.shape(), spec, result)) return {};
  if (filter.dim(0) == 3 && filter.dim(1) == 3)
    return convolved(x, filter, spec.low.fixed(), result, context);
  if (result[1] != 3) return {};
  // A filter's gradient is a convolution in which the batch and the channels have changed places.
  const Value gradient = filter_gradient(ir::transpose(x, {3, 1, 2, 0}),
                                         ir::transpose(filter, {2, 0, 1, 3}), spec.low.fixed());
  return gradient.defined() ? ir::transpose(gradient, {2, 0, 1, 3}) : Value();
}

}  // namespace headrace::passes
