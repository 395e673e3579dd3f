#include "kernels/arrays/sort.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <string_view>

#include "base/dispatch.h"
#include "base/hash.h"
#include "base/shape.h"
#include "kernels/arrays/ranks.h"
#include "kernels/interrupts.h"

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
  for (int64_t longest = length; longest > 0; longest /= 2) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t begin = found[i];
      const int64_t end = ends[i];
      const int64_t middle = (begin + end) >> 1;
      const T bound = table[std::min(middle, length - 1)];
      const bool precedes = kUpper ? !(keys[i] < bound) : bound < keys[i];
      const int64_t advances = -static_cast<int64_t>(precedes & (begin < end));
      found[i] = begin + ((middle + 1 - begin) & advances);
      ends[i] = middle + ((end - middle) & advances);
    }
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

void search_sorted(const Tensor& sorted, const Tensor& keys, const Tensor& positions, bool upper,
                   Workers& workers) {
  if (keys.size() == 0) return;
  const int64_t length = sorted.dim(1);
  const int64_t width = keys.dim(1);
  auto* out = positions.data<int64_t>();
  const int64_t groups = ceil_div(width, kSearchedTogether);
  const double cycles = 4.0 * kSearchedTogether * std::log2(length + 2);
  visit_key(keys.dtype(), [&]<class T>(std::type_identity<T>) {
    const auto search = upper ? search_together<T, true> : search_together<T, false>;
    const T* tables = sorted.data<T>();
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
