#include "kernels/linalg/matrices.h"
// Eigen's modules come after its settings.
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <limits>

#include "kernels/linalg/linalg.h"

namespace headrace::kernels {
namespace {

using Complex = std::complex<double>;

void require_converged(Eigen::ComputationInfo info) {
  require(info == Eigen::Success, "the decomposition failed; the input may hold NaN or infinity");
}

// Solves `triangle` * x = `right` in place, for an upper triangle.
void back_substitute(const Matrix<Complex>& triangle, Matrix<Complex>& right) {
  for (Eigen::Index column = 0; column < right.cols(); ++column) {
    end_if_abandoned();
    for (Eigen::Index i = right.rows(); i-- > 0;) {
      const Complex solved = right(i, column) /= triangle(i, i);
      for (Eigen::Index k = 0; k < i; ++k) right(k, column) -= triangle(k, i) * solved;
    }
  }
}

Matrix<Complex> triangle_root(const Matrix<Complex>& triangle) {
  Matrix<Complex> root = Matrix<Complex>::Zero(triangle.rows(), triangle.cols());
  for (Eigen::Index j = 0; j < root.cols(); ++j) {
    end_if_abandoned();
    root(j, j) = std::sqrt(triangle(j, j));
    for (Eigen::Index i = j; i-- > 0;) {
      Complex rest = triangle(i, j);
      for (Eigen::Index k = i + 1; k < j; ++k) rest -= root(i, k) * root(k, j);
      root(i, j) = rest / (root(i, i) + root(j, j));
    }
  }
  return root;
}

Matrix<Complex> product(const Matrix<Complex>& a, const Matrix<Complex>& b) { return a * b; }

// Square roots bring the matrix near the identity, where log A = 2 atanh((A - I) / (A + I)) is a
// short series.
Matrix<Complex> triangle_logarithm(const Matrix<Complex>& triangle) {
  const Matrix<Complex> identity = Matrix<Complex>::Identity(triangle.rows(), triangle.cols());
  Matrix<Complex> near = triangle;
  double scale = 2;
  for (int roots = 0; roots < 64 && (near - identity).norm() > 0.25; ++roots) {
    near = triangle_root(near);
    scale *= 2;
  }
  Matrix<Complex> power = near - identity;
  back_substitute(near + identity, power);
  const Matrix<Complex> square = product(power, power);
  Matrix<Complex> sum = power;
  for (int k = 3; k < 22; k += 2) {
    power = product(power, square);
    sum += power / k;
  }
  return sum * scale;
}

// Applies a function of upper triangles through the Schur form.
void apply_function(Inputs in, Outputs out, Workers& workers,
                    Matrix<Complex> (*function)(const Matrix<Complex>&)) {
  for_each_matrix_of<Complex>(in[0], workers, [&](const Matrix<Complex>& matrix, int64_t number) {
    const Eigen::ComplexSchur<Matrix<Complex>> schur(matrix);
    matrix_in<Complex>(out[0], number) =
        product(product(schur.matrixU(), function(schur.matrixT())), schur.matrixU().adjoint());
  });
}

}  // namespace

void qr(Inputs in, Outputs out, Workers& workers) {
  for_each_matrix(in[0], workers, [&]<class T>(const Matrix<T>& matrix, int64_t number) {
    const Eigen::HouseholderQR<Matrix<T>> factors(matrix);
    Matrix<T> q = Matrix<T>::Identity(matrix.rows(), out[0].dim(-1));
    factors.householderQ().applyThisOnTheLeft(q);
    matrix_in<T>(out[0], number) = q;
    auto r = matrix_in<T>(out[1], number);
    for (Eigen::Index i = 0; i < r.rows(); ++i) {
      for (Eigen::Index j = 0; j < r.cols(); ++j) r(i, j) = j < i ? T(0) : factors.matrixQR()(i, j);
    }
  });
}

void svd(Inputs in, Outputs out, Workers& workers) {
  unsigned options = 0;
  if (out.size() > 1) {
    const bool thin = out[1].dim(-1) == out[2].dim(-1);
    options = thin ? Eigen::ComputeThinU | Eigen::ComputeThinV
                   : Eigen::ComputeFullU | Eigen::ComputeFullV;
  }
  for_each_matrix(in[0], workers, [&]<class T>(const Matrix<T>& matrix, int64_t number) {
    // Divide and conquer is faster on large matrices, and too slow to compile for both types.
    using Solver = std::conditional_t<std::is_same_v<T, double>, Eigen::BDCSVD<Matrix<double>>,
                                      Eigen::JacobiSVD<Matrix<Complex>>>;
    const Solver solver(matrix, options);
    if (solver.info() != Eigen::Success) {
      constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
      vector_in<double>(out[0], number).setConstant(kNan);
      for (const Tensor& vectors : out.subspan(1)) matrix_in<T>(vectors, number).setConstant(kNan);
      return;
    }
    vector_in<double>(out[0], number) = solver.singularValues();
    if (out.size() == 1) return;
    matrix_in<T>(out[1], number) = solver.matrixU();
    matrix_in<T>(out[2], number) = solver.matrixV();
  });
}

void hermitian_eigen(Inputs in, Outputs out, Workers& workers) {
  const int options = out.size() > 1 ? Eigen::ComputeEigenvectors : Eigen::EigenvaluesOnly;
  for_each_matrix(in[0], workers, [&]<class T>(const Matrix<T>& matrix, int64_t number) {
    const Eigen::SelfAdjointEigenSolver<Matrix<T>> solver(matrix, options);
    require_converged(solver.info());
    vector_in<double>(out[0], number) = solver.eigenvalues();
    if (out.size() > 1) matrix_in<T>(out[1], number) = solver.eigenvectors();
  });
}

void general_eigen(Inputs in, Outputs out, Workers& workers) {
  for_each_matrix(in[0], workers, [&]<class T>(const Matrix<T>& matrix, int64_t number) {
    // The complex solver would do for both, but it orders the values differently.
    using Solver = std::conditional_t<std::is_same_v<T, double>, Eigen::EigenSolver<Matrix<double>>,
                                      Eigen::ComplexEigenSolver<Matrix<Complex>>>;
    const Solver solver(matrix, out.size() > 1);
    require_converged(solver.info());
    vector_in<Complex>(out[0], number) = solver.eigenvalues();
    if (out.size() > 1) matrix_in<Complex>(out[1], number) = solver.eigenvectors();
  });
}

void matrix_square_root(Inputs in, Outputs out, Workers& workers) {
  apply_function(in, out, workers, triangle_root);
}

void matrix_logarithm(Inputs in, Outputs out, Workers& workers) {
  apply_function(in, out, workers, triangle_logarithm);
}

}  // namespace headrace::kernels
