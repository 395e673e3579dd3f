#pragma once

// Reductions of rows whose segment ids are sorted. Ids and indices are int32 or int64. Each segment
// belongs to one thread, which combines its rows in order. An empty one gives zeros.

#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::kernels {

enum class SegmentScale : uint8_t { Sum, Mean, SqrtN };

/// Sums the rows indices[i] of `data` (float32, float64 or int64) into the rows segments[i] of
/// `result`. Throws on an index or an id that is out of range, and on ids that are not sorted.
void sparse_segments(const Tensor& data, const Tensor& indices, const Tensor& segments,
                     SegmentScale scale, const Tensor& result, Workers& workers);

// These three take row i of `data` for segments[i]. Bad ids give results that mean nothing.

void segment_sums(const Tensor& data, const Tensor& segments, SegmentScale scale,
                  const Tensor& result, Workers& workers);

enum class SegmentFold : uint8_t { Sum, Mean, Product, Least, Greatest };

/// For int32 and int64. Sums and products wrap round, and the product of no rows is 1.
void segment_integers(const Tensor& data, const Tensor& segments, SegmentFold fold,
                      const Tensor& result, Workers& workers);

/// For float32 and float64. NaN is treated as in `extremes_by_id` with a start that always loses,
/// except that a segment of one row is copied.
void segment_extremes(const Tensor& data, const Tensor& segments, bool greatest,
                      int64_t skipping_columns, const Tensor& result, Workers& workers);

}  // namespace headrace::kernels
