// Cholesky and LU factors, and what follows from the latter. Both halve the columns until a few are
// left, so that nearly all of the work is in triangular solves and products.

#include <limits>
#include <numeric>

#include "kernels/linalg/blocks.h"
#include "kernels/linalg/linalg.h"

namespace headrace::kernels {
namespace {

constexpr int64_t kLargestCholeskyLeaf = 32;
constexpr int64_t kWidestLuPanel = 16;

/// y -= factor * x. Each product is rounded before it is subtracted, as in TensorFlow, so that the
/// same small singular matrices, such as [[3, 6], [1, 2]], get a pivot of exactly zero.
template <class T, int kBytes>
HR_INLINE inline void eliminate(Width<kBytes> width, T* y, T factor, const T* x, int64_t count) {
  for_each_pack<T>(width, count, [=]<class P>(P, int64_t i) HR_INLINE {
    (P::load(y + i) - P::load(x + i) * factor).store(y + i);
  });
}

template <class T, int kBytes>
HR_INLINE inline bool factor_cholesky_leaf(Width<kBytes> width, Block<T> a) {
  const int64_t size = a.rows;
  alignas(kAlignment) std::array<std::byte, sizeof(T) * kLargestCholeskyLeaf * kLargestCholeskyLeaf>
      memory;
  const auto work = Block<T>::by_columns(reinterpret_cast<T*>(memory.data()), size, size);
  for (int64_t i = 0; i < size; ++i) {
    for (int64_t j = 0; j <= i; ++j) *work.at(i, j) = *a.at(i, j);
  }
  for (int64_t k = 0; k < size; ++k) {
    // NaN is no failure: it passes into the rest of the factor.
    const RealOf<T> square = std::real(*work.at(k, k));
    if (square <= 0) return false;
    const RealOf<T> root = std::sqrt(square);
    *work.at(k, k) = root;
    T* below = work.at(k + 1, k);
    for_each_pack<T>(width, size - k - 1, [=]<class P>(P, int64_t i) HR_INLINE {
      P{P::load(below + i).lanes / root}.store(below + i);
    });
    for (int64_t j = k + 1; j < size; ++j) {
      eliminate(width, work.at(j, j), conjugate(*work.at(j, k)), work.at(j, k), size - j);
    }
    for (int64_t i = k; i < size; ++i) *a.at(i, k) = *work.at(i, k);
  }
  return true;
}

/// Replaces the lower triangle by its factor. False if the matrix is not positive definite.
template <class T>
bool factor_cholesky(Block<T> a, Workers& workers) {
  if (a.rows <= kLargestCholeskyLeaf) {
    bool is_definite = false;
    with_vectors([&](auto width) HR_INLINE { is_definite = factor_cholesky_leaf(width, a); });
    return is_definite;
  }
  const int64_t half = first_half(a.rows);
  const Block<T> corner = a.part(0, 0, half, half);
  const Block<T> below = a.part(half, 0, a.rows - half, half);
  if (!factor_cholesky(corner, workers)) return false;
  solve_triangle(corner.conjugated(), Cells::Lower, below.transposed(), workers);
  subtract_product(a.from(half, half), below, below.adjoint(), workers, Cells::Lower);
  return factor_cholesky(a.from(half, half), workers);
}

/// The magnitude, without the cost of `hypot` wherever the squares are in range.
template <class T>
HR_INLINE inline RealOf<T> magnitude(T x) {
  if constexpr (kIsComplex<T>) {
    const RealOf<T> square = x.real() * x.real() + x.imag() * x.imag();
    if (std::isnormal(square)) return std::sqrt(square);
  }
  return std::abs(x);
}

/// Eliminates below the diagonal of a panel that is stored by columns. Step k exchanges rows k and
/// pivots[k].
template <class T, int kBytes>
HR_INLINE inline void factor_lu_panel(Width<kBytes> width, Block<T> panel, int64_t* pivots) {
  for (int64_t k = 0; k < panel.columns; ++k) {
    T* column = panel.at(0, k);
    int64_t pivot = k;
    RealOf<T> greatest = magnitude(column[k]);
    for (int64_t i = k + 1; i < panel.rows; ++i) {
      if (const RealOf<T> size = magnitude(column[i]); size > greatest) [[unlikely]] {
        greatest = size;
        pivot = i;
      }
    }
    pivots[k] = pivot;
    for (int64_t j = 0; j < panel.columns; ++j) std::swap(*panel.at(k, j), *panel.at(pivot, j));
    const int64_t below = panel.rows - k - 1;
    if (greatest != 0) Divisor(column[k]).divide_all(width, column + k + 1, below);
    for (int64_t j = k + 1; j < panel.columns; ++j) {
      eliminate(width, panel.at(k + 1, j), *panel.at(k, j), column + k + 1, below);
    }
  }
}

/// The LU factors of a square matrix, with partial pivoting.
template <class T>
class LuFactors {
 public:
  /// The factors are written to `place`, which is stored by rows.
  LuFactors(Block<T> matrix, Block<T> place, Workers& workers)
      : matrix_(matrix),
        factors_(place),
        workers_(&workers),
        order_(matrix.rows),
        panel_(matrix.rows * std::min(matrix.rows, kWidestLuPanel)) {
    std::iota(order_.data(), order_.data() + matrix.rows, 0);
    copy_block(matrix, place);
    factor(0, matrix.rows);
  }

  /// For each row of the factors, the row of the matrix that it came from.
  const int64_t* order() { return order_.data(); }
  bool is_order_odd() const { return is_order_odd_; }

  void require_invertible() const {
    // As in TensorFlow, NaN is refused in the first column, and passes into the results from
    // others.
    for (int64_t i = 0; i < matrix_.rows; ++i) {
      require(*matrix_.at(i, 0) == *matrix_.at(i, 0), "the input is not invertible: it holds NaN");
    }
    RealOf<T> least = magnitude(*factors_.at(0, 0));
    for (int64_t i = 1; i < factors_.rows; ++i)
      least = std::min(least, magnitude(*factors_.at(i, i)));
    require(least > 0, "the input is not invertible");
  }

  void solve(Block<T> right, Block<T> x) {
    for (int64_t i = 0; i < x.rows; ++i)
      std::copy_n(right.at(order()[i], 0), x.columns, x.at(i, 0));
    substitute(x);
  }

  // The order is applied last, to the columns, so that the substitution can skip an identity's
  // zeros.
  void invert(Block<T> x) {
    set_diagonal_matrix(x, T(1));
    substitute(x);
    workers_->parallel_for(x.rows, static_cast<double>(x.columns), [&](int64_t begin, int64_t end) {
      Scratch<T> memory(x.columns);
      T* copy = memory.data();
      const int64_t* places = order();
      for (int64_t i = begin; i < end; ++i) {
        T* row = x.at(i, 0);
        std::copy_n(row, x.columns, copy);
        for (int64_t j = 0; j < x.columns; ++j) row[places[j]] = copy[j];
      }
    });
  }

 private:
  void substitute(Block<T> x) const {
    solve_triangle(factors_, Cells::LowerWithUnitDiagonal, x, *workers_);
    solve_triangle(factors_, Cells::Upper, x, *workers_);
  }

  /// Factors `count` columns from `first` on, from the diagonal down.
  void factor(int64_t first, int64_t count) {
    const Block<T> a = factors_.part(first, first, factors_.rows - first, count);
    if (count <= kWidestLuPanel) return factor_panel(a, first);
    const int64_t half = first_half(count);
    const Block<T> beside = a.part(0, half, half, count - half);
    factor(first, half);
    solve_triangle(a.part(0, 0, half, half), Cells::LowerWithUnitDiagonal, beside, *workers_);
    subtract_product(a.from(half, half), a.part(half, 0, a.rows - half, half), beside, *workers_);
    factor(first + half, count - half);
  }

  void factor_panel(Block<T> a, int64_t first) {
    const auto panel = Block<T>::by_columns(panel_.data(), a.rows, a.columns);
    std::array<int64_t, kWidestLuPanel> pivots;
    copy_block(a, panel);
    with_vectors([&](auto width) HR_INLINE { factor_lu_panel(width, panel, pivots.data()); });
    for (int64_t k = 0; k < a.columns; ++k) {
      if (pivots[k] == k) continue;
      is_order_odd_ = !is_order_odd_;
      std::swap(order_.data()[first + k], order_.data()[first + pivots[k]]);
      if (a.columns == factors_.columns) continue;
      T* row = factors_.at(first + k, 0);
      std::swap_ranges(row, row + factors_.columns, factors_.at(first + pivots[k], 0));
    }
    copy_block(panel, a);
  }

  Block<T> matrix_;
  Block<T> factors_;
  Workers* workers_;
  bool is_order_odd_ = false;
  Scratch<int64_t> order_;
  Scratch<T> panel_;
};

/// Calls use(factors, their cells, number) for each matrix of the batch, or for its adjoint.
template <class T, class Use>
void for_each_lu(const Tensor& batch, bool adjoint, Workers& workers, const Use& use) {
  const Matrices<T> matrices(batch);
  const int64_t size = matrices.rows();
  for_each_matrix(batch, 2, workers, [&](int64_t number) {
    Scratch<T> memory(size * size);
    const auto place = Block<T>::by_rows(memory.data(), size, size);
    LuFactors<T> factors(adjoint ? matrices[number].adjoint() : matrices[number], place, workers);
    use(factors, place, number);
  });
}

template <class T>
T sign_of(T x) {
  if (x == T(0)) return x;
  if constexpr (kIsComplex<T>) {
    return x / magnitude(x);
  } else {
    return std::isnan(x) ? x : std::copysign(T(1), x);
  }
}

}  // namespace

void cholesky(Inputs in, Outputs out, Workers& workers) {
  visit_field(in[0].dtype(), [&]<class T>(std::type_identity<T>) {
    const Matrices<T> matrices(in[0]);
    const Matrices<T> factors(out[0]);
    const int64_t size = matrices.rows();
    for_each_matrix(in[0], 1, workers, [&](int64_t number) {
      const Block<T> factor = factors[number];
      workers.parallel_for(size, static_cast<double>(size) / 2, [&](int64_t begin, int64_t end) {
        std::fill(factor.at(begin, 0), factor.at(end, 0), T(0));
        for (int64_t i = begin; i < end; ++i)
          std::copy_n(matrices[number].at(i, 0), i + 1, factor.at(i, 0));
      });
      if (factor_cholesky(factor, workers)) return;
      const T failed(std::numeric_limits<RealOf<T>>::quiet_NaN());
      for (int64_t i = 0; i < size; ++i) std::fill_n(factor.at(i, 0), i + 1, failed);
    });
  });
}

void lu(Inputs in, Outputs out, Workers& workers) {
  if (in[0].size() == 0) return;
  visit_field(in[0].dtype(), [&]<class T>(std::type_identity<T>) {
    const Matrices<T> matrices(in[0]);
    const Matrices<T> places(out[0]);
    auto* orders = out[1].data<int64_t>();
    for_each_matrix(in[0], 1, workers, [&](int64_t number) {
      LuFactors<T> factors(matrices[number], places[number], workers);
      factors.require_invertible();
      std::copy_n(factors.order(), matrices.rows(), orders + number * matrices.rows());
    });
  });
}

void log_determinant(Inputs in, Outputs out, Workers& workers) {
  visit_field(in[0].dtype(), [&]<class T>(std::type_identity<T>) {
    T* signs = out[0].data<T>();
    auto* logarithms = out[1].data<double>();
    for_each_lu<T>(in[0], false, workers,
                   [&](LuFactors<T>& factors, Block<T> cells, int64_t number) {
                     T sign = factors.is_order_odd() ? -1 : 1;
                     double logarithm = 0;
                     for (int64_t i = 0; i < cells.rows; ++i) {
                       logarithm += std::log(static_cast<double>(magnitude(*cells.at(i, i))));
                       sign *= sign_of(*cells.at(i, i));
                     }
                     signs[number] = sign;
                     logarithms[number] = logarithm;
                   });
  });
}

void solve(Inputs in, Outputs out, Workers& workers, bool adjoint) {
  if (out[0].size() == 0) return;
  visit_field(in[0].dtype(), [&]<class T>(std::type_identity<T>) {
    const bool inverts = in.size() == 1;
    const Matrices<T> rights(in.back());
    const Matrices<T> solutions(out[0]);
    for_each_lu<T>(in[0], adjoint, workers, [&](LuFactors<T>& factors, Block<T>, int64_t number) {
      factors.require_invertible();
      if (inverts) return factors.invert(solutions[number]);
      factors.solve(rights[number], solutions[number]);
    });
  });
}

}  // namespace headrace::kernels
