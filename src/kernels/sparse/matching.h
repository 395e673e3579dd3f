#pragma once

// Matches the entries of two sparse tensors by their indices.

#include "kernels/arrays/sparse.h"

namespace headrace::kernels {

/// For each entry of a union, its position in either operand, or -1 if that lacks it.
struct Merged {
  Shape in_first;
  Shape in_second;
};
/// Merges two ordered lists of indices of one rank.
Merged merge_entries(const Indices& first, const Indices& second, Workers& workers);

/// The union of two ordered sparse tensors: its indices, and then the fields of `Merged`.
Tensors unite(const Sparse& first, const Sparse& second, Workers& workers);

/// For each row of `wanted`, its first position in `among`, or the size of `among`.
void find_entries(const Indices& wanted, const Indices& among, const Tensor& positions,
                  Workers& workers);

}  // namespace headrace::kernels
