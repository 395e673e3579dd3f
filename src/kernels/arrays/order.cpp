// Sorting and selecting within rows. An element becomes an entry: one unsigned number with its key
// in the high half and its position in the low one. The entries of a row all differ, and the least
// is that of the greatest key, or of the earliest among equal keys.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/memory.h"
#include "base/shape.h"
#include "kernels/arrays/ranks.h"
#include "kernels/arrays/sort.h"
#include "kernels/interrupts.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

/// The entry for keys of 32 bits, in rows whose positions fit 32 bits, and the one for all others.
using ShortEntry = uint64_t;
using LongEntry = __uint128_t;

template <class Entry>
constexpr int kHalfBits = 4 * sizeof(Entry);

template <class Entry, class T>
Entry entry_of(T key, int64_t position) {
  return Entry{~rank_of(key)} << kHalfBits<Entry> | static_cast<uint64_t>(position);
}

template <class Entry>
int64_t position_of(Entry entry) {
  return sizeof(Entry) == sizeof(ShortEntry) ? static_cast<uint32_t>(entry)
                                             : static_cast<int64_t>(entry);
}

/// Up to this many entries, comparing all pairs without a branch beats counting digits.
constexpr int64_t kFewEntries = 40;
constexpr int kDigitBits = 8;
using Counts = std::array<int64_t, 1 << kDigitBits>;

template <class Entry>
uint8_t digit_of(Entry entry, int shift) {
  return static_cast<uint8_t>(static_cast<uint64_t>(entry >> kHalfBits<Entry>) >> shift);
}

/// The bits in which some two keys differ.
template <class Entry>
uint64_t varying_bits(std::span<Entry> entries) {
  Entry varying = 0;
  for (const Entry entry : entries) varying |= entry ^ entries[0];
  return static_cast<uint64_t>(varying >> kHalfBits<Entry>);
}

/// Sorts entries that are in the order of their positions, a digit of the keys at a time. Gives
/// whichever of `entries` and `spare` holds the result. A long row is shared among the threads.
template <class Entry>
std::span<Entry> sort_entries(std::span<Entry> entries, std::span<Entry> spare, Workers& workers) {
  const int64_t size = std::ssize(entries);
  if (size <= kFewEntries) {
    for (const Entry entry : entries) {
      spare[std::ranges::count_if(entries, [entry](Entry other) { return other < entry; })] = entry;
    }
    return spare;
  }
  constexpr int64_t kPart = 1 << 15;
  std::vector<Counts> places(ceil_div(size, kPart));
  const auto for_each_part = [&](const auto& visit) {
    workers.parallel_for(std::ssize(places), 3.0 * kPart, [&](int64_t begin, int64_t end) {
      for (int64_t part = begin; part < end; ++part) {
        if (size > kPart) workers.poll();
        visit(entries.subspan(part * kPart, std::min(kPart, size - part * kPart)), places[part]);
      }
    });
  };
  const uint64_t varying = varying_bits(entries);
  for (int shift = 0; shift < kHalfBits<Entry>; shift += kDigitBits) {
    if (static_cast<uint8_t>(varying >> shift) == 0) continue;
    for_each_part([shift](std::span<Entry> part, Counts& counts) {
      counts.fill(0);
      for (const Entry entry : part) ++counts[digit_of(entry, shift)];
    });
    int64_t next = 0;
    for (size_t digit = 0; digit < Counts().size(); ++digit) {
      for (Counts& counts : places) next += std::exchange(counts[digit], next);
    }
    for_each_part([shift, to = spare.data()](std::span<Entry> part, Counts& starts) {
      const int by = shift;
      Entry* const out = to;
      for (const Entry entry : part) out[starts[digit_of(entry, by)]++] = entry;
    });
    std::swap(entries, spare);
  }
  return entries;
}

/// The entry that `n` others precede, among entries in the order of their positions. Each round
/// keeps those that share its next digit.
template <class Entry>
Entry select_entry(std::span<Entry> entries, int64_t n, Workers& workers) {
  Pacer pacer(workers);
  while (true) {
    pacer.advance(std::ssize(entries));
    const uint64_t varying = varying_bits(entries);
    if (varying == 0) return entries[n];
    if (std::ssize(entries) <= kFewEntries) {
      return *std::ranges::find_if(entries, [&](Entry entry) {
        return std::ranges::count_if(entries, [entry](Entry other) { return other < entry; }) == n;
      });
    }
    const int shift = std::max(0, static_cast<int>(std::bit_width(varying)) - kDigitBits);
    Counts counts{};
    for (const Entry entry : entries) ++counts[digit_of(entry, shift)];
    uint8_t digit = 0;
    while (n >= counts[digit]) n -= counts[digit++];
    size_t kept = 0;
    for (const Entry entry : entries) {
      entries[kept] = entry;
      kept += digit_of(entry, shift) == digit ? 1 : 0;
    }
    entries = entries.first(kept);
  }
}

constexpr int64_t kBlock = 16;

/// How many of the first keys are no better than `worst`, in whole blocks. Most blocks of a long
/// row are such, which vectors can tell.
template <class T>
int64_t count_beaten(const T* keys, int64_t size, T worst) {
  int64_t count = 0;
  with_vectors([&count, keys, size, worst](auto /*width*/) HR_INLINE {
    int64_t first = 0;
    for (; first + kBlock <= size; first += kBlock) {
      bool has_better = false;
#pragma GCC unroll 1
      for (int64_t i = 0; i < kBlock; ++i) has_better |= !(keys[first + i] <= worst);
      if (has_better) break;
    }
    count = first;
  });
  return count;
}

/// Leaves the best entries of `keys` in all but the last place of `heap`, as a heap. The order of
/// the steps is TensorFlow's, because it shows in TopK's unsorted results.
template <class Entry, class T>
void select_best(std::span<const T> keys, std::span<Entry> heap, Workers& workers) {
  const int64_t size = std::ssize(keys);
  const auto end = heap.end() - 1;
  std::make_heap(heap.begin(), heap.end());
  std::pop_heap(heap.begin(), heap.end());
  Pacer pacer(workers);
  constexpr int64_t kLongestSkip = 1 << 16;
  for (int64_t first = std::ssize(heap); first < size; first += kBlock) {
    const int64_t stop = std::min(size, first + kLongestSkip);
    const int64_t skipped = count_beaten(&keys[first], stop - first, keys[position_of(heap[0])]);
    pacer.advance(skipped + kBlock);
    first += skipped;
    for (int64_t i = first; i < std::min(first + kBlock, size); ++i) {
      if (keys[i] <= keys[position_of(heap[0])]) continue;
      const auto entry = entry_of<Entry>(keys[i], i);
      if (entry > heap[0]) continue;
      std::pop_heap(heap.begin(), end);
      *(end - 1) = entry;
      std::push_heap(heap.begin(), end);
    }
  }
}

/// Calls visit(row, its keys, the entries of its first `count` keys, room for as many more).
template <class Visit>
void for_each_row(const Tensor& keys, int64_t count, double cycles, Workers& workers,
                  const Visit& visit) {
  const int64_t width = keys.dim(1);
  const auto run = [&]<class T, class Entry>(const T* all, Entry) {
    workers.parallel_for(keys.dim(0), cycles, [&](int64_t begin, int64_t end) {
      const std::shared_ptr<void> memory = allocate_recycled(2 * count * sizeof(Entry));
      const std::span<Entry> entries(static_cast<Entry*>(memory.get()), count);
      Pacer pacer(workers);
      for (int64_t row = begin; row < end; ++row) {
        pacer.advance(width);
        const std::span<const T> given(all + row * width, width);
        for (int64_t i = 0; i < std::ssize(entries); ++i) entries[i] = entry_of<Entry>(given[i], i);
        visit(row, given, entries, std::span(entries.data() + count, count));
      }
    });
  };
  visit_key(keys.dtype(), [&]<class T>(std::type_identity<T>) {
    if constexpr (sizeof(T) == 4) {
      if (width <= UINT32_MAX) return run(keys.data<T>(), ShortEntry{});
    }
    run(keys.data<T>(), LongEntry{});
  });
}

}  // namespace

void top_positions(const Tensor& keys, const Tensor& positions, bool sorted, Workers& workers) {
  if (positions.size() == 0) return;
  const int64_t count = positions.dim(1);
  const int64_t width = keys.dim(1);
  // In a shuffled row, about count * log(width / count) elements enter the heap.
  const auto kept = static_cast<double>(count);
  const auto all = static_cast<double>(width);
  const double heap_cycles = all / 2 + 15 * kept * (1 + std::log(all / kept)) * std::log2(kept + 1);
  const double sort_cycles = width <= kFewEntries ? all * (all + 8) : 3000 + 25 * all;
  const bool sorts_all = count == width || (sorted && sort_cycles < heap_cycles);
  auto* results = positions.data<int64_t>();
  const auto find = [&](int64_t row, auto given, auto entries, auto spare) {
    if (sorts_all) {
      entries = sort_entries(entries, spare, workers);
    } else {
      select_best(given, entries, workers);
      if (sorted) std::sort(entries.begin(), entries.end() - 1);
    }
    std::ranges::transform(entries.first(count), results + row * count,
                           [](auto entry) { return position_of(entry); });
  };
  for_each_row(keys, sorts_all ? width : count + 1, sorts_all ? sort_cycles : heap_cycles, workers,
               find);
}

void nth_positions(const Tensor& keys, const Tensor& positions, int64_t n, Workers& workers) {
  const int64_t width = keys.dim(1);
  auto* results = positions.data<int64_t>();
  for_each_row(keys, width, 200 + 12 * static_cast<double>(width), workers,
               [&](int64_t row, auto /*given*/, auto entries, auto /*spare*/) {
                 results[row] = position_of(select_entry(entries, width - 1 - n, workers));
               });
}

}  // namespace headrace::kernels
