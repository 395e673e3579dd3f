#include "kernels/sparse/groups.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <utility>

#include "kernels/results.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

// A number in [0, bound) for each entry, which compares as the entry's coordinates do.
struct Keys {
  Shape values;
  int64_t bound = 1;
};

Shape in_given_order(int64_t count) {
  Shape entries(count);
  std::iota(entries.begin(), entries.end(), 0);
  return entries;
}

// The least and the greatest of at least one coordinate.
std::pair<int64_t, int64_t> range_of(Column column, int64_t count) {
  std::pair<int64_t, int64_t> range;
  with_vectors([&range, first = column.first, stride = column.stride, count](auto /*width*/)
                   HR_INLINE {
                     int64_t least = *first;
                     int64_t greatest = least;
                     for (int64_t i = 1; i < count; ++i) {
                       const int64_t x = first[i * stride];
                       least = x < least ? x : least;
                       greatest = x > greatest ? x : greatest;
                     }
                     range = {least, greatest};
                   });
  return range;
}

// Each entry's position in the smallest box that holds them all, unless that box has too many.
std::optional<Keys> positions_in_box(const Coordinates& coordinates, Workers& workers) {
  const int64_t count = coordinates.count;
  Keys keys{Shape(count)};
  if (count == 0) return keys;
  for (const Column column : coordinates.columns) {
    workers.poll();
    const auto [least, greatest] = range_of(column, count);
    int64_t extent = 0;
    if (__builtin_sub_overflow(greatest, least, &extent) ||
        __builtin_add_overflow(extent, 1, &extent) ||
        __builtin_mul_overflow(keys.bound, extent, &keys.bound)) {
      return std::nullopt;
    }
    workers.parallel_for(count, 2,
                         [=, low = least, values = keys.values.data()](int64_t begin, int64_t end) {
                           for (int64_t i = begin; i < end; ++i)
                             values[i] = values[i] * extent + (column[i] - low);
                         });
  }
  return keys;
}

// Each entry's number of distinct predecessors.
Keys ranks(const Coordinates& coordinates, Workers& workers) {
  const Indices rows(coordinates.rows(in_given_order(coordinates.count)));
  const Shape order = rows.order(workers);
  Keys keys{Shape(order.size())};
  for (size_t i = 1; i < order.size(); ++i) {
    if (!same(rows[order[i - 1]], rows[order[i]])) ++keys.bound;
    keys.values[order[i]] = keys.bound - 1;
  }
  return keys;
}

Keys keys_of(const Coordinates& coordinates, Workers& workers) {
  require_room(coordinates.count, 4 * sizeof(int64_t));
  std::optional<Keys> keys = positions_in_box(coordinates, workers);
  return keys ? std::move(*keys) : ranks(coordinates, workers);
}

// A radix sort, from the least significant digit up.
Shape sorted_by(const Keys& keys, Workers& workers) {
  constexpr int kWidestDigit = 11;
  Shape order = in_given_order(std::ssize(keys.values));
  if (std::ranges::is_sorted(keys.values)) return order;
  const int64_t bits = std::bit_width(static_cast<uint64_t>(keys.bound - 1));
  const int64_t digit_bits = ceil_div(bits, ceil_div(bits, kWidestDigit));
  const int64_t mask = (int64_t{1} << digit_bits) - 1;
  Shape next(order.size());
  for (int64_t shift = 0; shift < bits; shift += digit_bits) {
    workers.poll();
    Shape starts(mask + 1);
    for (int64_t key : keys.values) ++starts[(key >> shift) & mask];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), int64_t{0});
    for (int64_t entry : order) next[starts[(keys.values[entry] >> shift) & mask]++] = entry;
    order.swap(next);
  }
  return order;
}

}  // namespace

Coordinates Coordinates::leading(const Indices& indices, int64_t axes) {
  Coordinates result{indices.size(), {}};
  const int64_t* matrix = indices.matrix().data<int64_t>();
  for (int64_t axis = 0; axis < axes; ++axis) {
    result.columns.push_back({result.count > 0 ? matrix + axis : matrix, indices.rank()});
  }
  return result;
}

Tensor Coordinates::rows(const Shape& entries) const {
  Tensor matrix = empty_result(DType::I64, {std::ssize(entries), std::ssize(columns)});
  auto* next = matrix.data<int64_t>();
  for (int64_t entry : entries) {
    for (const Column& column : columns) *next++ = column[entry];
  }
  return matrix;
}

Shape sorted_entries(const Coordinates& coordinates, Workers& workers) {
  return sorted_by(keys_of(coordinates, workers), workers);
}

Groups group_entries(const Coordinates& coordinates, Workers& workers) {
  const Keys keys = keys_of(coordinates, workers);
  const int64_t count = coordinates.count;
  Groups groups{{}, empty_result(DType::I64, {count})};
  auto* group_of = groups.group_of.data<int64_t>();
  // A table with a slot for each possible key needs no more memory than the sort's two lists.
  if (keys.bound <= 2 * count) {
    Shape slots(keys.bound, -1);
    for (int64_t i = 0; i < count; ++i) slots[keys.values[i]] = i;
    for (int64_t& slot : slots) {
      if (slot >= 0) groups.examples.push_back(std::exchange(slot, std::ssize(groups.examples)));
    }
    for (int64_t i = 0; i < count; ++i) group_of[i] = slots[keys.values[i]];
    return groups;
  }
  int64_t previous = -1;
  for (int64_t entry : sorted_by(keys, workers)) {
    if (keys.values[entry] != previous) groups.examples.push_back(entry);
    previous = keys.values[entry];
    group_of[entry] = std::ssize(groups.examples) - 1;
  }
  return groups;
}

Tensors group_along(const Sparse& sparse, const Shape& axes, bool keep_dims, Workers& workers) {
  static constexpr int64_t kZero = 0;
  const int rank = static_cast<int>(sparse.shape.size());
  Coordinates coordinates = Coordinates::leading(sparse.indices, rank);
  for (int64_t axis : axes) coordinates.columns[normalize_axis(axis, rank)] = {&kZero, 0};
  Coordinates kept = coordinates;
  std::erase_if(kept.columns, [](const Column& column) { return column.stride == 0; });
  const Groups groups = group_entries(kept, workers);
  return {(keep_dims ? coordinates : kept).rows(groups.examples), groups.group_of};
}

}  // namespace headrace::kernels
