#pragma once

// Reads a layer's weights as a matrix, a few columns at a time, wherever they lie.

#include <array>
#include <functional>

#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::passes {

/// A few neighbouring columns of a matrix, as floats. Those past its edge are zero.
struct Strip {
  static constexpr int kWidth = 16;
  using Row = std::array<float, kWidth>;

  int64_t first_column;
  int columns;
  std::span<Row> rows;
};

struct Matrix {
  /// Of float32 or int8.
  Tensor source;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride;
  int64_t offset = 0;

  Matrix transposed() const { return {source, columns, rows, column_stride, row_stride, offset}; }
  /// Calls `visit` on any thread, with a copy that it may change. Weights that wait in a file are
  /// sent back there on the way.
  void for_each_strip(Workers& workers, const std::function<void(const Strip&)>& visit) const;
};

}  // namespace headrace::passes
