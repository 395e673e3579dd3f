#include "kernels/sparse/from_ragged.h"

#include <algorithm>

#include "kernels/interrupts.h"
#include "kernels/results.h"
#include "kernels/with_rank.h"

namespace headrace::kernels {
namespace {

// Writes the indices of values [begin, end), each of which has a row for each of its elements.
template <class Rank>
void write_indices(const Ragged& ragged, const Shape& shape, Rank rank, int64_t begin, int64_t end,
                   int64_t width, int64_t* __restrict next, Workers& workers) {
  const int64_t levels = std::ssize(ragged.splits);
  // The row of each level that holds the value. The values are in order, so it only moves forward.
  Shape row_at(levels);
  int64_t position = begin;
  for (int64_t level = levels; level-- > 0; position = row_at[level]) {
    const Shape& splits = ragged.splits[level];
    row_at[level] = std::ranges::upper_bound(splits, position) - splits.begin() - 1;
  }
  Shape coordinates(rank);
  int64_t* __restrict index = coordinates.data();
  Pacer pacer(workers);
  for (int64_t value = begin; value < end;) {
    position = value;
    for (int64_t level = levels; level-- > 0;) {
      const int64_t* splits = ragged.splits[level].data();
      int64_t row = row_at[level];
      while (splits[row + 1] <= position) ++row;
      index[level + 1] = position - splits[row];
      position = row_at[level] = row;
    }
    index[0] = position;
    // The rest of the innermost row differs only from that level on.
    const int64_t stop = levels > 0 ? std::min(end, ragged.splits.back()[row_at.back() + 1]) : end;
    const int64_t count = (stop - value) * width;
    pacer.advance(count);
    value = stop;
    const int64_t last_extent = levels + 1 == rank ? INT64_MAX : shape.back();
    for (int64_t element = 0, last = index[rank - 1]; element < count; ++element) {
      for (int64_t axis = 0; axis + 1 < rank; ++axis) *next++ = index[axis];
      *next++ = last;
      if (++last < last_extent) continue;
      last = 0;
      for (int64_t axis = rank - 2; axis >= 0 && ++index[axis] == shape[axis] && axis > levels;
           --axis)
        index[axis] = 0;
    }
  }
}

}  // namespace

Tensors sparse_from_ragged(const Ragged& ragged, Workers& workers) {
  const Tensor& values = ragged.values;
  Shape shape = {ragged.rows()};
  for (const Shape& splits : ragged.splits) {
    int64_t& longest = shape.emplace_back(0);
    for (size_t i = 1; i < splits.size(); ++i)
      longest = std::max(longest, splits[i] - splits[i - 1]);
  }
  shape = joined(shape, subshape(values.shape(), 1, values.rank()));
  const int64_t rank = std::ssize(shape);
  const Tensor indices = empty_result(DType::I64, {values.size(), rank});
  if (values.size() > 0) {
    const int64_t width = values.size() / values.dim(0);
    workers.parallel_for(values.dim(0), 20 + 3.0 * width * rank, [&](int64_t begin, int64_t end) {
      with_rank(rank, [&](auto axes) {
        write_indices(ragged, shape, axes, begin, end, width,
                      indices.data<int64_t>() + begin * width * rank, workers);
      });
    });
  }
  return {indices, values.reshaped({values.size()}), Tensor::of(shape)};
}

}  // namespace headrace::kernels
