// What follows from the Schur form of a general matrix: its eigenvectors, square root and
// logarithm.

#include <limits>

#include "kernels/linalg/linalg.h"
#include "kernels/linalg/schur.h"

namespace headrace::kernels {
namespace {

using Matrix = Square<Complex>;

/// Calls use(form, number) for each matrix of a batch of float64 or complex128.
template <class Use>
void for_each_form(const Tensor& batch, bool with_unitary, Workers& workers, const Use& use) {
  if (batch.size() == 0) return;
  for_each_matrix(batch, 50, workers, [&](int64_t number) {
    use(is_complex(batch.dtype())
            ? schur_form(Matrices<Complex>(batch)[number], with_unitary, workers)
            : schur_form(Matrices<double>(batch)[number], with_unitary, workers),
        number);
  });
}

Matrix product(Block<Complex> a, Block<Complex> b, Workers& workers) {
  Matrix result(a.rows);
  subtract_product(result.block(), a, b, workers);
  for (Complex& x : result.cells) x = 0.0 - x;
  return result;
}

/// Back substitution on the first `count` elements of `x`, where `solve(i)` finishes x[i].
template <class Solve>
void substitute_back(Block<Complex> triangle, Complex* x, int64_t count, const Solve& solve) {
  with_vectors([&](auto width) HR_INLINE {
    for (int64_t i = count; i-- > 0;) {
      solve(i);
      add_scaled(width, x, -x[i], triangle.at(0, i), i);
    }
  });
}

Matrix triangle_eigenvectors(Block<Complex> triangle, Workers& workers) {
  double greatest = std::numeric_limits<double>::min();
  for (const Complex x : std::span(triangle.data, triangle.rows * triangle.rows)) {
    greatest = std::max({greatest, std::abs(x.real()), std::abs(x.imag())});
  }
  for (Complex& x : std::span(triangle.data, triangle.rows * triangle.rows)) x /= greatest;
  Matrix vectors(triangle.rows);
  Pacer pacer(workers);
  for (int64_t k = 0; k < triangle.rows; ++k) {
    pacer.advance(k * k);
    Complex* x = vectors.block().at(0, k);
    for (int64_t i = 0; i < k; ++i) x[i] = -*triangle.at(i, k);
    x[k] = 1;
    substitute_back(triangle, x, k, [&](int64_t i) {
      // Equal eigenvalues are taken to differ by a rounding, so the elements can grow very quickly.
      constexpr double kHuge = 1e100;
      const Complex gap = *triangle.at(i, i) - *triangle.at(k, k);
      const bool is_zero = std::abs(gap.real()) + std::abs(gap.imag()) < 1 / kHuge;
      x[i] /= is_zero ? std::numeric_limits<double>::epsilon() : gap;
      const double size = std::abs(x[i].real()) + std::abs(x[i].imag());
      for (int64_t j = 0; size > kHuge && j <= k; ++j) x[j] /= size;
    });
  }
  return vectors;
}

/// Gives each column a length of 1. Those of a real matrix are made real, or exact conjugates, as
/// their eigenvalues are.
void tidy_eigenvectors(Block<Complex> vectors, const Complex* values, bool is_real) {
  for (int64_t k = 0; k < vectors.columns; ++k) {
    const std::span<Complex> column(vectors.at(0, k), vectors.rows);
    if (is_real && k > 0 && values[k].imag() < 0) {
      std::transform(vectors.at(0, k - 1), vectors.at(0, k), column.begin(), conjugate<Complex>);
      continue;
    }
    double square = 0;
    for (Complex& x : column) {
      if (is_real && values[k].imag() == 0) x = x.real();
      square += times(x, conjugate(x)).real();
    }
    const double inverse_length = 1 / std::sqrt(square);
    for (Complex& x : column) x *= inverse_length;
  }
}

Matrix triangle_root(Matrix triangle, Workers& workers) {
  const Block<Complex> root = triangle.block();
  Pacer pacer(workers);
  for (int64_t j = 0; j < root.columns; ++j) {
    pacer.advance(j * j);
    Complex* column = root.at(0, j);
    column[j] = std::sqrt(column[j]);
    substitute_back(root, column, j, [&](int64_t i) { column[i] /= *root.at(i, i) + column[j]; });
  }
  return triangle;
}

Matrix plus_diagonal(Matrix matrix, double amount) {
  for (int64_t i = 0; i < matrix.size; ++i) *matrix.block().at(i, i) += amount;
  return matrix;
}

double length_of(const Matrix& matrix) {
  double square = 0;
  for (const Complex x : matrix.cells) square += times(x, conjugate(x)).real();
  return std::sqrt(square);
}

// Square roots bring the matrix near the identity, where log A = 2 atanh((A - I) / (A + I)) is a
// short series.
Matrix triangle_logarithm(Matrix near, Workers& workers) {
  double scale = 2;
  for (int roots = 0; roots < 64 && length_of(plus_diagonal(near, -1)) > 0.25; ++roots) {
    near = triangle_root(std::move(near), workers);
    scale *= 2;
  }
  Matrix power = plus_diagonal(near, -1);
  solve_triangle(plus_diagonal(near, 1).block(), Cells::Upper, power.block(), workers);
  Matrix square = product(power.block(), power.block(), workers);
  Matrix sum(near.size);
  for (int k = 1; k < 22; k += 2) {
    if (k > 1) power = product(power.block(), square.block(), workers);
    for (size_t i = 0; i < sum.cells.size(); ++i) sum.cells[i] += power.cells[i] * (scale / k);
  }
  return sum;
}

// Applies a function of upper triangles through the Schur form.
void apply_function(Inputs in, Outputs out, Workers& workers,
                    Matrix (*function)(Matrix, Workers&)) {
  for_each_form(in[0], true, workers, [&](std::optional<SchurForm> form, int64_t number) {
    const Block<Complex> result = Matrices<Complex>(out[0])[number];
    if (!form) {
      constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
      std::fill_n(result.data, result.rows * result.columns, Complex(kNan, kNan));
      return;
    }
    const Block<Complex> unitary = form->unitary.block();
    Matrix half = product(unitary, function(std::move(form->triangle), workers).block(), workers);
    copy_block(product(half.block(), unitary.adjoint(), workers).block(), result);
  });
}

}  // namespace

void general_eigen(Inputs in, Outputs out, Workers& workers) {
  const bool is_real = !is_complex(in[0].dtype());
  const int64_t size = in[0].dim(-1);
  for_each_form(in[0], out.size() > 1, workers, [&](std::optional<SchurForm> form, int64_t number) {
    require(form.has_value(), "the decomposition failed; the input may hold NaN or infinity");
    std::vector<Complex> values(size);
    for (int64_t i = 0; i < size; ++i) values[i] = *form->triangle.block().at(i, i);
    // TensorFlow orders the eigenvalues of a complex matrix by magnitude.
    std::vector<std::pair<double, int64_t>> order(size);
    for (int64_t i = 0; i < size; ++i) order[i] = {is_real ? 0 : std::abs(values[i]), i};
    std::ranges::sort(order);
    for (int64_t i = 0; i < size; ++i)
      out[0].data<Complex>()[number * size + i] = values[order[i].second];
    if (out.size() == 1) return;
    Matrix vectors =
        product(form->unitary.block(),
                triangle_eigenvectors(form->triangle.block(), workers).block(), workers);
    tidy_eigenvectors(vectors.block(), values.data(), is_real);
    const Block<Complex> result = Matrices<Complex>(out[1])[number];
    for (int64_t i = 0; i < size; ++i) {
      for (int64_t j = 0; j < size; ++j) *result.at(i, j) = *vectors.block().at(i, order[j].second);
    }
  });
}

void matrix_square_root(Inputs in, Outputs out, Workers& workers) {
  apply_function(in, out, workers, triangle_root);
}

void matrix_logarithm(Inputs in, Outputs out, Workers& workers) {
  apply_function(in, out, workers, triangle_logarithm);
}

}  // namespace headrace::kernels
