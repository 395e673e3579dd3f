// Least squares of any rank, by a complete orthogonal decomposition: QR with the longest column
// first finds the rank, and a second QR, of the rows that are left, finds the shortest solution.

#include <numeric>

#include "kernels/linalg/linalg.h"
#include "kernels/linalg/reflections.h"

namespace headrace::kernels {
namespace {

/// Reflects the first `unknowns` columns of `work` into a triangle, and the others along with them.
/// Records the order of those columns, and gives how many were not lost in rounding.
template <class T>
int64_t factor_longest_first(Block<T> work, int64_t unknowns, int64_t* order, Workers& workers) {
  using Real = RealOf<T>;
  const int64_t steps = std::min(work.rows, unknowns);
  Scratch<Real> memory(unknowns);
  Real* squares = memory.data();
  with_vectors([&](auto width) HR_INLINE {
    for (int64_t j = 0; j < unknowns; ++j) {
      squares[j] = std::real(dot(width, work.at(0, j), work.at(0, j), work.rows, true));
    }
  });
  Real negligible = 0;
  Pacer pacer(workers);
  for (int64_t k = 0; k < steps; ++k) {
    pacer.advance(work.rows * work.columns);
    const int64_t longest = std::max_element(squares + k, squares + unknowns) - squares;
    const Real length = std::sqrt(squares[longest]);
    if (k == 0)
      negligible = length * std::numeric_limits<Real>::epsilon() * static_cast<Real>(steps);
    if (!(length > negligible)) return k;
    if (longest != k) std::swap_ranges(work.at(0, k), work.at(work.rows, k), work.at(0, longest));
    std::swap(order[k], order[longest]);
    const int64_t below = work.rows - k - 1;
    Reflection<T> reflection{};
    with_vectors([&](auto width)
                     HR_INLINE { reflection = make_reflection(width, work.at(k, k), below + 1); });
    *work.at(k, k) = reflection.head;
    const double cycles = 6 * cycles_of_products<T>(below + 32, 1, 1);
    workers.parallel_for(work.columns - k - 1, cycles, [&](int64_t begin, int64_t end) {
      with_vectors([&](auto width) HR_INLINE {
        for (int64_t j = k + 1 + begin; j < k + 1 + end; ++j) {
          T* column = work.at(k, j);
          reflect_column(width, work.at(k + 1, k), below, reflection.factor, column);
          if (j < unknowns) squares[j] = std::real(dot(width, column + 1, column + 1, below, true));
        }
      });
    });
  }
  return steps;
}

/// Replaces the first rows of `x`, with zeros below, by the shortest solution of trapezoid * x =
/// those.
template <class T>
void solve_shortest(Block<T> trapezoid, Block<T> x, Workers& workers) {
  const int64_t rank = trapezoid.rows;
  const Block<T> top = x.part(0, 0, rank, x.columns);
  if (rank == x.rows) return solve_triangle(trapezoid, Cells::Upper, top, workers);
  const Columns<T> memory(x.rows, rank + 1);
  const Block<T> rows = memory.block().part(0, 0, x.rows, rank);
  T* factors = rows.at(0, rank);
  copy_block(trapezoid.adjoint(), rows);
  for (int64_t j = 0; j < rank; ++j) std::fill_n(rows.at(0, j), j, T(0));
  factor_qr(rows, factors, workers);
  solve_triangle(rows.part(0, 0, rank, rank).adjoint(), Cells::Lower, top, workers);
  multiply_by_q(rows, factors, x, workers);
}

template <class T>
void solve_least_squares(Block<T> matrix, Block<T> right, Block<T> solution, Workers& workers) {
  const int64_t unknowns = matrix.columns;
  const Columns<T> memory(matrix.rows, unknowns + right.columns);
  const Block<T> work = memory.block();
  copy_block(matrix, work.part(0, 0, work.rows, unknowns));
  copy_block(right, work.from(0, unknowns));
  Scratch<int64_t> order(unknowns);
  std::iota(order.data(), order.data() + unknowns, 0);
  const int64_t rank = factor_longest_first(work, unknowns, order.data(), workers);
  if (rank == 0) return set_diagonal_matrix(solution, T(0));
  const Columns<T> x(unknowns, right.columns);
  set_diagonal_matrix(x.block(), T(0));
  copy_block(work.part(0, unknowns, rank, right.columns),
             x.block().part(0, 0, rank, right.columns));
  solve_shortest(work.part(0, 0, rank, unknowns), x.block(), workers);
  for (int64_t i = 0; i < unknowns; ++i) {
    for (int64_t j = 0; j < right.columns; ++j)
      *solution.at(order.data()[i], j) = *x.block().at(i, j);
  }
}

}  // namespace

void least_squares(Inputs in, Outputs out, Workers& workers) {
  if (out[0].size() == 0) return;
  visit_field(in[0].dtype(), [&]<class T>(std::type_identity<T>) {
    const Matrices<T> matrices(in[0]);
    const Matrices<T> rights(in[1]);
    const Matrices<T> solutions(out[0]);
    for_each_matrix(in[0], 6, workers, [&](int64_t number) {
      solve_least_squares(matrices[number], rights[number], solutions[number], workers);
    });
  });
}

}  // namespace headrace::kernels
