#include "kernels/matrices.h"
// Eigen's modules come after its settings.
#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <cmath>
#include <limits>

#include "kernels/linalg.h"

namespace headrace::kernels {
namespace {

template <class T>
Eigen::PartialPivLU<Matrix<T>> invertible_lu(const Matrix<T>& matrix) {
  Eigen::PartialPivLU<Matrix<T>> factors(matrix);
  for (Eigen::Index i = 0; i < matrix.rows(); ++i) {
    require(factors.matrixLU()(i, i) != T(0), "the input is not invertible");
  }
  return factors;
}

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
      sign *= pivot / std::abs(pivot);
    }
    if (!std::isfinite(logarithm)) {
      sign = 0;
      logarithm = (logarithm > 0 ? 1 : -1) * std::numeric_limits<double>::infinity();
    }
    out[0].data<T>()[number] = sign;
    out[1].data<T>()[number] = logarithm;
  });
}

void solve(Inputs in, Outputs out, Workers& workers) {
  if (out[0].size() == 0) return;
  for_each_matrix(in[0], workers, [&]<class T>(const Matrix<T>& matrix, int64_t number) {
    const Matrix<T> right = matrix_in<T>(in[1], number);
    const Matrix<T> solution = invertible_lu(matrix).solve(right);
    matrix_in<T>(out[0], number) = solution;
  });
}

}  // namespace headrace::kernels
