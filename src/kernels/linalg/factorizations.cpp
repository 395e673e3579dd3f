#include "kernels/linalg/matrices.h"
// Eigen's modules come after its settings.
#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/linalg/linalg.h"

namespace headrace::kernels {
namespace {

template <class T>
Eigen::PartialPivLU<Matrix<T>> invertible_lu(const Matrix<T>& matrix) {
  Eigen::PartialPivLU<Matrix<T>> factors(matrix);
  // As in TensorFlow, NaN is refused in the first column, and passes into the results from others.
  require(!matrix.col(0).hasNaN(), "the input is not invertible: it holds NaN");
  double least = std::abs(factors.matrixLU()(0, 0));
  for (Eigen::Index i = 1; i < matrix.rows(); ++i) {
    least = std::min(least, std::abs(factors.matrixLU()(i, i)));
  }
  require(least > 0, "the input is not invertible");
  return factors;
}

double sign_of(double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1.0, x); }
std::complex<double> sign_of(std::complex<double> z) { return z == 0.0 ? z : z / std::abs(z); }

}  // namespace

void cholesky(Inputs in, Outputs out, Workers& workers) {
  for_each_matrix(in[0], workers, [&]<class T>(const Matrix<T>& matrix, int64_t number) {
    const Eigen::LLT<Matrix<T>> factors(matrix);
    const T failed(std::numeric_limits<double>::quiet_NaN());
    auto lower = matrix_in<T>(out[0], number);
    for (Eigen::Index i = 0; i < lower.rows(); ++i) {
      for (Eigen::Index j = 0; j < lower.cols(); ++j) {
        lower(i, j) = j > i                              ? T(0)
                      : factors.info() == Eigen::Success ? factors.matrixLLT()(i, j)
                                                         : failed;
      }
    }
  });
}

void lu(Inputs in, Outputs out, Workers& workers) {
  for_each_matrix(in[0], workers, [&]<class T>(const Matrix<T>& matrix, int64_t number) {
    const auto factors = invertible_lu(matrix);
    matrix_in<T>(out[0], number) = factors.matrixLU();
    int64_t* order = out[1].data<int64_t>() + number * matrix.rows();
    for (int64_t i = 0; i < matrix.rows(); ++i) order[factors.permutationP().indices()[i]] = i;
  });
}

void log_determinant(Inputs in, Outputs out, Workers& workers) {
  for_each_matrix(in[0], workers, [&]<class T>(const Matrix<T>& matrix, int64_t number) {
    const Eigen::PartialPivLU<Matrix<T>> factors(matrix);
    T sign(static_cast<double>(factors.permutationP().determinant()));
    double logarithm = 0;
    for (Eigen::Index i = 0; i < matrix.rows(); ++i) {
      const T pivot = factors.matrixLU()(i, i);
      logarithm += std::log(std::abs(pivot));
      sign *= sign_of(pivot);
    }
    out[0].data<T>()[number] = sign;
    out[1].data<T>()[number] = logarithm;
  });
}

void solve(Inputs in, Outputs out, Workers& workers) {
  if (out[0].size() == 0) return;
  for_each_matrix(in[0], workers, [&]<class T>(const Matrix<T>& matrix, int64_t number) {
    const auto factors = invertible_lu(matrix);
    // Eigen's solve cannot be interrupted, so it gets a panel of the columns at a time.
    constexpr int64_t kPanel = 512;
    for (int64_t first = 0; first < in[1].dim(-1); first += kPanel) {
      workers.poll();
      const int64_t width = std::min(kPanel, in[1].dim(-1) - first);
      const Matrix<T> right = matrix_in<T>(in[1], number).middleCols(first, width);
      const Matrix<T> solution = factors.solve(right);
      matrix_in<T>(out[0], number).middleCols(first, width) = solution;
    }
  });
}

}  // namespace headrace::kernels
