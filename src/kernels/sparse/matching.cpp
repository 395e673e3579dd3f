#include "kernels/sparse/matching.h"

#include <algorithm>
#include <compare>

#include "kernels/interrupts.h"
#include "kernels/results.h"
#include "kernels/sparse/groups.h"

namespace headrace::kernels {
namespace {

// The indices must have one rank.
std::strong_ordering compare(Index a, Index b) {
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] != b[axis]) return a[axis] <=> b[axis];
  }
  return std::strong_ordering::equal;
}

bool is_sorted(const Indices& indices) {
  for (int64_t i = 1; i < indices.size(); ++i) {
    if (compare(indices[i - 1], indices[i]) > 0) return false;
  }
  return true;
}

// The first row of `sorted` that does not precede `index`. The search widens from `guess`, so it
// takes a step or two when successive indices rise.
int64_t lower_bound_from(const Indices& sorted, Index index, int64_t guess) {
  const auto is_before = [&](int64_t row) { return compare(sorted[row], index) < 0; };
  int64_t low = guess > 0 && is_before(guess - 1) ? guess : 0;
  int64_t high = low;
  for (int64_t step = 1; high < sorted.size() && is_before(high); step *= 2) {
    low = high + 1;
    high = std::min(high + step, sorted.size());
  }
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    if (is_before(middle)) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace

Merged merge_entries(const Indices& first, const Indices& second, Workers& workers) {
  HR_ASSERT(first.rank() == second.rank());
  const int64_t most = first.size() + second.size();
  require_room(most, 2 * sizeof(int64_t));
  Merged merged{Shape(most, -1), Shape(most, -1)};
  Pacer pacer(workers);
  int64_t count = 0;
  int64_t i = 0;
  int64_t j = 0;
  for (; i < first.size() && j < second.size(); ++count) {
    pacer.advance();
    const std::strong_ordering order = compare(first[i], second[j]);
    if (order <= 0) merged.in_first[count] = i++;
    if (order >= 0) merged.in_second[count] = j++;
  }
  while (i < first.size()) merged.in_first[count++] = i++;
  while (j < second.size()) merged.in_second[count++] = j++;
  merged.in_first.resize(count);
  merged.in_second.resize(count);
  return merged;
}

Tensors unite(const Sparse& first, const Sparse& second, Workers& workers) {
  require(first.shape == second.shape, "the shapes differ: {} and {}", first.shape, second.shape);
  const Merged merged = merge_entries(first.indices, second.indices, workers);
  const int64_t count = std::ssize(merged.in_first);
  const int64_t rank = first.indices.rank();
  const Tensor indices = empty_result(DType::I64, {count, rank});
  auto* rows = indices.data<int64_t>();
  workers.parallel_for(count, 4.0 * rank, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t own = merged.in_first[i];
      const Index index = own >= 0 ? first.indices[own] : second.indices[merged.in_second[i]];
      for (int64_t axis = 0; axis < rank; ++axis) rows[i * rank + axis] = index[axis];
    }
  });
  return {indices, Tensor::of(merged.in_first), Tensor::of(merged.in_second)};
}

void find_entries(const Indices& wanted, const Indices& among, const Tensor& positions,
                  Workers& workers) {
  require(wanted.rank() == among.rank(), "indices of shapes {} and {} differ in rank",
          wanted.matrix().shape(), among.matrix().shape());
  const Shape order = is_sorted(among)
                          ? Shape()
                          : sorted_entries(Coordinates::leading(among, among.rank()), workers);
  const Indices sorted(order.empty() ? among.matrix() : take_rows(among.matrix(), order));
  auto* found = positions.data<int64_t>();
  workers.parallel_for(wanted.size(), 20, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    int64_t row = 0;
    for (int64_t i = begin; i < end; ++i) {
      pacer.advance();
      row = lower_bound_from(sorted, wanted[i], row);
      if (row < sorted.size() && compare(sorted[row], wanted[i]) == 0) {
        found[i] = order.empty() ? row : order[row];
        ++row;
      } else {
        found[i] = among.size();
      }
    }
  });
}

}  // namespace headrace::kernels
