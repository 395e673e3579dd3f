#pragma once

// Ops that take the entries along a tensor's last axis together, as a set or as a sequence.

#include "kernels/arrays/sparse.h"

namespace headrace::kernels {

/// A tensor's lines along its last axis, in lexicographic order. An empty line is left out.
struct Lines {
  /// Within a line, the entries keep their order.
  static Lines of_sparse(const Sparse& sparse, Workers& workers);
  static Lines of_dense(const Tensor& dense);

  Shape shape;    ///< The whole tensor's.
  Indices heads;  ///< Each line's coordinates along the other axes.
  Shape splits;   ///< Where each line starts in `values`, and where the last one ends.
  Tensor values;
};

/// Combines each pair of lines as sets of int64 or of strings. Gives indices, values and shape.
Tensors combine_sets(const Lines& first, const Lines& second, SetOperation operation,
                     Workers& workers);
/// The number of distinct values in each line, which are int64 or strings.
Tensor count_members(const Lines& sets, Workers& workers);
/// The Levenshtein distance between each pair of lines.
Tensor line_distances(const Sparse& hypothesis, const Sparse& truth, bool normalize,
                      Workers& workers);

}  // namespace headrace::kernels
