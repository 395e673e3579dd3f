#include "kernels/sparse/from_ragged.h"

#include <algorithm>

#include "kernels/interrupts.h"
#include "kernels/results.h"

namespace headrace::kernels {
namespace {

// Writes the indices of values [begin, end), each of which has a row for each of its elements.
void write_indices(const Ragged& ragged, const Shape& shape, int64_t begin, int64_t end,
                   int64_t width, int64_t* next, Workers& workers) {
  const size_t levels = ragged.splits.size();
  const size_t rank = shape.size();
  // The row of each level that holds the value. The values are in order, so it only moves forward.
  Shape row_at(levels);
  int64_t position = begin;
  for (size_t level = levels; level-- > 0; position = row_at[level]) {
    const Shape& splits = ragged.splits[level];
    row_at[level] = std::ranges::upper_bound(splits, position) - splits.begin() - 1;
  }
  Shape index(rank);
  Pacer pacer(workers);
  for (int64_t value = begin; value < end; ++value) {
    pacer.advance(width);
    position = value;
    for (size_t level = levels; level-- > 0;) {
      const int64_t* splits = ragged.splits[level].data();
      int64_t row = row_at[level];
      while (splits[row + 1] <= position) ++row;
      index[level + 1] = position - splits[row];
      position = row_at[level] = row;
    }
    index[0] = position;
    for (int64_t element = 0; element < width; ++element) {
      for (size_t axis = 0; axis < rank; ++axis) *next++ = index[axis];
      for (size_t axis = rank - 1; axis > levels && ++index[axis] == shape[axis]; --axis) {
        index[axis] = 0;
      }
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
      write_indices(ragged, shape, begin, end, width,
                    indices.data<int64_t>() + begin * width * rank, workers);
    });
  }
  return {indices, values.reshaped({values.size()}), Tensor::of(shape)};
}

}  // namespace headrace::kernels
