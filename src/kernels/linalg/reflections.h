#pragma once

// Householder reflections, H = I - factor * v * adjoint(v), where v starts with 1. Every block here
// is stored by columns. Column k of a block of reflections holds the rest of its v below the
// diagonal; the diagonal and what lies above it are not read.

#include <limits>

#include "kernels/linalg/blocks.h"

namespace headrace::kernels {

template <class T>
struct Reflection {
  T factor;
  /// What the vector's first element becomes. The others become zero.
  RealOf<T> head;
  /// What the vector's other elements were divided by, to give those of v.
  T divisor;
};

/// Finds the reflection that zeroes all but x[0], and leaves the rest of its v in their place. The
/// signs are those that TensorFlow chooses.
template <class T, int kBytes>
HR_INLINE inline Reflection<T> make_reflection(Width<kBytes> width, T* x, int64_t count) {
  using Real = RealOf<T>;
  constexpr Real kLeast = std::numeric_limits<Real>::min();
  const Real tail = std::real(dot(width, x + 1, x + 1, count - 1, true));
  const Real real = std::real(x[0]);
  const Real imaginary = std::imag(x[0]);
  if (tail <= kLeast && imaginary * imaginary <= kLeast) {
    std::fill_n(x + 1, count - 1, T(0));
    return {0, real, 1};
  }
  const Real length = std::sqrt(real * real + imaginary * imaginary + tail);
  const Real head = real >= 0 ? -length : length;
  const T divisor = x[0] - head;
  Divisor(divisor).divide_all(width, x + 1, count - 1);
  return {conjugate(-divisor / head), head, divisor};
}

/// Reflects a column of 1 + `count` elements. `tail` is the rest of v.
template <class T, int kBytes>
HR_INLINE inline void reflect_column(Width<kBytes> width, const T* tail, int64_t count, T factor,
                                     T* column) {
  const T share = times(factor, column[0] + dot(width, tail, column + 1, count, true));
  column[0] -= share;
  add_scaled(width, column + 1, -share, tail, count);
}

/// Leaves R in the upper triangle of `a`, and below it the reflections that made it, one for each
/// position along the shorter side.
template <class T>
void factor_qr(Block<T> a, T* factors, Workers& workers);

/// Replaces `x` by Q * x, where Q undoes the reflections.
template <class T>
void multiply_by_q(Block<T> reflections, const T* factors, Block<T> x, Workers& workers);

/// Writes the first columns of that Q.
template <class T>
void form_q(Block<T> reflections, const T* factors, Block<T> q, Workers& workers);

/// Writes the Q of reflections that leave the first row alone.
template <class T>
void form_q_after_first_row(Block<T> reflections, const T* factors, Block<T> q, Workers& workers) {
  set_diagonal_matrix(q, T(1));
  form_q(reflections.part(1, 0, q.rows - 1, q.rows - 1), factors, q.from(1, 1), workers);
}

}  // namespace headrace::kernels
