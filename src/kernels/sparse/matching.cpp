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

bool is_increasing(const Indices& indices) {
  for (int64_t i = 1; i < indices.size(); ++i) {
    if (compare(indices[i - 1], indices[i]) >= 0) return false;
  }
  return true;
}

// Finds indices among sorted rows. Each search widens from where the last one ended, so it takes
// one or two comparisons when successive indices rise.
class Finder {
 public:
  Finder(const Indices& sorted, bool may_repeat)
      : rows_(sorted.matrix().data<int64_t>()),
        count_(sorted.size()),
        rank_(sorted.rank()),
        may_repeat_(may_repeat) {}

  // The first row that equals `index`, or else -1.
  int64_t operator()(Index index) {
    const std::strong_ordering order = row_against(next_, index);
    if (order == 0 && !may_repeat_) return next_++;
    const bool is_past_previous = next_ == 0 || row_against(next_ - 1, index) < 0;
    if (order > 0 && is_past_previous) return -1;
    next_ = lower_bound_from(is_past_previous ? next_ : 0, index);
    return row_against(next_, index) == 0 ? next_++ : -1;
  }

 private:
  // The end comes after every index.
  std::strong_ordering row_against(int64_t row, Index index) const {
    if (row >= count_) return std::strong_ordering::greater;
    return compare({rows_ + row * rank_, static_cast<size_t>(rank_)}, index);
  }

  int64_t lower_bound_from(int64_t low, Index index) const {
    int64_t high = low;
    for (int64_t step = 1; row_against(high, index) < 0; step *= 2) {
      low = high + 1;
      high = std::min(high + step, count_);
    }
    while (low < high) {
      const int64_t middle = low + (high - low) / 2;
      if (row_against(middle, index) < 0) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return low;
  }

  const int64_t* rows_;
  int64_t count_;
  int64_t rank_;
  bool may_repeat_;
  int64_t next_ = 0;
};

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
  const Shape order = is_increasing(among)
                          ? Shape()
                          : sorted_entries(Coordinates::leading(among, among.rank()), workers);
  const Indices sorted(order.empty() ? among.matrix() : take_rows(among.matrix(), order));
  auto* found = positions.data<int64_t>();
  workers.parallel_for(wanted.size(), 20, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    const bool was_reordered = !order.empty();
    Finder find(sorted, was_reordered);
    const int64_t absent = among.size();
    for (int64_t i = begin; i < end; ++i) {
      pacer.advance();
      const int64_t row = find(wanted[i]);
      found[i] = row < 0 ? absent : was_reordered ? order[row] : row;
    }
  });
}

}  // namespace headrace::kernels
