#include "kernels/arrays/sort.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <string_view>

#include "base/dispatch.h"
#include "base/hash.h"
#include "base/shape.h"
#include "kernels/interrupts.h"

namespace headrace::kernels {
namespace {

template <class F>
void visit_key(DType dtype, const F& f) {
  if (dtype == DType::I64) return f(std::type_identity<int64_t>{});
  if (dtype == DType::U64) return f(std::type_identity<uint64_t>{});
  visit_float(dtype, f);
}

/// An unsigned number that orders as `key` does.
template <class T>
uint64_t rank_of(T key) {
  constexpr uint64_t kSign = uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(key)) return ~uint64_t{0};
    const auto bits = std::bit_cast<uint64_t>(key == 0 ? 0.0 : static_cast<double>(key));
    return (bits & kSign) != 0 ? ~bits : bits | kSign;
  } else {
    return static_cast<uint64_t>(key) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

struct Entry {
  uint64_t rank;
  int64_t position;
  /// Greater keys come first, and earlier ones among equals.
  bool operator<(const Entry& other) const {
    return rank != other.rank ? rank > other.rank : position < other.position;
  }
};
using Entries = std::vector<Entry>;

/// Calls `f(row, entries, less)` for each row of `keys`. In long rows, `less` polls as it compares.
template <class F>
void for_each_row(const Tensor& keys, Workers& workers, const F& f) {
  const int64_t width = keys.dim(1);
  const auto process = [&](int64_t begin, int64_t end) {
    Entries entries(width);
    for (int64_t row = begin; row < end; ++row) {
      workers.poll();
      visit_key(keys.dtype(), [&]<class T>(std::type_identity<T>) {
        const T* first = keys.data<T>() + row * width;
        for (int64_t i = 0; i < width; ++i) entries[i] = {rank_of(first[i]), i};
      });
      constexpr int64_t kLongRow = 1 << 20;
      if (width < kLongRow) {
        f(row, entries, std::less<>());
      } else {
        Pacer pacer(workers);
        f(row, entries, pacer.paced(std::less<>()));
      }
    }
  };
  workers.parallel_for(keys.dim(0), 20.0 * static_cast<double>(width), process);
}

// Leaves the best `count` entries at the front, as a heap. The order of the steps is TensorFlow's,
// because it shows in TopK's unsorted results.
template <class Less>
void select_best(Entries& entries, int64_t count, Less less) {
  const auto begin = entries.begin();
  const auto end = begin + count;
  std::make_heap(begin, end + 1, less);
  std::pop_heap(begin, end + 1, less);
  for (auto next = end + 1; next != entries.end(); ++next) {
    if (!less(*next, *begin)) continue;
    std::pop_heap(begin, end, less);
    *(end - 1) = *next;
    std::push_heap(begin, end, less);
  }
}

/// The rows of a matrix as keys of a hash table.
class Rows {
 public:
  explicit Rows(const Tensor& matrix) : matrix_(matrix), width_(matrix.dim(1)) {}

  uint64_t hash(int64_t row) const {
    const std::hash<std::string_view> of_text;
    if (is_plain(matrix_.dtype())) return of_text(bytes(row));
    uint64_t result = 0;
    for (const std::string& text : strings(row)) result = hash_mix(result, of_text(text));
    return result;
  }

  bool equal(int64_t a, int64_t b) const {
    if (is_plain(matrix_.dtype())) return bytes(a) == bytes(b);
    return std::equal(strings(a).begin(), strings(a).end(), strings(b).begin());
  }

 private:
  std::string_view bytes(int64_t row) const {
    const size_t length = width_ * size_of(matrix_.dtype());
    return {static_cast<const char*>(matrix_.raw()) + row * length, length};
  }
  std::span<const std::string> strings(int64_t row) const {
    return matrix_.values<std::string>().subspan(row * width_, width_);
  }

  Tensor matrix_;
  int64_t width_;
};

constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

/// A number that is the same for equal elements, and whose high bits are well mixed.
template <class T>
uint64_t hash_of(const T& element) {
  if constexpr (std::is_same_v<T, std::string>) {
    return std::hash<std::string>()(element) * kGoldenRatio;
  } else {
    const uint64_t bits = rank_of(element);
    return (bits ^ (bits >> 32)) * kGoldenRatio;
  }
}

template <class T, class Place>
Tensor find_distinct(const Tensor& x, Place* places, Workers& workers) {
  const std::span<const T> elements = x.values<T>();
  // Open addressing. A slot holds the first position of an element, or -1.
  const int bits = static_cast<int>(std::bit_width(2 * elements.size() + 1));
  const Tensor table = Tensor::empty(DType::I32, {int64_t{1} << bits});
  const std::span<int32_t> slots = table.values<int32_t>();
  std::ranges::fill(slots, -1);
  Place count = 0;
  Pacer pacer(workers);
  for (int32_t i = 0; i < std::ssize(elements); ++i) {
    pacer.advance();
    const T& element = elements[i];
    if constexpr (std::is_floating_point_v<T>) {
      if (std::isnan(element)) {
        places[i] = count++;
        continue;
      }
    }
    uint64_t slot = hash_of(element) >> (64 - bits);
    while (slots[slot] >= 0 && elements[slots[slot]] != element)
      slot = (slot + 1) & (slots.size() - 1);
    if (slots[slot] < 0) slots[slot] = i;
    places[i] = slots[slot] == i ? count++ : places[slots[slot]];
  }
  Tensor distinct = Tensor::empty(x.dtype(), {count});
  T* kept = distinct.data<T>();
  for (int64_t i = 0, next = 0; next < count; ++i) {
    if (places[i] == next) kept[next++] = elements[i];
  }
  return distinct;
}

}  // namespace

void top_positions(const Tensor& keys, const Tensor& positions, bool sorted, Workers& workers) {
  if (positions.size() == 0) return;
  const int64_t count = positions.dim(1);
  const bool takes_all = count == keys.dim(1);
  for_each_row(keys, workers, [&](int64_t row, Entries& entries, auto less) {
    if (!takes_all) select_best(entries, count, less);
    if (sorted || takes_all) std::sort(entries.begin(), entries.begin() + count, less);
    int64_t* out = positions.data<int64_t>() + row * count;
    for (int64_t i = 0; i < count; ++i) out[i] = entries[i].position;
  });
}

void nth_positions(const Tensor& keys, const Tensor& positions, int64_t n, Workers& workers) {
  for_each_row(keys, workers, [&](int64_t row, Entries& entries, auto less) {
    const auto nth = entries.end() - 1 - n;
    std::nth_element(entries.begin(), nth, entries.end(), less);
    positions.data<int64_t>()[row] = nth->position;
  });
}

void search_sorted(const Tensor& sorted, const Tensor& keys, const Tensor& positions, bool upper,
                   Workers& workers) {
  const int64_t length = sorted.dim(1);
  const int64_t width = keys.dim(1);
  auto* out = positions.data<int64_t>();
  visit_key(keys.dtype(), [&]<class T>(std::type_identity<T>) {
    const T* table = sorted.data<T>();
    const T* sought = keys.data<T>();
    workers.parallel_for(keys.size(), 60, [&](int64_t begin, int64_t end) {
      Pacer pacer(workers);
      for (int64_t i = begin; i < end; ++i) {
        pacer.advance();
        const T* row = table + i / width * length;
        const auto precedes = [&](T bound) {
          return upper ? !(sought[i] < bound) : bound < sought[i];
        };
        out[i] = std::partition_point(row, row + length, precedes) - row;
      }
    });
  });
}

void find_repeats(const Tensor& rows, const Tensor& first, const Tensor& earlier,
                  Workers& workers) {
  const Rows keys(rows);
  const int64_t count = rows.dim(0);
  auto* firsts = first.data<int64_t>();
  auto* earliers = earlier.data<int64_t>();
  // Open addressing. A slot holds the latest row with its key.
  const auto capacity = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * count + 1)));
  const Tensor table = Tensor::empty(DType::I64, {capacity});
  const std::span<int64_t> slots = table.values<int64_t>();
  std::fill(slots.begin(), slots.end(), -1);
  const int64_t steps_per_row = rows.dim(1) + 1;
  Pacer pacer(workers);
  for (int64_t row = 0; row < count; ++row) {
    pacer.advance(steps_per_row);
    uint64_t slot = keys.hash(row) & (capacity - 1);
    while (slots[slot] >= 0 && !keys.equal(slots[slot], row)) slot = (slot + 1) & (capacity - 1);
    const int64_t previous = slots[slot];
    firsts[row] = previous < 0 ? row : firsts[previous];
    earliers[row] = previous < 0 ? 0 : earliers[previous] + 1;
    slots[slot] = row;
  }
}

bool has_distinct_elements(DType dtype) {
  return is_integer(dtype) || dtype == DType::F32 || dtype == DType::F64 || dtype == DType::String;
}

std::vector<Tensor> distinct_elements(const Tensor& x, DType place_type, Workers& workers) {
  require(x.size() <= INT32_MAX, "cannot find the distinct ones among {} elements", x.size());
  const Tensor places = Tensor::empty(place_type, x.shape());
  const auto find = [&]<class T>(std::type_identity<T>) {
    return place_type == DType::I32 ? find_distinct<T>(x, places.data<int32_t>(), workers)
                                    : find_distinct<T>(x, places.data<int64_t>(), workers);
  };
  if (x.dtype() == DType::String) return {find(std::type_identity<std::string>{}), places};
  return {is_integer(x.dtype()) ? visit_integer(x.dtype(), find) : visit_float(x.dtype(), find),
          places};
}

Tensor true_coordinates(const Tensor& mask, Workers& workers) {
  const std::span<const bool> flags = mask.values<bool>();
  Tensor result =
      Tensor::empty(DType::I64, {std::count(flags.begin(), flags.end(), true), mask.rank()});
  auto* out = result.data<int64_t>();
  Pacer pacer(workers);
  if (mask.rank() == 1) {
    // Each position is written, and kept only if its flag is set, so that no branch is
    // mispredicted.
    const int64_t* end = out + result.size();
    for (int64_t i = 0; out != end; ++i) {
      pacer.advance();
      *out = i;
      out += flags[i] ? 1 : 0;
    }
    return result;
  }
  const Shape& shape = mask.shape();
  Shape at(shape.size(), 0);
  for (bool flag : flags) {
    pacer.advance();
    if (flag) out = std::copy(at.begin(), at.end(), out);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++at[axis] < shape[axis]) break;
      at[axis] = 0;
    }
  }
  return result;
}

std::vector<Tensor> positions_by_id(const Tensor& ids, int64_t count) {
  std::vector<std::vector<int64_t>> groups(count);
  int64_t position = 0;
  for (int64_t id : ids.values<int64_t>()) {
    require(id >= 0 && id < count, "element {} names partition {}, which is not in [0, {})",
            position, id, count);
    groups[id].push_back(position++);
  }
  std::vector<Tensor> result;
  result.reserve(count);
  for (const std::vector<int64_t>& group : groups) result.push_back(Tensor::of(group));
  return result;
}

}  // namespace headrace::kernels
