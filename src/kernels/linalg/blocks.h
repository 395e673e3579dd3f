#pragma once

// Views of parts of matrices, and the steps on them from which the factorisations are built. `T` is
// float, double or one of their complex types.
//
// These steps work in place on blocks of any size, which a plan's kernels cannot, so they have a
// product of their own. No result depends on how they share their work among threads.

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

#include "base/dispatch.h"
#include "base/memory.h"
#include "kernels/interrupts.h"
#include "kernels/support.h"
#include "kernels/vectors.h"

namespace headrace::kernels {

/// A matrix that lies in memory which it does not own. One of its two strides is 1.
template <class T>
struct Block {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
  /// Whether it stands for the conjugates of what is stored. Such a block is only read.
  bool is_conjugated = false;

  static Block by_rows(T* data, int64_t rows, int64_t columns) {
    return {data, rows, columns, columns, 1};
  }
  static Block by_columns(T* data, int64_t rows, int64_t columns) {
    return {data, rows, columns, 1, rows};
  }

  HR_INLINE T* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  HR_INLINE T value(int64_t row, int64_t column) const {
    return is_conjugated ? conjugate(*at(row, column)) : *at(row, column);
  }
  Block part(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {at(row, column), height, width, row_stride, column_stride, is_conjugated};
  }
  /// All that lies from this cell down and to the right.
  Block from(int64_t row, int64_t column) const {
    return part(row, column, rows - row, columns - column);
  }
  Block transposed() const {
    return {data, columns, rows, column_stride, row_stride, is_conjugated};
  }
  Block conjugated() const {
    return {data, rows, columns, row_stride, column_stride, kIsComplex<T> && !is_conjugated};
  }
  Block adjoint() const { return transposed().conjugated(); }
};

/// Uninitialised working memory, on the stack if there is little of it.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : large_(count * sizeof(T) > kSmallBytes ? allocate_recycled(count * sizeof(T)) : nullptr) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() = default;

  T* data() { return static_cast<T*>(large_ ? large_.get() : small_.data()); }

 private:
  static constexpr size_t kSmallBytes = 2048;

  alignas(kAlignment) std::array<std::byte, kSmallBytes> small_;
  std::shared_ptr<void> large_;
};

/// An uninitialised matrix that is stored by columns. Long columns end where a cache line does, so
/// `for_each_pack` makes aligned accesses to whatever is left of one.
template <class T>
class Columns {
 public:
  Columns(int64_t rows, int64_t columns)
      : stride_(rows < 4 * kLine ? rows : round_up(rows, kLine)),
        memory_(stride_ * columns),
        block_{memory_.data() + (columns > 0 ? stride_ - rows : 0), rows, columns, 1, stride_} {}

  Block<T> block() const { return block_; }

 private:
  static constexpr int64_t kLine = kAlignment / sizeof(T);

  int64_t stride_;
  Scratch<T> memory_;
  Block<T> block_;
};

/// Divides packs by one number. A number divided by itself gives exactly 1, so that equal rows
/// cancel in an elimination.
template <class T>
class Divisor {
 public:
  HR_INLINE explicit Divisor(T divisor) : real_(std::real(divisor)) {
    if constexpr (kIsComplex<T>) {
      // A power of two keeps the products in range, and rounds nothing.
      int exponent = 0;
      std::frexp(std::max(std::abs(divisor.real()), std::abs(divisor.imag())), &exponent);
      turn_ = {std::ldexp(divisor.real(), -exponent), -std::ldexp(divisor.imag(), -exponent)};
      real_ = times(divisor, turn_).real();
    }
  }

  template <class P>
  HR_INLINE P divide(const P& x) const {
    if constexpr (kIsComplex<T>) return {(x * turn_).lanes / real_};
    return {x.lanes / real_};
  }
  HR_INLINE T divide(T x) const { return divide(Pack<T, 1>::load(&x)).total(); }
  template <int kBytes>
  HR_INLINE void divide_all(Width<kBytes> width, T* x, int64_t count) const {
    for_each_pack<T>(width, count, [x, *this]<class P>(P, int64_t i) HR_INLINE {
      this->divide(P::load(x + i)).store(x + i);
    });
  }

 private:
  RealOf<T> real_;
  T turn_ = 1;
};

template <class T>
void copy_large_block(Block<T> from, Block<T> to);

template <class T>
HR_INLINE inline void copy_block(Block<T> from, Block<T> to) {
  if (to.rows * to.columns > 64) return copy_large_block(from, to);
  for (int64_t i = 0; i < to.rows; ++i) {
#pragma GCC unroll 1
    for (int64_t j = 0; j < to.columns; ++j) *to.at(i, j) = from.value(i, j);
  }
}

/// Writes zeros, and `diagonal` on the diagonal.
template <class T>
void set_diagonal_matrix(Block<T> block, T diagonal);

enum class Cells : uint8_t { All, Lower, Upper, LowerWithUnitDiagonal };

/// c -= a * b, in all cells, or in the lower ones of a `c` that is stored by rows.
template <class T>
void subtract_product(Block<T> c, Block<T> a, Block<T> b, Workers& workers,
                      Cells cells = Cells::All);

/// Replaces `x` by triangle^-1 * x, by substitution. Reads only those `cells` of the triangle.
template <class T>
void solve_triangle(Block<T> triangle, Cells cells, Block<T> x, Workers& workers);

/// Where a recursive algorithm cuts a side of more than 16: near the middle, at a whole vector.
inline int64_t first_half(int64_t side) { return round_up(side / 2, 16); }

/// The rough cycles of so many multiplications in vector code.
template <class T>
double cycles_of_products(int64_t rows, int64_t depth, int64_t columns) {
  return static_cast<double>(rows * columns) * static_cast<double>(depth) * sizeof(T) /
         (kIsComplex<T> ? 24 : 48);
}

/// The matrices of a batch, which are the last two axes of a tensor.
template <class T>
class Matrices {
 public:
  explicit Matrices(const Tensor& batch)
      : first_(Block<T>::by_rows(batch.data<T>(), batch.dim(-2), batch.dim(-1))) {}

  int64_t rows() const { return first_.rows; }
  int64_t columns() const { return first_.columns; }
  Block<T> operator[](int64_t number) const {
    return Block<T>::by_rows(first_.data + number * rows() * columns(), rows(), columns());
  }

 private:
  Block<T> first_;
};

/// Calls `visit(number)` for each matrix of `batch`, side by side. Each takes about `passes` times
/// the work of a product with its shorter side.
template <class Visit>
void for_each_matrix(const Tensor& batch, double passes, Workers& workers, const Visit& visit) {
  const int64_t count = element_count(std::span(batch.shape()).first(batch.rank() - 2));
  const int64_t cells = batch.dim(-2) * batch.dim(-1);
  const auto side = static_cast<double>(std::min(batch.dim(-2), batch.dim(-1)));
  const double cycles = passes * (100 + static_cast<double>(cells) * (8 + side / 8));
  workers.parallel_for(count, cycles, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    for (int64_t number = begin; number < end; ++number) {
      pacer.advance(1 + cells);
      visit(number);
    }
  });
}

/// Repeats an explicit instantiation for each element type.
#define HR_FOR_EACH_FIELD(instantiate)                                    \
  instantiate(float) instantiate(double) instantiate(std::complex<float>) \
      instantiate(std::complex<double>)

}  // namespace headrace::kernels
