#include "kernels/linalg/through_eigen.h"

#include <complex>
#include <limits>

#include "kernels/interrupts.h"
#include "kernels/linalg/linalg.h"
#include "kernels/linalg/tuned_eigen.h"

namespace headrace::kernels {
namespace {

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

// The cycles for each cell of a matrix and each position along its shorter side.
constexpr double kCyclesPerTerm = 100;

template <class T>
auto matrix_in(const Tensor& batch, int64_t number) {
  using Stored = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const int64_t rows = batch.dim(-2);
  const int64_t columns = batch.dim(-1);
  return Eigen::Map<Stored>(batch.data<T>() + number * rows * columns, rows, columns);
}

template <class T>
auto vector_in(const Tensor& batch, int64_t number) {
  const int64_t size = batch.dim(-1);
  return Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, 1>>(batch.data<T>() + number * size, size);
}

/// Calls `decompose(matrix, outputs, number)` for each matrix. Eigen cannot poll, so a large one is
/// left to a thread that can be abandoned.
template <class Decompose>
void decompose_each(Inputs in, Outputs out, Workers& workers, Decompose decompose) {
  if (in[0].size() == 0) return;
  const auto side = static_cast<double>(std::min(in[0].dim(-2), in[0].dim(-1)));
  const auto cycles = [side](const Tensor& x) {
    return kCyclesPerTerm * side * static_cast<double>(x.dim(-2) * x.dim(-1));
  };
  const double most =
      std::max(cycles(in[0]), out.size() > 1 ? cycles(out[1]) + cycles(out.back()) : 0);
  const auto run = [decompose, most](Inputs some, Outputs results, Workers& team) {
    const Tensor& batch = some[0];
    const int64_t count = batch.size() / (batch.dim(-2) * batch.dim(-1));
    team.parallel_for(count, most, [&](int64_t begin, int64_t end) {
      for (int64_t number = begin; number < end; ++number) {
        team.poll();
        if (is_complex(batch.dtype())) {
          decompose(Matrix<Complex>(matrix_in<Complex>(batch, number)), results, number);
        } else {
          decompose(Matrix<double>(matrix_in<double>(batch, number)), results, number);
        }
      }
    });
  };
  run_batch_abandonably(run, in, out, in[0].rank() - 2, most, workers);
}

/// Whether the factors are orthonormal and give the matrix back, as far as one probe shows. Eigen
/// 3.4.0's divide and conquer reports success with wrong factors for some repeated singular values.
bool are_sound(const Matrix<double>& matrix, const Eigen::BDCSVD<Matrix<double>>& solver) {
  const Eigen::VectorXd& values = solver.singularValues();
  const double allowed = 50 * std::numeric_limits<double>::epsilon() *
                         static_cast<double>(matrix.rows() + matrix.cols());
  const auto probe = [](Eigen::Index size) {
    Eigen::VectorXd x(size);
    for (Eigen::Index i = 0; i < size; ++i) x[i] = std::sin(static_cast<double>(1 + i * i));
    return Eigen::VectorXd(x.normalized());
  };
  for (const Matrix<double>* vectors : {&solver.matrixU(), &solver.matrixV()}) {
    const Eigen::VectorXd x = probe(vectors->cols());
    if (!((vectors->transpose() * (*vectors * x) - x).norm() <= allowed)) return false;
  }
  const Eigen::VectorXd x = probe(matrix.cols());
  const Eigen::VectorXd scaled =
      values.cwiseProduct(solver.matrixV().leftCols(values.size()).transpose() * x);
  const Eigen::VectorXd error = matrix * x - solver.matrixU().leftCols(values.size()) * scaled;
  return error.cwiseAbs().maxCoeff() <= allowed * values[0];
}

/// One item of a batch, whose last `rank` axes are its own. It shares the batch's elements.
Tensor item_of(const Tensor& batch, int rank, int64_t number) {
  const Shape shape = subshape(batch.shape(), batch.rank() - rank, batch.rank());
  return elements_at(batch, number * element_count(shape), element_count(shape)).reshaped(shape);
}

constexpr const char* kFailure = "the decomposition failed; the input may hold NaN or infinity";

double size_of_parts(Complex x) { return std::abs(x.real()) + std::abs(x.imag()); }

/// The eigenvectors of an upper triangle, by substitution. Equal eigenvalues are taken to differ by
/// a rounding error. Along a Jordan chain each element is then 10^16 times the one below it, so a
/// vector is scaled down whenever it grows large.
Matrix<Complex> vectors_of_triangle(const Matrix<Complex>& triangle) {
  constexpr double kLarge = 1e30;
  const double least_gap = std::max(std::numeric_limits<double>::epsilon() * triangle.norm(),
                                    std::numeric_limits<double>::min());
  Matrix<Complex> vectors = Matrix<Complex>::Zero(triangle.rows(), triangle.rows());
  for (Eigen::Index k = 0; k < triangle.rows(); ++k) {
    end_if_abandoned();
    Complex* x = &vectors(0, k);
    x[k] = 1;
    with_vectors([&](auto width) HR_INLINE {
      for (Eigen::Index i = k; i-- > 0;) {
        add_scaled(width, x, -x[i + 1], &triangle(0, i + 1), i + 1);
        const Complex difference = triangle(i, i) - triangle(k, k);
        const Complex gap = difference == 0.0 ? least_gap : difference;
        if (size_of_parts(x[i]) > kLarge * size_of_parts(gap)) {
          const double factor = size_of_parts(gap) / size_of_parts(x[i]);
          for (Eigen::Index j = 0; j <= k; ++j) x[j] = j == i ? x[j] : x[j] * factor;
          x[i] = x[i] / size_of_parts(x[i]) / (gap / size_of_parts(gap));
        } else {
          x[i] /= gap;
        }
      }
    });
  }
  return vectors;
}

void decompose_general(const Matrix<double>& matrix, Outputs to, int64_t number) {
  // The complex way would do here too, but it orders the values differently.
  const Eigen::EigenSolver<Matrix<double>> solver(matrix, to.size() > 1);
  require(solver.info() == Eigen::Success, kFailure);
  vector_in<Complex>(to[0], number) = solver.eigenvalues();
  if (to.size() > 1) matrix_in<Complex>(to[1], number) = solver.eigenvectors();
}

void decompose_general(const Matrix<Complex>& matrix, Outputs to, int64_t number) {
  const Eigen::ComplexSchur<Matrix<Complex>> schur(matrix, to.size() > 1);
  require(schur.info() == Eigen::Success, kFailure);
  auto values = vector_in<Complex>(to[0], number);
  values = schur.matrixT().diagonal();
  Matrix<Complex> vectors(0, values.size());
  if (to.size() > 1) {
    vectors = schur.matrixU() * vectors_of_triangle(schur.matrixT());
    for (Eigen::Index k = 0; k < values.size(); ++k) vectors.col(k) *= 1 / vectors.col(k).norm();
  }
  // TensorFlow sorts the values by size, by selection, which decides the order of equal ones.
  Eigen::VectorXd sizes = values.cwiseAbs();
  for (Eigen::Index k = 0; k < values.size(); ++k) {
    const Eigen::Index least = std::min_element(sizes.begin() + k, sizes.end()) - sizes.begin();
    std::swap(sizes[k], sizes[least]);
    std::swap(values[k], values[least]);
    if (least != k) vectors.col(k).swap(vectors.col(least));
  }
  if (to.size() > 1) matrix_in<Complex>(to[1], number) = vectors;
}

}  // namespace

int64_t longest_side_with_known_signs(DType dtype) {
  // Up to 15, TensorFlow uses Jacobi's method, which is the only one compiled for complex numbers.
  return dtype == DType::F64 ? INT64_MAX : dtype == DType::C128 ? 15 : dtype == DType::F32 ? 48 : 0;
}

void svd_through_eigen(Inputs in, Outputs out, Workers& workers) {
  for (const Tensor& vectors : out.subspan(1)) {
    // The square factor of an empty matrix is the identity.
    const int64_t cells = vectors.dim(-2) * vectors.dim(-1);
    for (int64_t number = 0; in[0].size() == 0 && number * cells < vectors.size(); ++number) {
      if (is_complex(vectors.dtype())) {
        matrix_in<Complex>(vectors, number).setIdentity();
      } else {
        matrix_in<double>(vectors, number).setIdentity();
      }
    }
  }
  decompose_each(
      in, out, workers, []<class T>(const Matrix<T>& matrix, Outputs to, int64_t number) {
        const bool is_thin = to[1].dim(-1) == to[2].dim(-1);
        using Solver = std::conditional_t<std::is_same_v<T, double>, Eigen::BDCSVD<Matrix<double>>,
                                          Eigen::JacobiSVD<Matrix<Complex>>>;
        const Solver solver(matrix, is_thin ? Eigen::ComputeThinU | Eigen::ComputeThinV
                                            : Eigen::ComputeFullU | Eigen::ComputeFullV);
        if (solver.info() != Eigen::Success) {
          constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
          vector_in<double>(to[0], number).setConstant(kNan);
          for (const Tensor& vectors : to.subspan(1))
            matrix_in<T>(vectors, number).setConstant(kNan);
          return;
        }
        if constexpr (std::is_same_v<T, double>) {
          if (!are_sound(matrix, solver)) {
            const Tensor copy = Tensor::empty(DType::F64, {matrix.rows(), matrix.cols()});
            matrix_in<double>(copy, 0) = matrix;
            Tensors factors = {item_of(to[0], 1, number), item_of(to[1], 2, number),
                               item_of(to[2], 2, number)};
            Workers alone;
            return svd({&copy, 1}, factors, alone);
          }
        }
        vector_in<double>(to[0], number) = solver.singularValues();
        matrix_in<T>(to[1], number) = solver.matrixU();
        matrix_in<T>(to[2], number) = solver.matrixV();
      });
}

void general_eigen(Inputs in, Outputs out, Workers& workers) {
  decompose_each(
      in, out, workers, []<class T>(const Matrix<T>& matrix, Outputs to, int64_t number) {
        // Eigen's squares overflow or vanish far from 1. A power of two rounds nothing.
        const double greatest =
            std::max(matrix.real().cwiseAbs().maxCoeff(), matrix.imag().cwiseAbs().maxCoeff());
        const double scale = std::isnormal(greatest) ? std::ldexp(1.0, std::ilogb(greatest)) : 1;
        decompose_general(Matrix<T>(matrix * (1 / scale)), to, number);
        vector_in<Complex>(to[0], number) *= scale;
      });
}

}  // namespace headrace::kernels
