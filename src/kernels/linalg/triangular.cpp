// Triangular systems. A large triangle is halved, which leaves two triangles and a product. No
// block is ever inverted, so this is as stable as plain substitution.

#include "kernels/linalg/blocks.h"
#include "kernels/linalg/linalg.h"

namespace headrace::kernels {
namespace {

constexpr int64_t kLargestLeaf = 32;
/// So few rows do not repay a copy into whole vectors.
constexpr int64_t kLargestUncopied = 8;
/// Fewer columns would leave most lanes of a vector idle, so they are solved one by one.
constexpr int64_t kFewestColumnsTogether = 4;
/// The fewest columns for which a thread reads the whole triangle.
constexpr int64_t kPanelColumns = 32;

/// Solves for one contiguous column, along whichever of the triangle's axes is contiguous.
template <class T, int kBytes>
HR_INLINE inline void solve_column(Width<kBytes> width, Block<T> triangle, Cells cells, T* x,
                                   Pacer& pacer) {
  const int64_t size = triangle.rows;
  const bool is_upper = cells == Cells::Upper;
  const bool by_rows = triangle.column_stride == 1;
  for (int64_t step = 0; step < size; ++step) {
    pacer.advance(size);
    const int64_t i = is_upper ? size - 1 - step : step;
    if (by_rows) {
      const int64_t solved = is_upper ? i + 1 : 0;
      x[i] -= dot(width, triangle.at(i, solved), x + solved, step, false);
    }
    if (cells != Cells::LowerWithUnitDiagonal) x[i] = Divisor(*triangle.at(i, i)).divide(x[i]);
    if (!by_rows) {
      const int64_t unsolved = is_upper ? 0 : i + 1;
      add_scaled(width, x + unsolved, -x[i], triangle.at(unsolved, i), size - 1 - step);
    }
  }
}

template <class T>
void solve_columns_apart(Block<T> triangle, Cells cells, Block<T> x, Workers& workers) {
  const double cycles = 2 * cycles_of_products<T>(x.rows, x.rows, 1);
  workers.parallel_for(x.columns, cycles, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    Scratch<T> scratch(x.rows);
    T* column = scratch.data();
    // A conjugated triangle is used as it is stored, on the conjugated column.
    const auto oriented = [&](T value) {
      return triangle.is_conjugated ? conjugate(value) : value;
    };
    for (int64_t j = begin; j < end; ++j) {
      for (int64_t i = 0; i < x.rows; ++i) column[i] = oriented(*x.at(i, j));
      with_vectors([&](auto width)
                       HR_INLINE { solve_column(width, triangle, cells, column, pacer); });
      for (int64_t i = 0; i < x.rows; ++i) *x.at(i, j) = oriented(column[i]);
    }
  });
}

/// Solves a small triangle for `kVectors` packs of columns, which are contiguous in `x`.
template <class P, int kVectors, class T>
HR_INLINE inline void solve_strip(Block<T> triangle, Cells cells, Block<T> x) {
  const bool is_upper = cells == Cells::Upper;
  for (int64_t step = 0; step < x.rows; ++step) {
    const int64_t i = is_upper ? x.rows - 1 - step : step;
    std::array<P, kVectors> sums{};
    for (int64_t earlier = 0; earlier < step; ++earlier) {
      const int64_t k = is_upper ? x.rows - 1 - earlier : earlier;
      const T factor = triangle.value(i, k);
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        sums[v].add_product(factor, P::load(x.at(k, 0) + v * P::kSize));
    }
    const bool divides = cells != Cells::LowerWithUnitDiagonal;
    const Divisor divisor(divides ? triangle.value(i, i) : T(1));
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      T* to = x.at(i, 0) + v * P::kSize;
      const P rest = P::load(to) - sums[v];
      (divides ? divisor.divide(rest) : rest).store(to);
    }
  }
}

template <class T, int kBytes>
HR_INLINE inline void solve_leaf(Width<kBytes> width, Block<T> triangle, Cells cells, Block<T> x) {
  using Full = Register<T, kBytes>;
  constexpr int64_t kLanes = Full::kSize;
  if (x.rows <= kLargestUncopied && x.column_stride == 1) {
    return for_each_pack<T>(width, x.columns, [&]<class P>(P, int64_t j) HR_INLINE {
      solve_strip<P, 1>(triangle, cells, x.from(0, j));
    });
  }
  alignas(kAlignment) std::array<std::byte, kLargestLeaf * 4 * kBytes> memory;
  for (int64_t j = 0; j < x.columns; j += 4 * kLanes) {
    const Block<T> given = x.part(0, j, x.rows, std::min(4 * kLanes, x.columns - j));
    const int64_t pitch = given.columns <= kLanes ? kLanes : 4 * kLanes;
    const bool is_in_place = given.columns == pitch && x.column_stride == 1;
    const Block<T> strip = is_in_place ? given
                                       : Block<T>{reinterpret_cast<T*>(memory.data()), x.rows,
                                                  given.columns, pitch, 1};
    if (given.columns < pitch) std::fill_n(strip.data, x.rows * pitch, T(0));
    if (!is_in_place) copy_block(given, strip);
    if (pitch == kLanes) {
      solve_strip<Full, 1>(triangle, cells, strip);
    } else {
      solve_strip<Full, 4>(triangle, cells, strip);
    }
    if (!is_in_place) copy_block(strip, given);
  }
}

template <class T>
bool is_finite_and_regular(Block<T> triangle, Cells cells) {
  bool is_finite = true;
  const bool by_rows = triangle.column_stride == 1;
  for (int64_t i = 0; i < triangle.rows && is_finite; ++i) {
    const T* line = by_rows ? triangle.at(i, 0) : triangle.at(i + 1, i);
    const int64_t count = by_rows ? i : triangle.rows - i - 1;
    T square = 0;
    with_vectors([&](auto width) HR_INLINE { square = dot(width, line, line, count, true); });
    is_finite = std::isfinite(std::real(square)) && (cells == Cells::LowerWithUnitDiagonal ||
                                                     std::isnormal(std::abs(*triangle.at(i, i))));
  }
  return is_finite;
}

/// A lower triangle keeps the zeros at the top of each column, so inverting one takes a third of
/// the work. This gives for each row how many columns reach the last non-zero at or above it, or
/// nothing if no zero can be skipped.
template <class T>
Shape find_staircase(Block<T> triangle, Cells cells, Block<T> x) {
  if (cells == Cells::Upper || x.rows <= kLargestLeaf || *x.at(0, x.columns - 1) != T(0)) return {};
  Shape widths(x.rows);
  for (int64_t i = 0, reached = 0; i < x.rows; ++i) {
    int64_t width = x.columns;
    while (width > reached && *x.at(i, width - 1) == T(0)) --width;
    widths[i] = reached = width;
  }
  // Zero times infinity, or divided by zero, would be NaN.
  const bool pays = widths[kLargestLeaf - 1] < x.columns;
  return pays && is_finite_and_regular(triangle, cells) ? widths : Shape();
}

/// The part of a staircase that starts at a block's first cell.
struct Stairs {
  std::span<const int64_t> widths;
  int64_t first_column;

  int64_t width(int64_t rows, int64_t columns) const {
    return widths.empty() ? columns
                          : std::clamp<int64_t>(widths[rows - 1] - first_column, 0, columns);
  }
  Stairs below(int64_t rows) const {
    return {widths.empty() ? widths : widths.subspan(rows), first_column};
  }
};

template <class T>
void solve_by_halves(Block<T> triangle, Cells cells, Block<T> x, Stairs stairs, Workers& workers) {
  if (x.columns == 0) return;
  if (x.rows <= kLargestLeaf) {
    return with_vectors([&](auto width) HR_INLINE { solve_leaf(width, triangle, cells, x); });
  }
  const int64_t half = first_half(x.rows);
  const int64_t rest = x.rows - half;
  const Block<T> top = x.part(0, 0, half, stairs.width(half, x.columns));
  const Block<T> bottom = x.from(half, 0);
  if (cells == Cells::Upper) {
    solve_by_halves(triangle.from(half, half), cells, bottom, stairs, workers);
    subtract_product(top, triangle.part(0, half, half, rest), bottom, workers);
    solve_by_halves(triangle.part(0, 0, half, half), cells, top, stairs, workers);
  } else {
    solve_by_halves(triangle.part(0, 0, half, half), cells, top, stairs, workers);
    subtract_product(bottom.part(0, 0, rest, top.columns), triangle.part(half, 0, rest, half), top,
                     workers);
    solve_by_halves(triangle.from(half, half), cells, bottom, stairs.below(half), workers);
  }
}

}  // namespace

// A column's arithmetic is the same in any panel, so there may be a panel for each thread.
template <class T>
void solve_triangle(Block<T> triangle, Cells cells, Block<T> x, Workers& workers) {
  if (x.columns < kFewestColumnsTogether) return solve_columns_apart(triangle, cells, x, workers);
  if (x.columns <= kPanelColumns) return solve_by_halves(triangle, cells, x, {}, workers);
  const Shape widths = find_staircase(triangle, cells, x);
  // The panels of a staircase differ in cost, so there are more of them.
  const int64_t panels = workers.threads() * (widths.empty() ? 1 : 4);
  const int64_t columns = round_up(ceil_div(x.columns, panels), kPanelColumns);
  const double cycles = cycles_of_products<T>(x.rows, x.rows / 2 + kLargestLeaf, columns);
  workers.parallel_for(ceil_div(x.columns, columns), cycles, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * columns;
    const int64_t count = std::min(end * columns, x.columns) - first;
    solve_by_halves(triangle, cells, x.part(0, first, x.rows, count), {widths, first}, workers);
  });
}

#define HR_INSTANTIATE(T) template void solve_triangle(Block<T>, Cells, Block<T>, Workers&);
HR_FOR_EACH_FIELD(HR_INSTANTIATE)

void triangular_solve(Inputs in, Outputs out, Workers& workers, bool lower, bool adjoint) {
  if (out[0].size() == 0) return;
  visit_field(out[0].dtype(), [&]<class T>(std::type_identity<T>) {
    const Matrices<T> triangles(in[0]);
    const Matrices<T> rights(in[1]);
    const Matrices<T> solutions(out[0]);
    const double passes =
        static_cast<double>(rights.columns() + 2) / static_cast<double>(rights.rows());
    for_each_matrix(in[0], passes, workers, [&](int64_t number) {
      workers.parallel_for(rights.rows() * rights.columns(), sizeof(T) / 16.0,
                           [&](int64_t begin, int64_t end) {
                             std::copy(rights[number].data + begin, rights[number].data + end,
                                       solutions[number].data + begin);
                           });
      solve_triangle(adjoint ? triangles[number].adjoint() : triangles[number],
                     lower != adjoint ? Cells::Lower : Cells::Upper, solutions[number], workers);
    });
  });
}

}  // namespace headrace::kernels
