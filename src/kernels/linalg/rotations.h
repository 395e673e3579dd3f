#pragma once

// The eigenvalues of a tridiagonal matrix and the singular values of a bidiagonal one, by shifted
// QR steps. The steps run in float64 on the two diagonals alone. Their plane rotations are
// recorded, and reach the vectors many at a time, a few rows to each task.

#include <span>

#include "kernels/linalg/blocks.h"

namespace headrace::kernels {

/// Columns of vectors, and the rotations that are yet to be applied to them.
class RotatedColumns {
 public:
  /// The block is stored by columns. It has no rows if no vectors are wanted.
  template <class T>
  RotatedColumns(Block<T> columns, Workers& workers)
      : RotatedColumns(
            Block<std::byte>{reinterpret_cast<std::byte*>(columns.data), columns.rows * kSize<T>,
                             columns.columns, 1, columns.column_stride * kSize<T>},
            sizeof(RealOf<T>) == sizeof(double), workers) {}

  /// The relative rounding error of their elements.
  double precision() const;

  /// Column `first` becomes cosine * first + sine * second, and column `second` becomes
  /// cosine * second - sine * first.
  void rotate(int64_t first, int64_t second, double cosine, double sine) {
    if (bytes_.rows == 0) return;
    pending_.data()[count_++] = {static_cast<int32_t>(first), static_cast<int32_t>(second), cosine,
                                 sine};
    if (count_ == capacity_) apply_pending(false);
  }
  /// Brings the columns up to date. No rotation may follow.
  void finish() { apply_pending(true); }

  // These two come after `finish`.
  void exchange(int64_t first, int64_t second);
  void negate(int64_t column);

  struct Rotation {
    int32_t first;
    int32_t second;
    double cosine;
    double sine;
  };

 private:
  template <class T>
  static constexpr int64_t kSize = sizeof(T);

  RotatedColumns(Block<std::byte> bytes, bool is_double, Workers& workers);
  void apply_pending(bool is_last);

  Block<std::byte> bytes_;
  bool is_double_;
  Workers* workers_;
  /// From the first rotation to the last, the columns are kept here, a few rows after another few.
  Scratch<std::byte> strips_;
  bool is_in_strips_ = false;
  int64_t capacity_;
  int64_t count_ = 0;
  Scratch<Rotation> pending_;
};

// In both functions, `beside` has the length of `diagonal` and its last element is not used. The
// entries come from a matrix whose greatest was 1. They return false if the steps do not converge.

/// Leaves the eigenvalues in `diagonal`, least first, and turns `vectors` into theirs.
bool diagonalize_tridiagonal(std::span<double> diagonal, std::span<double> beside,
                             RotatedColumns& vectors, Workers& workers);

/// Leaves the singular values of an upper bidiagonal matrix in `diagonal`, greatest first.
bool diagonalize_bidiagonal(std::span<double> diagonal, std::span<double> beside,
                            RotatedColumns& left, RotatedColumns& right, Workers& workers);

}  // namespace headrace::kernels
