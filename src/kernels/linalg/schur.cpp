// What follows from the Schur form of a general matrix: its eigenvalues, square root and logarithm.
// Eigen finds that form. Each of its decompositions costs seconds to compile, so all work in
// float64.

#include "kernels/interrupts.h"

#define EIGEN_DONT_PARALLELIZE
#define EIGEN_MAPBASE_PLUGIN "kernels/linalg/eigen_block_plugin.h"
#include <Eigen/Eigenvalues>

#include "kernels/linalg/blocks.h"
#include "kernels/linalg/linalg.h"

namespace headrace::kernels {
namespace {

using Complex = std::complex<double>;
template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

template <class T>
Block<T> block_of(const Matrix<T>& matrix) {
  return Block<T>::by_columns(const_cast<T*>(matrix.data()), matrix.rows(), matrix.cols());
}

/// Calls body(matrix, number) with a copy of each matrix of a batch that is not empty.
template <class Body>
void for_each_copy(const Tensor& batch, Workers& workers, const Body& body) {
  if (batch.size() == 0) return;
  const auto run = [&]<class T>(const Matrices<T>& matrices) {
    for_each_matrix(batch, 100, workers, [&](int64_t number) {
      Matrix<T> matrix(matrices.rows(), matrices.columns());
      copy_block(matrices[number], block_of(matrix));
      body(matrix, number);
    });
  };
  if (is_complex(batch.dtype())) return run(Matrices<Complex>(batch));
  run(Matrices<double>(batch));
}

/// matrix = unitary * triangle * adjoint(unitary).
struct SchurForm {
  Matrix<Complex> unitary;
  Matrix<Complex> triangle;
};

SchurForm schur_form(const Matrix<Complex>& matrix) {
  const Eigen::ComplexSchur<Matrix<Complex>> schur(matrix);
  return {schur.matrixU(), schur.matrixT()};
}

// The real form is much cheaper. It has a 2x2 block for each pair of complex eigenvalues, which a
// rotation onto one of the block's eigenvectors makes triangular.
SchurForm schur_form(const Matrix<double>& matrix) {
  const Eigen::RealSchur<Matrix<double>> schur(matrix);
  if (schur.info() != Eigen::Success) return schur_form(Matrix<Complex>(matrix.cast<Complex>()));
  SchurForm form{schur.matrixU().cast<Complex>(), schur.matrixT().cast<Complex>()};
  Matrix<Complex>& t = form.triangle;
  for (Eigen::Index k = 0; k + 1 < t.rows(); ++k) {
    if (t(k + 1, k) == 0.0) continue;
    const double scale = std::abs(t(k + 1, k)) + std::abs(t(k, k + 1));
    const Complex half_gap = (t(k, k) - t(k + 1, k + 1)) / (2 * scale);
    const Complex below = t(k + 1, k) / scale;
    const Complex above = half_gap + std::sqrt(half_gap * half_gap + below * (t(k, k + 1) / scale));
    const double length = std::hypot(std::abs(above), std::abs(below));
    const auto turn = [](Complex& x, Complex& y, Complex c, Complex s) {
      const Complex first = times(c, x) + times(s, y);
      y = times(conjugate(c), y) - times(conjugate(s), x);
      x = first;
    };
    const Complex c = above / length;
    const Complex s = below / length;
    for (Eigen::Index j = k; j < t.rows(); ++j)
      turn(t(k, j), t(k + 1, j), conjugate(c), conjugate(s));
    for (Eigen::Index i = 0; i <= k + 1; ++i) turn(t(i, k), t(i, k + 1), c, s);
    for (Eigen::Index i = 0; i < t.rows(); ++i)
      turn(form.unitary(i, k), form.unitary(i, k + 1), c, s);
    t(k + 1, k) = 0;
  }
  return form;
}

Matrix<Complex> product(Block<Complex> a, Block<Complex> b, Workers& workers) {
  Matrix<Complex> result = Matrix<Complex>::Zero(a.rows, b.columns);
  subtract_product(block_of(result), a, b, workers);
  return -result;
}

Matrix<Complex> triangle_root(const Matrix<Complex>& triangle, Workers& workers) {
  Matrix<Complex> result = triangle.triangularView<Eigen::Upper>();
  const Block<Complex> root = block_of(result);
  Pacer pacer(workers);
  for (int64_t j = 0; j < root.columns; ++j) {
    pacer.advance(j * j);
    Complex* column = root.at(0, j);
    column[j] = std::sqrt(column[j]);
    with_vectors([&](auto width) HR_INLINE {
      for (int64_t i = j; i-- > 0;) {
        column[i] /= *root.at(i, i) + column[j];
        add_scaled(width, column, -column[i], root.at(0, i), i);
      }
    });
  }
  return result;
}

// Square roots bring the matrix near the identity, where log A = 2 atanh((A - I) / (A + I)) is a
// short series.
Matrix<Complex> triangle_logarithm(const Matrix<Complex>& triangle, Workers& workers) {
  const Matrix<Complex> identity = Matrix<Complex>::Identity(triangle.rows(), triangle.cols());
  Matrix<Complex> near = triangle;
  double scale = 2;
  for (int roots = 0; roots < 64 && (near - identity).norm() > 0.25; ++roots) {
    near = triangle_root(near, workers);
    scale *= 2;
  }
  Matrix<Complex> power = near - identity;
  near += identity;
  solve_triangle(block_of(near), Cells::Upper, block_of(power), workers);
  const Matrix<Complex> square = product(block_of(power), block_of(power), workers);
  Matrix<Complex> sum = power;
  for (int k = 3; k < 22; k += 2) {
    power = product(block_of(power), block_of(square), workers);
    sum += power * (1.0 / k);
  }
  return sum * scale;
}

// Applies a function of upper triangles through the Schur form.
void apply_function(Inputs in, Outputs out, Workers& workers,
                    Matrix<Complex> (*function)(const Matrix<Complex>&, Workers&)) {
  for_each_copy(in[0], workers, [&](const auto& matrix, int64_t number) {
    const SchurForm form = schur_form(matrix);
    const Block<Complex> unitary = block_of(form.unitary);
    const Matrix<Complex> half =
        product(unitary, block_of(function(form.triangle, workers)), workers);
    copy_block(block_of(product(block_of(half), unitary.adjoint(), workers)),
               Matrices<Complex>(out[0])[number]);
  });
}

}  // namespace

void general_eigen(Inputs in, Outputs out, Workers& workers) {
  for_each_copy(in[0], workers, [&]<class T>(const Matrix<T>& matrix, int64_t number) {
    // The complex solver would do for both, but it orders the values differently.
    using Solver = std::conditional_t<std::is_same_v<T, double>, Eigen::EigenSolver<Matrix<double>>,
                                      Eigen::ComplexEigenSolver<Matrix<Complex>>>;
    const Solver solver(matrix, out.size() > 1);
    require(solver.info() == Eigen::Success,
            "the decomposition failed; the input may hold NaN or infinity");
    std::copy_n(solver.eigenvalues().data(), matrix.rows(),
                out[0].data<Complex>() + number * matrix.rows());
    if (out.size() > 1)
      copy_block(block_of(solver.eigenvectors()), Matrices<Complex>(out[1])[number]);
  });
}

void matrix_square_root(Inputs in, Outputs out, Workers& workers) {
  apply_function(in, out, workers, triangle_root);
}

void matrix_logarithm(Inputs in, Outputs out, Workers& workers) {
  apply_function(in, out, workers, triangle_logarithm);
}

}  // namespace headrace::kernels
