#pragma once

// Ordering, searching and grouping. Keys are float32, float64, int32, int64 or uint64, and NaN is
// the greatest key. Positions are int64.

#include <vector>

#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::kernels {

/// For each row of the matrix `keys`, where its greatest elements are, as many as `positions` has
/// columns. Ties go to the earlier. Unless `sorted`, they come in the order of a heap.
void top_positions(const Tensor& keys, const Tensor& positions, bool sorted, Workers& workers);

/// For each row of the matrix `keys`, where its n-th least element is, counting from 0.
void nth_positions(const Tensor& keys, const Tensor& positions, int64_t n, Workers& workers);

/// Where each element of the matrix `keys` would go in the same row of `sorted`: before its equals,
/// or after them if `upper`.
void search_sorted(const Tensor& sorted, const Tensor& keys, const Tensor& positions, bool upper,
                   Workers& workers);

/// For each row of a matrix of any plain dtype or of strings: the first row with the same bytes,
/// and how many such rows precede it.
void find_repeats(const Tensor& rows, const Tensor& first, const Tensor& earlier, Workers& workers);

/// Whether `distinct_elements` takes this dtype: integers, float32, float64 and strings.
bool has_distinct_elements(DType dtype);
/// The distinct elements of a vector in order of first appearance, and each element's position
/// among them, as int32 or int64. The two zeros are equal, and NaN equals nothing.
std::vector<Tensor> distinct_elements(const Tensor& x, DType place_type, Workers& workers);

/// For each element of the vector `x`, whether none of `among` equals it. It takes the same dtypes.
void mark_absent(const Tensor& x, const Tensor& among, const Tensor& absent, Workers& workers);

/// The coordinates of the true elements of `mask`, one a row.
Tensor true_coordinates(const Tensor& mask, Workers& workers);

/// For each id in [0, count), the positions of the int64 vector `ids` that hold it. Throws on any
/// other id.
std::vector<Tensor> positions_by_id(const Tensor& ids, int64_t count);

}  // namespace headrace::kernels
