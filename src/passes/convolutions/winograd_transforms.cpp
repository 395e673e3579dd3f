#include "passes/convolutions/winograd_transforms.h"

#include "base/versioned.h"

namespace headrace::passes::transforms {

using ir::Value;
using ir::Values;

namespace {

// The points of F(4, 3) are 0, +-kA, +-kB and infinity, which round less than +-1 and +-2 do.
constexpr double kA = 0.625;
constexpr double kB = 1.5;
constexpr double kAa = kA * kA;
constexpr double kBb = kB * kB;

// The weight of each of the nine taps at each pair of points, as [side * side, 9].
std::vector<double> tap_weights(int64_t side) {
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

}  // namespace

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

Values spread(const Values& y) {
  const Value even_a = y[0] + y[2] * (kA * kA);
  const Value even_b = y[0] + y[2] * (kB * kB);
  const Value odd_a = y[1] * kA + y[3] * (kA * kA * kA);
  const Value odd_b = y[1] * kB + y[3] * (kB * kB * kB);
  return {y[0], even_a + odd_a, even_a - odd_a, even_b + odd_b, even_b - odd_b, y[3]};
}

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

Value filter_matrix(ir::Graph& graph, int64_t side) {
  const std::vector<double> matrix = tap_weights(side);
  return ir::constant(
      graph, Tensor::of(std::vector<float>(matrix.begin(), matrix.end()), {side * side, 9}));
}

Value transformed_filter(Value filter, int64_t side, PassContext& context) {
  ir::Graph& graph = filter.graph();
  const Shape shape = {side * side, filter.dim(2), filter.dim(3)};
  if (filter.prim() != ir::Prim::Constant) {
    return ir::reshape(ir::dot(filter_matrix(graph, side), ir::reshape(filter, {9, -1})), shape);
  }
  const auto transform = [matrix = tap_weights(side)](const Tensor& taps, const Tensor& result,
                                                      Workers& workers) {
    const float* from = taps.data<float>();
    const int64_t count = result.dim(1) * result.dim(2);
    workers.parallel_for(result.dim(0), 9 * static_cast<double>(count),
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
  };
  constexpr auto kFilter = DerivedConstants::Derivation::WinogradFilter;
  return ir::constant(graph, context.derived.find_or_make(graph, filter.id(), kFilter, side, [&] {
    return Versioned::derived(filter.node().constant(), Tensor::empty(DType::F32, shape), transform,
                              context.workers);
  }));
}

}  // namespace headrace::passes::transforms
