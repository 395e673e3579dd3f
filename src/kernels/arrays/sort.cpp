#include "kernels/arrays/sort.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <string_view>

#include "base/dispatch.h"
#include "base/hash.h"
#include "kernels/arrays/ranks.h"
#include "kernels/interrupts.h"
#include "kernels/results.h"

namespace headrace::kernels {
namespace {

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

/// A hash table of positions in `elements`, by open addressing.
template <class T>
class PositionTable {
 public:
  explicit PositionTable(std::span<const T> elements)
      : elements_(elements),
        bits_(std::max(8, static_cast<int>(std::bit_width(2 * elements.size() + 1)))),
        memory_(empty_result(DType::I32, {int64_t{1} << bits_})),
        slots_(memory_.values<int32_t>()) {
    std::ranges::fill(slots_, -1);
  }

  /// The slot of `element`. It holds the position of an equal one, or else -1.
  int32_t& slot_of(const T& element, uint64_t hash) const {
    uint64_t slot = hash >> (64 - bits_);
    while (slots_[slot] >= 0 && elements_[slots_[slot]] != element)
      slot = (slot + 1) & (slots_.size() - 1);
    return slots_[slot];
  }

 private:
  std::span<const T> elements_;
  int bits_;
  Tensor memory_;
  std::span<int32_t> slots_;
};

/// NaN equals nothing, so it must stay out of a table, whose search for it would never end early.
template <class T>
bool is_nan(const T& element) {
  if constexpr (std::is_floating_point_v<T>) return std::isnan(element);
  return false;
}

template <class T>
constexpr bool kIsString = std::is_same_v<T, std::string>;

template <class T, class Place>
Tensor find_distinct(const Tensor& x, Place* places, Workers& workers) {
  const std::span<const T> elements = x.values<T>();
  const PositionTable<T> table(elements);
  // Hashing a string is most of the work on it, and all threads can share that.
  std::vector<uint64_t> hashes(kIsString<T> ? elements.size() : 0);
  workers.parallel_for(std::ssize(hashes), 40, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) hashes[i] = hash_of(elements[i]);
  });
  Place count = 0;
  Pacer pacer(workers);
  for (int32_t i = 0; i < std::ssize(elements); ++i) {
    pacer.advance();
    const T& element = elements[i];
    if (is_nan(element)) {
      places[i] = count++;
      continue;
    }
    int32_t& first = table.slot_of(element, kIsString<T> ? hashes[i] : hash_of(element));
    if (first < 0) first = i;
    places[i] = first == i ? count++ : places[first];
  }
  Tensor distinct = empty_result(x.dtype(), {count});
  T* kept = distinct.data<T>();
  for (int64_t i = 0, next = 0; next < count; ++i) {
    if (places[i] == next) kept[next++] = elements[i];
  }
  return distinct;
}

template <class T>
void find_absent(std::span<const T> x, std::span<const T> among, bool* absent, Workers& workers) {
  const PositionTable<T> table(among);
  Pacer pacer(workers);
  for (int32_t i = 0; i < std::ssize(among); ++i) {
    pacer.advance();
    if (!is_nan(among[i])) table.slot_of(among[i], hash_of(among[i])) = i;
  }
  workers.parallel_for(std::ssize(x), kIsString<T> ? 50 : 8, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) absent[i] = table.slot_of(x[i], hash_of(x[i])) < 0;
  });
}

/// Calls `f` with the type of the elements, for a dtype that `has_distinct_elements`.
template <class F>
auto visit_hashable(DType dtype, const F& f) {
  if (dtype == DType::String) return f(std::type_identity<std::string>{});
  return is_integer(dtype) ? visit_integer(dtype, f) : visit_float(dtype, f);
}

}  // namespace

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
  const Tensor places = empty_result(place_type, x.shape());
  const auto find = [&]<class T>(std::type_identity<T>) {
    return place_type == DType::I32 ? find_distinct<T>(x, places.data<int32_t>(), workers)
                                    : find_distinct<T>(x, places.data<int64_t>(), workers);
  };
  return {visit_hashable(x.dtype(), find), places};
}

void mark_absent(const Tensor& x, const Tensor& among, const Tensor& absent, Workers& workers) {
  require(among.size() <= INT32_MAX, "cannot search among {} elements", among.size());
  visit_hashable(x.dtype(), [&]<class T>(std::type_identity<T>) {
    find_absent<T>(x.values<T>(), among.values<T>(), absent.data<bool>(), workers);
  });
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
