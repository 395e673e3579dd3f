// What follows from the Schur form of a general matrix: its square root and logarithm.

#include <limits>

#include "kernels/linalg/linalg.h"
#include "kernels/linalg/schur.h"

namespace headrace::kernels {
namespace {

using Matrix = Square<Complex>;

/// Calls use(form, number) for each matrix of a batch of float64 or complex128.
template <class Use>
void for_each_form(const Tensor& batch, Workers& workers, const Use& use) {
  if (batch.size() == 0) return;
  for_each_matrix(batch, 50, workers, [&](int64_t number) {
    use(is_complex(batch.dtype()) ? schur_form(Matrices<Complex>(batch)[number], workers)
                                  : schur_form(Matrices<double>(batch)[number], workers),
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
  for_each_form(in[0], workers, [&](std::optional<SchurForm> form, int64_t number) {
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

void matrix_square_root(Inputs in, Outputs out, Workers& workers) {
  apply_function(in, out, workers, triangle_root);
}

void matrix_logarithm(Inputs in, Outputs out, Workers& workers) {
  apply_function(in, out, workers, triangle_logarithm);
}

}  // namespace headrace::kernels
