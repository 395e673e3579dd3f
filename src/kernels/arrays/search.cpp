// Binary searches in sorted rows.

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>

#include "base/shape.h"
#include "kernels/arrays/ranks.h"
#include "kernels/arrays/sort.h"
#include "kernels/interrupts.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

constexpr int64_t kSearchedTogether = 16;

/// Binary searches that take their steps in turn and without a branch, so that their loads overlap.
/// Each probes where `std::partition_point` would, which matters if the table holds NaN.
template <class T, bool kUpper>
void search_together(const T* table, int64_t length, const T* keys, int64_t count, int64_t* found) {
  std::array<int64_t, kSearchedTogether> ends{};
  ends.fill(length);
  std::fill_n(found, count, 0);
  const auto step = [&](auto may_be_done) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t begin = found[i];
      const int64_t end = ends[i];
      const int64_t middle = (begin + end) >> 1;
      const T bound = table[may_be_done ? std::min(middle, length - 1) : middle];
      const bool precedes = kUpper ? !(keys[i] < bound) : bound < keys[i];
      const int64_t advances = -static_cast<int64_t>(precedes & (!may_be_done || begin < end));
      found[i] = begin + ((middle + 1 - begin) & advances);
      ends[i] = middle + ((end - middle) & advances);
    }
  };
  // The ranges that are left differ by one at most, so only the last step can find one empty.
  int64_t longest = length;
  for (int64_t shortest = length; shortest > 0; shortest = (shortest - 1) / 2, longest /= 2)
    step(std::false_type());
  if (longest > 0) step(std::true_type());
}

/// The same for a table that is known to be in order, in which all searches halve the same length.
template <class T, bool kUpper>
void search_ordered(const T* table, int64_t length, const T* keys, int64_t count, int64_t* found) {
  const auto precedes = [](T bound, T key) { return kUpper ? !(key < bound) : bound < key; };
  std::fill_n(found, count, 0);
  for (; length > 1; length -= length / 2) {
    const int64_t half = length / 2;
    for (int64_t i = 0; i < count; ++i)
      found[i] += half & -static_cast<int64_t>(precedes(table[found[i] + half - 1], keys[i]));
  }
  for (int64_t i = 0; i < count && length > 0; ++i)
    found[i] += precedes(table[found[i]], keys[i]) ? 1 : 0;
}

/// Whether each row is in order, and so free of NaN.
template <class T>
bool are_ordered(const T* tables, int64_t rows, int64_t length, Workers& workers) {
  std::atomic<bool> result = true;
  workers.parallel_for(rows, static_cast<double>(length) / 2, [&](int64_t begin, int64_t end) {
    with_vectors([&](auto /*width*/) HR_INLINE {
      int64_t faults = 0;
      for (const T* row = tables + begin * length; row < tables + end * length; row += length) {
        for (int64_t i = 1; i < length; ++i) faults += row[i - 1] <= row[i] ? 0 : 1;
      }
      if (faults > 0) result = false;
    });
  });
  return result;
}

}  // namespace

void search_sorted(const Tensor& sorted, const Tensor& keys, const Tensor& positions, bool upper,
                   Workers& workers) {
  if (keys.size() == 0) return;
  const int64_t length = sorted.dim(1);
  const int64_t width = keys.dim(1);
  auto* out = positions.data<int64_t>();
  const int64_t groups = ceil_div(width, kSearchedTogether);
  const double cycles = 4.0 * kSearchedTogether * std::log2(length + 2);
  visit_key(keys.dtype(), [&]<class T>(std::type_identity<T>) {
    const T* tables = sorted.data<T>();
    // Reading a whole table pays only if it is searched for many keys.
    const bool is_ordered =
        length <= 8 * width && are_ordered(tables, keys.dim(0), length, workers);
    const auto search = is_ordered ? (upper ? search_ordered<T, true> : search_ordered<T, false>)
                                   : (upper ? search_together<T, true> : search_together<T, false>);
    const T* sought = keys.data<T>();
    workers.parallel_for(keys.dim(0) * groups, cycles, [&](int64_t begin, int64_t end) {
      Pacer pacer(workers);
      for (int64_t group = begin; group < end; ++group) {
        pacer.advance(kSearchedTogether);
        const int64_t row = group / groups;
        const int64_t first = row * width + group % groups * kSearchedTogether;
        const int64_t count = std::min(kSearchedTogether, (row + 1) * width - first);
        search(tables + row * length, length, sought + first, count, out + first);
      }
    });
  });
}

}  // namespace headrace::kernels
