#pragma once

// Eigen's view of batches of matrices. Each decomposition that is instantiated costs seconds to
// compile, so all work on column-major matrices of doubles or complex doubles.

#include "kernels/interrupts.h"

#define EIGEN_DONT_PARALLELIZE
#define EIGEN_MAPBASE_PLUGIN "kernels/linalg/eigen_block_plugin.h"
#include <Eigen/Core>
#include <complex>

#include "kernels/support.h"

namespace headrace::kernels {

template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;

/// Matrix `number` of the batch.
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

/// Calls body(matrix, number) for each matrix of a batch of `T`. An empty batch or matrix calls
/// nothing.
template <class T, class Body>
void for_each_matrix_of(const Tensor& batch, Workers& workers, const Body& body) {
  if (batch.size() == 0) return;
  const int64_t cells = batch.dim(-2) * batch.dim(-1);
  const double cycles = 500 + static_cast<double>(cells) * static_cast<double>(batch.dim(-1));
  workers.parallel_for(batch.size() / cells, cycles, [&](int64_t begin, int64_t end) {
    Matrix<T> matrix;
    for (int64_t number = begin; number < end; ++number) {
      workers.poll();
      matrix = matrix_in<T>(batch, number);
      body(matrix, number);
    }
  });
}

/// The same for a batch of either type.
template <class Body>
void for_each_matrix(const Tensor& batch, Workers& workers, const Body& body) {
  if (is_complex(batch.dtype())) {
    for_each_matrix_of<std::complex<double>>(batch, workers, body);
  } else {
    for_each_matrix_of<double>(batch, workers, body);
  }
}

}  // namespace headrace::kernels
