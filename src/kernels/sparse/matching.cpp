#include "kernels/sparse/matching.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <ranges>

#include "kernels/interrupts.h"
#include "kernels/results.h"
#include "kernels/rows.h"
#include "kernels/sparse/groups.h"
#include "kernels/vectors.h"
#include "kernels/with_rank.h"

namespace headrace::kernels {
namespace {

/// The rows of a matrix of indices. `Rank` is a number, or one of the constants of `with_rank`.
template <class Rank>
struct Rows {
  Rows(const Indices& indices, Rank axes)
      : first(indices.matrix().data<int64_t>()), count(indices.size()), rank(axes) {}

  HR_INLINE const int64_t* operator[](int64_t i) const { return first + i * rank; }

  /// Lexicographic order, without a branch: a merge could not predict it.
  HR_INLINE bool precedes(const int64_t* a, const int64_t* b) const {
    bool result = false;
    for (int64_t axis = rank; axis-- > 0;)
      result = (a[axis] < b[axis]) | ((a[axis] == b[axis]) & result);
    return result;
  }

  /// The first row of [begin, end) that does not precede `index`, if they are sorted.
  int64_t lower_bound(int64_t begin, int64_t end, const int64_t* index) const {
    const auto numbers = std::views::iota(begin, end);
    return begin + (std::ranges::partition_point(
                        numbers, [&](int64_t i) { return precedes((*this)[i], index); }) -
                    numbers.begin());
  }

  /// Whether no row of [begin, end) precedes the one before it.
  bool are_sorted(int64_t begin, int64_t end) const {
    int64_t falls = 0;
    with_vectors([&falls, rows = *this, begin, end](auto /*width*/) HR_INLINE {
      int64_t count = 0;
      for (int64_t i = begin + 1; i < end; ++i)
        count += rows.precedes(rows[i], rows[i - 1]) ? 1 : 0;
      falls = count;
    });
    return falls == 0;
  }

  const int64_t* first;
  int64_t count;
  Rank rank;
};

/// Each row as one number that compares as the row does, if its coordinates are small enough.
std::optional<Indices> packed(const Indices& indices, Workers& workers) {
  const Tensor keys = empty_result(DType::I64, {indices.size(), 1});
  std::atomic<bool> fits = true;
  with_rank(indices.rank(), [&](auto rank) {
    workers.parallel_for(indices.size(), 1.0 * rank, [&](int64_t begin, int64_t end) {
      with_vectors([&, rows = Rows(indices, rank), to = keys.data<int64_t>(), begin,
                    end](auto /*width*/) HR_INLINE {
        const int64_t bits = 63 / rows.rank;
        uint64_t all = 0;
        for (int64_t i = begin; i < end; ++i) {
          uint64_t key = 0;
          for (int64_t axis = 0; axis < rows.rank; ++axis) {
            const uint64_t biased = rows[i][axis] + (uint64_t{1} << (bits - 1));
            key = key << bits | biased;
            all |= biased;
          }
          to[i] = static_cast<int64_t>(key);
        }
        if (all >> bits != 0) fits = false;
      });
    });
  });
  return fits ? std::optional(Indices(keys)) : std::nullopt;
}

/// Two lists of one rank, packed if both can be. A step of a merge then makes one comparison.
std::pair<Indices, Indices> for_comparison(const Indices& a, const Indices& b, Workers& workers) {
  constexpr int64_t kMostAxes = 8;
  if (a.rank() < 2 || a.rank() > kMostAxes) return {a, b};
  const std::optional<Indices> keys_of_a = packed(a, workers);
  const std::optional<Indices> keys_of_b = keys_of_a ? packed(b, workers) : std::nullopt;
  if (!keys_of_a || !keys_of_b) return {a, b};
  return {*keys_of_a, *keys_of_b};
}

bool is_sorted(const Indices& indices, Workers& workers) {
  std::atomic<bool> result = true;
  with_rank(indices.rank(), [&](auto rank) {
    const Rows rows(indices, rank);
    workers.parallel_for(rows.count, 2.0 * rank, [&](int64_t begin, int64_t end) {
      if (!rows.are_sorted(std::max<int64_t>(begin - 1, 0), end)) result = false;
    });
  });
  return result;
}

/// Sets found[i] for the rows [begin, end) of `wanted` as `find_entries` does. `among` is sorted.
template <class Rank>
void find_sorted(Rows<Rank> wanted, int64_t begin, int64_t end, Rows<Rank> among, int64_t* found) {
  const int64_t absent = among.count;
  if (!wanted.are_sorted(begin, end)) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = among.lower_bound(0, among.count, wanted[i]);
      found[i] = row < absent && !among.precedes(wanted[i], among[row]) ? row : absent;
    }
    return;
  }
  const int64_t first = among.lower_bound(0, absent, wanted[begin]);
  // If few rows of `among` lie in this range, they are searched for instead.
  constexpr int64_t kStepsPerSearch = 12;
  const int64_t few = std::min(first + (end - begin) / kStepsPerSearch, absent);
  if (few == absent || among.precedes(wanted[end - 1], among[few])) {
    std::fill(found + begin, found + end, absent);
    for (int64_t row = first, i = begin; row < few && i < end; ++row) {
      for (i = wanted.lower_bound(i, end, among[row]);
           i < end && !among.precedes(among[row], wanted[i]); ++i)
        found[i] = row;
    }
    return;
  }
  // Each step writes an answer, which stands unless `among` is behind.
  int64_t i = begin;
  for (int64_t row = first; i < end && row < absent;) {
    const bool is_behind = among.precedes(among[row], wanted[i]);
    const int64_t lacks = -static_cast<int64_t>(among.precedes(wanted[i], among[row]));
    found[i] = row + ((absent - row) & lacks);
    row += static_cast<int64_t>(is_behind);
    i += static_cast<int64_t>(!is_behind);
  }
  std::fill(found + i, found + end, absent);
}

void find_all(const Indices& wanted, const Indices& among, const Tensor& positions,
              Workers& workers) {
  const Shape order = is_sorted(among, workers)
                          ? Shape()
                          : sorted_entries(Coordinates::leading(among, among.rank()), workers);
  const Indices sorted(order.empty() ? among.matrix() : take_rows(among.matrix(), order, workers));
  auto* found = positions.data<int64_t>();
  with_rank(among.rank(), [&](auto rank) {
    constexpr int64_t kPart = 1 << 11;
    workers.parallel_for(wanted.size(), 20, [&](int64_t begin, int64_t end) {
      Pacer pacer(workers);
      for (int64_t first = begin; first < end; first += kPart) {
        pacer.advance(kPart);
        find_sorted(Rows(wanted, rank), first, std::min(first + kPart, end), Rows(sorted, rank),
                    found);
      }
      for (int64_t i = begin; i < end && !order.empty(); ++i) {
        if (found[i] < among.size()) found[i] = order[found[i]];
      }
    });
  });
}

/// Fills the fields of `Merged`, which have room for all entries, and gives their length.
int64_t merge(const Indices& first, const Indices& second, int64_t* in_first, int64_t* in_second,
              Workers& workers) {
  HR_ASSERT(first.rank() == second.rank());
  const std::pair<Indices, Indices> keys = for_comparison(first, second, workers);
  return with_rank(keys.first.rank(), [&](auto rank) {
    const Rows a(keys.first, rank);
    const Rows b(keys.second, rank);
    Pacer pacer(workers);
    int64_t count = 0;
    int64_t i = 0;
    int64_t j = 0;
    for (; i < a.count && j < b.count; ++count) {
      pacer.advance();
      const auto takes_first = static_cast<int64_t>(!a.precedes(b[j], a[i]));
      const auto takes_second = static_cast<int64_t>(!a.precedes(a[i], b[j]));
      in_first[count] = i | (takes_first - 1);
      in_second[count] = j | (takes_second - 1);
      i += takes_first;
      j += takes_second;
    }
    for (; i < a.count || j < b.count; ++count) {
      in_first[count] = i < a.count ? i++ : -1;
      in_second[count] = j < b.count ? j++ : -1;
    }
    return count;
  });
}

/// The first `count` elements of a vector, which they keep alive.
Tensor front_of(const Tensor& vector, int64_t count) {
  return Tensor::borrow(vector.dtype(), {count}, vector.raw(), vector.owner());
}

}  // namespace

Merged merge_entries(const Indices& first, const Indices& second, Workers& workers) {
  const int64_t most = first.size() + second.size();
  require_room(most, 2 * sizeof(int64_t));
  Merged merged{Shape(most), Shape(most)};
  const int64_t count =
      merge(first, second, merged.in_first.data(), merged.in_second.data(), workers);
  merged.in_first.resize(count);
  merged.in_second.resize(count);
  return merged;
}

Tensors unite(const Sparse& first, const Sparse& second, Workers& workers) {
  require(first.shape == second.shape, "the shapes differ: {} and {}", first.shape, second.shape);
  const Tensor first_positions =
      empty_result(DType::I64, {first.indices.size() + second.indices.size()});
  const Tensor second_positions = empty_result(DType::I64, first_positions.shape());
  auto* in_first = first_positions.data<int64_t>();
  auto* in_second = second_positions.data<int64_t>();
  const int64_t count = merge(first.indices, second.indices, in_first, in_second, workers);
  const Tensor indices = empty_result(DType::I64, {count, first.indices.rank()});
  with_rank(first.indices.rank(), [&](auto rank) {
    workers.parallel_for(count, 2.0 * rank, [&](int64_t begin, int64_t end) {
      const std::array sides = {Rows(first.indices, rank), Rows(second.indices, rank)};
      const std::array positions = {in_first, in_second};
      auto* next = indices.data<int64_t>() + begin * rank;
      for (int64_t i = begin; i < end; ++i) {
        const size_t side = in_first[i] < 0 ? 1 : 0;
        const int64_t* index = sides[side][positions[side][i]];
        for (int64_t axis = 0; axis < rank; ++axis) *next++ = index[axis];
      }
    });
  });
  return {indices, front_of(first_positions, count), front_of(second_positions, count)};
}

void find_entries(const Indices& wanted, const Indices& among, const Tensor& positions,
                  Workers& workers) {
  require(wanted.rank() == among.rank(), "indices of shapes {} and {} differ in rank",
          wanted.matrix().shape(), among.matrix().shape());
  const auto [wanted_keys, among_keys] = for_comparison(wanted, among, workers);
  find_all(wanted_keys, among_keys, positions, workers);
}

}  // namespace headrace::kernels
