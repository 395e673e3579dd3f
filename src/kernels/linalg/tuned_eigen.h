#pragma once

// Eigen's decompositions, with quicker forms of the steps in which they spend most of their time.
// The results differ only by rounding. Include Eigen through this file alone.

#include "kernels/interrupts.h"
#include "kernels/linalg/schur.h"

#define EIGEN_DONT_PARALLELIZE
#define EIGEN_MAPBASE_PLUGIN "kernels/linalg/eigen_block_plugin.h"
#include <Eigen/Core>

// Eigen is compiled for the oldest CPU, so its products of real matrices are left to ours.
template <int kLeftOrder, int kRightOrder>
struct Eigen::internal::general_matrix_matrix_product<
    Eigen::Index, double, kLeftOrder, false, double, kRightOrder, false, Eigen::ColMajor, 1> {
  using Traits = gebp_traits<double, double>;
  using Cells = headrace::kernels::Block<double>;

  static Cells cells_of(const double* data, Index rows, Index columns, Index stride, int order) {
    auto* first = const_cast<double*>(data);  // NOLINT(*-const-cast): operands are only read.
    return order == ColMajor ? Cells{first, rows, columns, 1, stride}
                             : Cells{first, rows, columns, stride, 1};
  }

  /// result += factor * left * right.
  template <class Blocking>
  static void run(Index rows, Index columns, Index depth, const double* left, Index left_stride,
                  const double* right, Index right_stride, double* result, Index /*increment*/,
                  Index result_stride, double factor, Blocking& /*blocking*/,
                  const void* /*threads*/ = nullptr) {
    headrace::kernels::end_if_abandoned();
    const MatrixXd scaled =
        -factor * Map<const Matrix<double, Dynamic, Dynamic, kLeftOrder>, 0, OuterStride<>>(
                      left, rows, depth, OuterStride<>(left_stride));
    headrace::Workers alone;
    subtract_product(cells_of(result, rows, columns, result_stride, ColMajor),
                     cells_of(scaled.data(), rows, depth, rows, ColMajor),
                     cells_of(right, depth, columns, right_stride, kRightOrder), alone);
  }
};

#include <Eigen/Jacobi>

// Applies a rotation with plain products, which do not look for infinities to recover.
template <>
struct Eigen::internal::apply_rotation_in_the_plane_selector<
    std::complex<double>, std::complex<double>, Eigen::Dynamic, 0, false> {
  using Complex = std::complex<double>;

  static void run(Complex* x, Index x_step, Complex* y, Index y_step, Index count, Complex c,
                  Complex s) {
    using Pack = headrace::kernels::Pack<Complex, 1>;
    for (Index i = 0; i < count; ++i) {
      const Pack first = Pack::load(x + i * x_step);
      const Pack second = Pack::load(y + i * y_step);
      (first * c + second * std::conj(s)).store(x + i * x_step);
      (second * std::conj(c) - first * s).store(y + i * y_step);
    }
  }
};

// The rotation that turns (p, q) into (r, 0), without Eigen's divisions by complex numbers. Its
// cosine is real, and has the sign of p's real part.
template <>
inline void Eigen::JacobiRotation<std::complex<double>>::makeGivens(
    const std::complex<double>& p, const std::complex<double>& q, std::complex<double>* r,
    internal::true_type /*is_complex*/) {
  using headrace::kernels::Complex;
  const auto length_of = [](Complex x) {
    const double square = x.real() * x.real() + x.imag() * x.imag();
    return square > 0x1p-900 && square < 0x1p900 ? std::sqrt(square) : std::abs(x);
  };
  const double of_p = length_of(p);
  const double length = (p.real() < 0 ? -1 : 1) * length_of({of_p, length_of(q)});
  const Complex phase = of_p > 0 ? p / of_p : 1;
  m_c = length != 0 ? of_p / length : 1;
  m_s = length != 0 ? -headrace::kernels::times(q / length, std::conj(phase)) : 0;
  if (r != nullptr) *r = phase * length;
}

#include <Eigen/Eigenvalues>
#include <Eigen/SVD>

// Eigen still chooses the shifts, which decide the order of the eigenvalues. The step itself is
// most of the work, and ours does the same arithmetic with the CPU's widest vectors.
template <>
inline void Eigen::RealSchur<Eigen::MatrixXd>::performFrancisQRStep(
    Index il, Index im, Index iu, bool computeU, const Vector3s& firstHouseholderVector,
    Scalar* /*workspace*/) {
  using Cells = headrace::kernels::Block<double>;
  headrace::kernels::end_if_abandoned();
  // A step that starts below the top of its block reflects the small cell on its left too.
  if (im > il) m_matT(im, im - 1) *= -1;
  const Index size = m_matT.rows();
  headrace::kernels::chase_bulge(Cells::by_columns(m_matT.data(), size, size),
                                 Cells::by_columns(m_matU.data(), computeU ? size : 0, size), im,
                                 iu, firstHouseholderVector.data());
}
