#pragma once

// Orders and groups the entries of a sparse tensor by some of their coordinates.

#include "kernels/arrays/sparse.h"

namespace headrace::kernels {

/// One coordinate of every entry.
struct Column {
  const int64_t* first;
  int64_t stride;

  int64_t operator[](int64_t entry) const { return first[entry * stride]; }
};

/// Some coordinates of `count` entries, the most significant first. It owns none of them.
struct Coordinates {
  int64_t count;
  std::vector<Column> columns;

  /// The first `axes` columns of `indices`.
  static Coordinates leading(const Indices& indices, int64_t axes);
  /// A matrix with a row for each of the listed entries.
  Tensor rows(const Shape& entries) const;
};

/// The entries' numbers in lexicographic order. Equal entries keep theirs.
Shape sorted_entries(const Coordinates& coordinates, Workers& workers);

/// The groups are numbered in lexicographic order.
struct Groups {
  Shape examples;   ///< One entry of each group.
  Tensor group_of;  ///< Each entry's group.
};
/// Groups the entries whose coordinates are equal.
Groups group_entries(const Coordinates& coordinates, Workers& workers);

/// Groups entries that differ only along `axes`. Gives the groups' indices and each entry's group.
Tensors group_along(const Sparse& sparse, const Shape& axes, bool keep_dims, Workers& workers);

}  // namespace headrace::kernels
