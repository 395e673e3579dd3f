#pragma once

// The eigenvalues of a tridiagonal matrix and the singular values of a bidiagonal one, by shifted
// QR steps. The steps run in float64 on the two diagonals alone. Their plane rotations are
// recorded, and reach the vectors many at a time, a few rows to each task.

#include <span>
#include <vector>

#include "kernels/linalg/blocks.h"

namespace headrace::kernels {

/// Columns of vectors, and the rotations that are yet to be applied to them.
class RotatedColumns {
 public:
  /// The block is stored by columns. It has no rows if no vectors are wanted.
  template <class T>
  RotatedColumns(Block<T> columns, Workers& workers)
      : data_(reinterpret_cast<std::byte*>(columns.data)),
        column_bytes_(columns.rows * sizeof(T)),
        count_(columns.columns),
        is_double_(sizeof(RealOf<T>) == sizeof(double)),
        workers_(&workers) {}

  /// The relative rounding error of their elements.
  double precision() const;

  /// Column `first` becomes cosine * first + sine * second, and column `second` becomes
  /// cosine * second - sine * first.
  void rotate(int64_t first, int64_t second, double cosine, double sine) {
    if (column_bytes_ == 0) return;
    if (pending_.empty()) pending_.reserve(most_pending());
    pending_.push_back({static_cast<int32_t>(first), static_cast<int32_t>(second), cosine, sine});
    if (pending_.size() == most_pending()) apply_pending();
  }
  void apply_pending();

  // These two come after `apply_pending`.
  void exchange(int64_t first, int64_t second);
  void negate(int64_t column);

  struct Rotation {
    int32_t first;
    int32_t second;
    double cosine;
    double sine;
  };

 private:
  /// Enough to repay the copying of the rows.
  size_t most_pending() const { return count_ * std::min<int64_t>(2 * count_, 32); }

  std::byte* data_;
  int64_t column_bytes_;
  int64_t count_;
  bool is_double_;
  Workers* workers_;
  std::vector<Rotation> pending_;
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
