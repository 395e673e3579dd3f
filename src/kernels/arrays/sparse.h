#pragma once

// The index work of sparse tensors, for values of any dtype. Arithmetic on the values is left to
// generated code wherever it can be.

#include "kernels/support.h"

namespace headrace::kernels {

using Index = std::span<const int64_t>;

/// Lexicographic order.
bool precedes(Index a, Index b);
bool same(Index a, Index b);

/// The rows of an int64 matrix.
class Indices {
 public:
  explicit Indices(const Tensor& matrix);
  int64_t size() const { return matrix_.shape()[0]; }
  int64_t rank() const { return rank_; }
  const Tensor& matrix() const { return matrix_; }
  Index operator[](int64_t i) const { return {data_ + i * rank_, static_cast<size_t>(rank_)}; }
  /// The rows' numbers in lexicographic order. Equal rows keep theirs.
  Shape order(Workers& workers) const;
  /// Throws unless each row is inside `shape`.
  void check_inside(const Shape& shape) const;
  /// Throws unless each row comes after the one before it.
  void check_ordered() const;

 private:
  Tensor matrix_;
  const int64_t* data_;
  int64_t rank_;
};

/// Three tensors whose shapes have been checked against each other.
struct Sparse {
  Sparse(const Tensor& index_matrix, const Tensor& value_vector, const Tensor& shape_vector);

  Indices indices;
  Tensor values;
  Shape shape;
};

/// Collects entries, each of which takes its value from a position in another tensor.
struct Entries {
  Shape flat_indices;
  Shape sources;

  void add(Index index, int64_t source);
  Tensor indices(int64_t rank) const;
  /// Indices, values and shape.
  Tensors to_sparse(const Tensor& values, const Shape& shape, Workers& workers) const;
};

/// Fills `dense`. `values` may be a scalar. If an index may repeat, its last value wins.
void sparse_to_dense(const Indices& indices, const Tensor& values, const Tensor& otherwise,
                     bool must_be_ordered, const Tensor& dense, Workers& workers);
/// Fills the indices and the shape. One extent of `wanted` may be -1.
void sparse_reshape(const Indices& indices, const Shape& shape, Shape wanted, Outputs out,
                    Workers& workers);
Tensors sparse_slice(const Sparse& sparse, const Shape& start, const Shape& size, Workers& workers);
Tensors sparse_concat(const std::vector<Sparse>& parts, int64_t axis, Workers& workers);
/// Gives all the indices, then all the values, then all the shapes.
Tensors sparse_split(const Sparse& sparse, int64_t axis, int64_t count, Workers& workers);
/// Orders the entries by row, and adds one to each row that has none. Gives their indices, which
/// entry each was before or else -1, which rows were empty, and where each entry went.
Tensors fill_empty_rows(const Indices& indices, int64_t rows, Workers& workers);

enum class SetOperation : uint8_t { FirstOnly, SecondOnly, Intersection, Union };

}  // namespace headrace::kernels
