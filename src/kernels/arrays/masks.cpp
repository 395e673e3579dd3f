// The places at which a mask is true.

#include <algorithm>
#include <array>
#include <numeric>

#include "base/error.h"
#include "base/shape.h"
#include "kernels/arrays/sort.h"
#include "kernels/interrupts.h"
#include "kernels/results.h"
#include "kernels/with_rank.h"

namespace headrace::kernels {
namespace {

/// A mask is counted and then listed in blocks of this many flags.
constexpr int64_t kFlagsPerBlock = 4096;

/// Writes the coordinates of the true ones among `flags`, which start at position `first` of a
/// mask.
template <class Rank>
void list_coordinates(std::span<const uint8_t> flags, int64_t first, const Shape& shape, Rank rank,
                      int64_t* out) {
  // Each offset is written, and kept only if its flag is set, so that no branch is mispredicted.
  std::array<uint16_t, kFlagsPerBlock> offsets;
  size_t count = 0;
  for (size_t i = 0; i < flags.size(); ++i) {
    offsets[count] = static_cast<uint16_t>(i);
    count += flags[i] != 0 ? 1 : 0;
  }
  // The coordinates but the last are found anew only where a row of the mask ends.
  std::array<int64_t, kMaxRank> row{};
  int64_t row_start = 0;
  int64_t row_end = 0;
  for (const uint16_t offset : std::span(offsets).first(count)) {
    const int64_t position = first + offset;
    if (position >= row_end) {
      int64_t rest = position / shape.back();
      row_start = rest * shape.back();
      row_end = row_start + shape.back();
      for (int64_t axis = rank - 2; axis > 0; rest /= shape[axis--]) row[axis] = rest % shape[axis];
      row[0] = rest;
    }
    for (int64_t axis = 0; axis + 1 < rank; ++axis) *out++ = row[axis];
    *out++ = position - row_start;
  }
}

}  // namespace

Tensor true_coordinates(const Tensor& mask, Workers& workers) {
  const auto flags_of = [&](int64_t block) {
    const int64_t first = block * kFlagsPerBlock;
    return std::span(static_cast<const uint8_t*>(mask.raw()) + first,
                     std::min(kFlagsPerBlock, mask.size() - first));
  };
  HR_ASSERT(mask.dtype() == DType::Bool && mask.rank() <= kMaxRank);
  const int64_t blocks = ceil_div(mask.size(), kFlagsPerBlock);
  Shape starts(blocks + 1);
  workers.parallel_for(blocks, kFlagsPerBlock / 8.0, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      uint16_t count = 0;
      for (const uint8_t flag : flags_of(block)) count += flag != 0 ? 1 : 0;
      starts[block + 1] = count;
    }
  });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  Tensor result = empty_result(DType::I64, {starts.back(), mask.rank()});
  if (result.size() == 0) return result;
  with_rank(mask.rank(), [&](auto rank) {
    workers.parallel_for(blocks, 3.0 * kFlagsPerBlock, [&](int64_t begin, int64_t end) {
      Pacer pacer(workers);
      for (int64_t block = begin; block < end; ++block) {
        pacer.advance(kFlagsPerBlock);
        if (starts[block] == starts[block + 1]) continue;
        list_coordinates(flags_of(block), block * kFlagsPerBlock, mask.shape(), rank,
                         result.data<int64_t>() + starts[block] * rank);
      }
    });
  });
  return result;
}

}  // namespace headrace::kernels
