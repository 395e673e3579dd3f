// Eigenvalues of Hermitian matrices, and singular values. Reflections reduce a matrix to two
// diagonals, and rotations.h does the rest.
//
// Each step of a reduction needs the product of the remaining matrix and a vector, and then changes
// all of that matrix. The change is put off until the next step's product, so that a step reads the
// matrix once. Every matrix here is stored by columns.

#include "kernels/linalg/linalg.h"
#include "kernels/linalg/reflections.h"
#include "kernels/linalg/rotations.h"

namespace headrace::kernels {
namespace {

/// A pass over a matrix is shared among teams of columns, each with a vector of sums of its own.
constexpr int64_t kMostTeams = 16;
constexpr int64_t kBytesPerTeam = 512 << 10;

constexpr int64_t kRowsWithoutPolls = 256;

/// Calls visit(team, teams, sums) for each team, which takes every `teams`-th column of `cells` in
/// all. Leaves the totals of positions [first, length) in the first vector of `sums`. The number of
/// teams depends on the sizes alone.
template <class T, class Visit>
void sum_in_teams(int64_t cells, Block<T> sums, int64_t first, Workers& workers,
                  const Visit& visit) {
  const auto wanted = std::clamp<int64_t>(cells * sizeof(T) / kBytesPerTeam, 1, sums.columns);
  const auto teams = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(wanted)));
  const auto work = [&](int64_t begin, int64_t end) {
    for (int64_t team = begin; team < end; ++team) {
      std::fill_n(sums.at(first, team), sums.rows - first, T(0));
      visit(team, teams, sums.at(0, team));
    }
  };
  if (sums.rows > kRowsWithoutPolls) workers.poll();
  if (teams == 1) return work(0, 1);
  workers.parallel_for(teams, 6 * cycles_of_products<T>(cells / teams, 1, 1), work);
  for (int64_t team = 1; team < teams; ++team) {
    for (int64_t i = first; i < sums.rows; ++i) sums.data[i] += sums.at(0, team)[i];
  }
}

template <class T>
int64_t most_teams(Block<T> a) {
  return std::clamp<int64_t>(a.rows * a.columns * sizeof(T) / kBytesPerTeam, 1, kMostTeams);
}

/// The first column from `first` on that belongs to a team. It keeps its columns from step to step.
int64_t first_of_team(int64_t first, int64_t team, int64_t teams) {
  return first + ((team - first) & (teams - 1));
}

/// Divides the lower triangle, or all cells, by the greatest of their real and imaginary parts, and
/// gives that. It is NaN if one of them is.
template <class T>
RealOf<T> normalize(Block<T> a, Cells cells) {
  using Real = RealOf<T>;
  const auto column = [&](int64_t j) {
    const int64_t top = cells == Cells::Lower ? j : 0;
    return std::span(reinterpret_cast<Real*>(a.at(top, j)),
                     (a.rows - top) * sizeof(T) / sizeof(Real));
  };
  // Magnitudes are ordered as their bits are, with NaN above infinity.
  using Bits = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;
  Bits greatest = 0;
  for (int64_t j = 0; j < a.columns; ++j) {
    for (const Real x : column(j)) greatest = std::max(greatest, std::bit_cast<Bits>(std::abs(x)));
  }
  const Real scale = std::bit_cast<Real>(greatest);
  for (int64_t j = 0; j < a.columns && scale > 0; ++j) {
    for (Real& x : column(j)) x /= scale;
  }
  return scale;
}

/// Two diagonals, and the reflections that led to them.
template <class T>
struct Reduction {
  explicit Reduction(int64_t count) : size(count), reals(2 * count), factors(2 * count) {}

  std::span<double> diagonal() { return {reals.data(), static_cast<size_t>(size)}; }
  std::span<double> beside() { return {reals.data() + size, static_cast<size_t>(size)}; }
  T* left_factors() { return factors.data(); }
  T* right_factors() { return factors.data() + size; }

  int64_t size;
  Scratch<double> reals;
  Scratch<T> factors;
};

/// Subtracts v * adjoint(w) + w * adjoint(v) from column j of a Hermitian matrix, from the diagonal
/// down, and adds the terms of that column and of its mirror image to y = a * u.
template <class T, int kBytes>
HR_INLINE inline void pass_hermitian_column(Width<kBytes> width, Block<T> a, int64_t j, const T* v,
                                            const T* w, const T* u, T* y) {
  T* column = a.at(0, j);
  const T of_v = -conjugate(w[j]);
  const T of_w = -conjugate(v[j]);
  const T weight = u[j];
  const RealOf<T> middle = std::real(column[j]) + 2 * std::real(times(of_v, v[j]));
  column[j] = middle;
  const T mirrored =
      sum_of_products<T>(width, a.rows - j - 1, true, [=]<class P>(P, int64_t step) HR_INLINE {
        const int64_t i = j + 1 + step;
        P cells = P::load(column + i);
        cells.add_product(of_v, P::load(v + i));
        cells.add_product(of_w, P::load(w + i));
        P sums = P::load(y + i);
        sums.add_product(weight, cells);
        const std::pair factors(cells, P::load(u + i));
        cells.store(column + i);
        sums.store(y + i);
        return factors;
      });
  y[j] += mirrored + middle * weight;
}

/// Reduces the lower triangle of `a`. The reflections are left in all but its first row.
template <class T>
void tridiagonalize(Block<T> a, Reduction<T>& reduction, Workers& workers) {
  const int64_t size = a.rows;
  const Columns<T> memory(size, 2 + most_teams(a));
  set_diagonal_matrix(memory.block(), T(0));
  T* w = memory.block().at(0, 0);
  const T* v = memory.block().at(0, 1);
  const Block<T> sums = memory.block().from(0, 2);
  for (int64_t k = 0; k < size; ++k) {
    T* u = a.at(0, k);
    const int64_t rest = size - k - 1;
    Reflection<T> reflection{};
    with_vectors([&](auto width) HR_INLINE {
      add_scaled(width, u + k, -conjugate(w[k]), v + k, rest + 1);
      add_scaled(width, u + k, -conjugate(v[k]), w + k, rest + 1);
      if (rest > 0) reflection = make_reflection(width, u + k + 1, rest);
    });
    reduction.diagonal()[k] = std::real(u[k]);
    reduction.beside()[k] = reflection.head;
    reduction.left_factors()[k] = reflection.factor;
    if (rest == 0) break;
    u[k + 1] = 1;
    sum_in_teams(rest * rest / 2, sums, k + 1, workers, [&](int64_t team, int64_t teams, T* y) {
      with_vectors([&](auto width) HR_INLINE {
        for (int64_t j = first_of_team(k + 1, team, teams); j < size; j += teams) {
          pass_hermitian_column(width, a, j, v, w, u, y);
        }
      });
    });
    // The reflection on both sides subtracts u * adjoint(w) + w * adjoint(u), for this w.
    with_vectors([&](auto width) HR_INLINE {
      const T* y = sums.at(k + 1, 0);
      const RealOf<T> overlap = std::real(dot(width, u + k + 1, y, rest, true));
      const T factor = reflection.factor;
      const T of_u = -overlap / 2 * std::real(times(factor, conjugate(factor)));
      for_each_pack<T>(width, rest, [&]<class P>(P, int64_t i) HR_INLINE {
        (P::load(y + i) * conjugate(factor) + P::load(u + k + 1 + i) * of_u).store(w + k + 1 + i);
      });
    });
    v = u;
  }
}

/// `vectors` has no rows if they are not wanted.
template <class T>
void decompose_hermitian(Block<T> matrix, T* values, Block<T> vectors, Workers& workers) {
  const int64_t size = matrix.rows;
  if (size == 1) {
    *values = std::real(*matrix.data);
    return set_diagonal_matrix(vectors, T(1));
  }
  const Columns<T> memory(size, size + vectors.rows);
  const Block<T> a = memory.block().part(0, 0, size, size);
  const Block<T> q = memory.block().part(0, size, vectors.rows, size);
  copy_block(matrix, a);
  const RealOf<T> scale = normalize(a, Cells::Lower);
  Reduction<T> reduction(size);
  tridiagonalize(a, reduction, workers);
  if (q.rows > 0) form_q_after_first_row(a, reduction.left_factors(), q, workers);
  RotatedColumns columns(q, workers);
  require(diagonalize_tridiagonal(reduction.diagonal(), reduction.beside(), columns, workers),
          "the decomposition failed; the input may hold NaN or infinity");
  for (int64_t i = 0; i < size; ++i)
    values[i] = static_cast<RealOf<T>>(reduction.diagonal()[i] * scale);
  copy_block(q, vectors);
}

/// The vectors of one step of a bidiagonalisation, each from the step's own row down.
template <class T>
struct BidiagonalStep {
  int64_t rows;
  /// The last step's reflection of the rows subtracts a multiple of this from each column.
  const T* pending;
  /// This step's reflection of the columns.
  const T* v;
  T factor;
};

/// Applies both to a column, and gives the conjugate of its first element. If `counts`, adds that
/// multiple of the other elements to `sums`.
template <class T, int kBytes>
HR_INLINE inline T pass_column(Width<kBytes> width, BidiagonalStep<T> step, T* column, T of_pending,
                               bool counts, T* sums) {
  const T head = column[0] + times(of_pending, step.pending[0]);
  const T overlap =
      sum_of_products<T>(width, step.rows - 1, true, [=]<class P>(P, int64_t i) HR_INLINE {
        P cells = P::load(column + 1 + i);
        cells.add_product(of_pending, P::load(step.pending + 1 + i));
        cells.store(column + 1 + i);
        return std::pair(P::load(step.v + 1 + i), cells);
      });
  const T share = times(step.factor, head + overlap);
  const T first = conjugate(head - share);
  const T weight = counts ? first : T(0);
  for_each_pack<T>(width, step.rows - 1, [=]<class P>(P, int64_t i) HR_INLINE {
    P cells = P::load(column + 1 + i);
    cells.add_product(-share, P::load(step.v + 1 + i));
    P total = P::load(sums + 1 + i);
    total.add_product(weight, cells);
    cells.store(column + 1 + i);
    total.store(sums + 1 + i);
  });
  return first;
}

/// Reduces a finite matrix that is not wide. The reflections of its columns are left in it, and
/// those of its rows in all but the first row of the square `right`.
template <class T>
void bidiagonalize(Block<T> a, Block<T> right, Reduction<T>& reduction, Workers& workers) {
  const Columns<T> memory(a.rows, 2 + most_teams(a));
  set_diagonal_matrix(memory.block(), T(0));
  T* pending = memory.block().at(0, 0);
  const T* last_u = memory.block().at(0, 1);
  const Block<T> sums = memory.block().from(0, 2);
  for (int64_t k = 0; k < a.columns; ++k) {
    BidiagonalStep<T> step{a.rows - k, pending + k, a.at(k, k), 0};
    with_vectors([&](auto width) HR_INLINE {
      add_scaled(width, a.at(k, k), -conjugate(last_u[k]), step.pending, step.rows);
      const Reflection<T> reflection = make_reflection(width, a.at(k, k), step.rows);
      reduction.diagonal()[k] = reflection.head;
      reduction.left_factors()[k] = step.factor = reflection.factor;
    });
    const int64_t rest = a.columns - k - 1;
    if (rest == 0) break;
    // The row's reflection is a multiple of the row but for its first element, so the product with
    // it can be summed before the row is complete.
    T* u = right.at(0, k);
    sum_in_teams(step.rows * rest, sums, k + 1, workers, [&](int64_t team, int64_t teams, T* y) {
      with_vectors([&](auto width) HR_INLINE {
        for (int64_t j = first_of_team(k + 1, team, teams); j < a.columns; j += teams) {
          u[j] = pass_column(width, step, a.at(k, j), -conjugate(last_u[j]), j > k + 1, y + k);
        }
      });
    });
    with_vectors([&](auto width) HR_INLINE {
      const Reflection<T> reflection = make_reflection(width, u + k + 1, rest);
      reduction.beside()[k] = reflection.head;
      reduction.right_factors()[k] = reflection.factor;
      const T of_first = conjugate(reflection.factor);
      const T of_sums = Divisor(reflection.divisor).divide(of_first);
      const T* first = a.at(k + 1, k + 1);
      const T* y = sums.at(k + 1, 0);
      T* to = pending + k + 1;
      for_each_pack<T>(width, step.rows - 1, [=]<class P>(P, int64_t i) HR_INLINE {
        (P::load(first + i) * of_first + P::load(y + i) * of_sums).store(to + i);
      });
    });
    u[k + 1] = 1;
    last_u = u;
  }
}

/// Decomposes a normalised matrix that is not wide, and destroys it. `u` and `v` have no rows if
/// they are not wanted. False if that fails.
template <class T>
bool decompose_tall(Block<T> a, Reduction<T>& reduction, Block<T> u, Block<T> v, Workers& workers) {
  const int64_t size = a.columns;
  const Columns<T> memory(size, size + 1);
  const Block<T> square = memory.block().part(0, 0, size, size);
  if (a.rows >= 2 * size) {
    // QR is cheaper than the reduction, and leaves it a square.
    T* factors = square.at(0, size);
    factor_qr(a, factors, workers);
    set_diagonal_matrix(square, T(0));
    for (int64_t j = 0; j < size; ++j) std::copy_n(a.at(0, j), j + 1, square.at(0, j));
    const int64_t wanted = std::min(u.rows, size);
    const Columns<T> corner_memory(wanted, size);
    const Block<T> corner = corner_memory.block();
    if (!decompose_tall(square, reduction, corner, v, workers)) return false;
    if (wanted == 0) return true;
    set_diagonal_matrix(u, T(1));
    copy_block(corner, u.part(0, 0, size, size));
    multiply_by_q(a, factors, u, workers);
    return true;
  }
  bidiagonalize(a, square, reduction, workers);
  if (u.rows > 0) {
    form_q(a, reduction.left_factors(), u, workers);
    form_q_after_first_row(square, reduction.right_factors(), v, workers);
  }
  RotatedColumns left(u.part(0, 0, u.rows, size), workers);
  RotatedColumns right(v, workers);
  return diagonalize_bidiagonal(reduction.diagonal(), reduction.beside(), left, right, workers);
}

template <class T>
void decompose_singular(Block<T> matrix, T* values, Block<T> u, Block<T> v, Workers& workers) {
  if (matrix.rows < matrix.columns)
    return decompose_singular(matrix.adjoint(), values, v, u, workers);
  const int64_t size = matrix.columns;
  if (size == 0) return set_diagonal_matrix(u, T(1));
  const Columns<T> memory(matrix.rows, size + u.columns);
  const Columns<T> right_memory(v.rows, size);
  const Block<T> a = memory.block().part(0, 0, matrix.rows, size);
  const Block<T> left = memory.block().part(0, size, u.rows, u.columns);
  const Block<T> right = right_memory.block();
  copy_block(matrix, a);
  const RealOf<T> scale = normalize(a, Cells::All);
  Reduction<T> reduction(size);
  if (!std::isfinite(scale) || !decompose_tall(a, reduction, left, right, workers)) {
    const T failed(std::numeric_limits<RealOf<T>>::quiet_NaN());
    std::fill_n(values, size, failed);
    for (const Block<T>& vectors : {u, v})
      std::fill_n(vectors.data, vectors.rows * vectors.columns, failed);
    return;
  }
  for (int64_t i = 0; i < size; ++i)
    values[i] = static_cast<RealOf<T>>(reduction.diagonal()[i] * scale);
  copy_block(left, u);
  copy_block(right, v);
}

/// Matrix `number` of an output, or a block of no rows if there is no such output.
template <class T>
Block<T> vectors_in(Outputs out, size_t output, int64_t number) {
  return output < out.size() ? Matrices<T>(out[output])[number] : Block<T>::by_rows(nullptr, 0, 0);
}

constexpr double kIterativePasses = 20;

}  // namespace

void hermitian_eigen(Inputs in, Outputs out, Workers& workers) {
  if (in[0].size() == 0) return;
  visit_field(in[0].dtype(), [&]<class T>(std::type_identity<T>) {
    const Matrices<T> matrices(in[0]);
    for_each_matrix(in[0], kIterativePasses, workers, [&](int64_t number) {
      decompose_hermitian(matrices[number], out[0].data<T>() + number * matrices.rows(),
                          vectors_in<T>(out, 1, number), workers);
    });
  });
}

void svd(Inputs in, Outputs out, Workers& workers) {
  visit_field(in[0].dtype(), [&]<class T>(std::type_identity<T>) {
    const Matrices<T> matrices(in[0]);
    const int64_t count = out[0].dim(-1);
    for_each_matrix(in[0], kIterativePasses, workers, [&](int64_t number) {
      decompose_singular(matrices[number], out[0].data<T>() + number * count,
                         vectors_in<T>(out, 1, number), vectors_in<T>(out, 2, number), workers);
    });
  });
}

}  // namespace headrace::kernels
