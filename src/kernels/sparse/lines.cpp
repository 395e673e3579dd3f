#include "kernels/sparse/lines.h"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "kernels/interrupts.h"
#include "kernels/results.h"
#include "kernels/rows.h"
#include "kernels/sparse/groups.h"
#include "kernels/sparse/matching.h"

namespace headrace::kernels {
namespace {

int64_t start_of(const Lines& lines, int64_t line) { return line < 0 ? 0 : lines.splits[line]; }

// Line -1 stands for one that is left out.
int64_t length_of(const Lines& lines, int64_t line) {
  return line < 0 ? 0 : lines.splits[line + 1] - lines.splits[line];
}

Index head_of(const Lines& first, const Lines& second, const Merged& pairs, int64_t pair) {
  const int64_t own = pairs.in_first[pair];
  return own >= 0 ? first.heads[own] : second.heads[pairs.in_second[pair]];
}

int64_t offset_of(Index head, const Shape& strides) {
  return std::inner_product(strides.begin(), strides.end(), head.begin(), int64_t{0});
}

Shape shape_of_heads(const Lines& sets) {
  require(sets.shape.size() >= 2, "sets must have rank 2 or more, but have shape {}", sets.shape);
  return {sets.shape.begin(), sets.shape.end() - 1};
}

// Members are int64 or views of strings.
template <class Member>
using Stored = std::conditional_t<std::is_integral_v<Member>, int64_t, std::string>;

// Turns lines into sorted lists without repeats. For one thread.
template <class Member>
class SetMaker {
 public:
  SetMaker(const Lines& lines, Workers& workers)
      : lines_(&lines), values_(lines.values.data<Stored<Member>>()), pacer_(workers) {}

  // The result lasts until the next call.
  std::span<const Member> operator()(int64_t line) {
    members_.clear();
    for (const auto& value :
         std::span(values_ + start_of(*lines_, line), length_of(*lines_, line))) {
      pacer_.advance();
      // Most repeats are caught here, and so need no sorting.
      size_t& seen = recent_[std::hash<Member>()(value) % recent_.size()];
      if (seen < members_.size() && members_[seen] == value) continue;
      seen = members_.size();
      members_.emplace_back(value);
    }
    std::sort(members_.begin(), members_.end(), pacer_.paced(std::less<Member>()));
    members_.erase(std::unique(members_.begin(), members_.end()), members_.end());
    return members_;
  }

 private:
  const Lines* lines_;
  const Stored<Member>* values_;
  Pacer pacer_;
  std::vector<Member> members_;
  std::array<size_t, 256> recent_{};  // By hash, a position that may hold the member.
};

// The cost of making a set of each of `count` lines, which hold `values` in all.
double cycles_per_set(int64_t values, int64_t count) {
  return 50 + 20 * static_cast<double>(values) / static_cast<double>(std::max<int64_t>(count, 1));
}

template <class Member>
void append_combined(std::span<const Member> a, std::span<const Member> b, SetOperation operation,
                     std::vector<Member>& result) {
  const auto end = std::back_inserter(result);
  if (operation == SetOperation::SecondOnly) std::swap(a, b);
  if (operation == SetOperation::Union) {
    std::ranges::set_union(a, b, end);
  } else if (operation == SetOperation::Intersection) {
    std::ranges::set_intersection(a, b, end);
  } else {
    std::ranges::set_difference(a, b, end);
  }
}

template <class Member>
Tensors combine(const Lines& first, const Lines& second, SetOperation operation, Workers& workers) {
  const Merged pairs = merge_entries(first.heads, second.heads, workers);
  const int64_t count = std::ssize(pairs.in_first);
  const double cycles = cycles_per_set(first.values.size() + second.values.size(), count);
  // The pairs go in blocks, each with a list of its own for its results.
  constexpr int64_t kBlock = 16;
  std::vector<std::vector<Member>> blocks(ceil_div(count, kBlock));
  Shape splits(count + 1);
  workers.parallel_for(std::ssize(blocks), kBlock * cycles, [&](int64_t begin, int64_t end) {
    SetMaker<Member> first_set(first, workers);
    SetMaker<Member> second_set(second, workers);
    for (int64_t pair = begin * kBlock; pair < std::min(end * kBlock, count); ++pair) {
      std::vector<Member>& results = blocks[pair / kBlock];
      const int64_t before = std::ssize(results);
      append_combined(first_set(pairs.in_first[pair]), second_set(pairs.in_second[pair]), operation,
                      results);
      splits[pair + 1] = std::ssize(results) - before;
    }
  });
  Shape shape = first.shape;
  shape.back() = std::ranges::max(splits);
  std::partial_sum(splits.begin(), splits.end(), splits.begin());

  const int64_t rank = std::ssize(shape);
  const Tensor indices = empty_result(DType::I64, {splits.back(), rank});
  const Tensor values = empty_result(first.values.dtype(), {splits.back()});
  workers.parallel_for(std::ssize(blocks), kBlock * cycles, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      std::ranges::copy(blocks[block], values.data<Stored<Member>>() + splits[block * kBlock]);
    }
    int64_t* next = indices.data<int64_t>() + splits[begin * kBlock] * rank;
    for (int64_t pair = begin * kBlock; pair < std::min(end * kBlock, count); ++pair) {
      for (int64_t place = 0; place < splits[pair + 1] - splits[pair]; ++place) {
        next = std::ranges::copy(head_of(first, second, pairs, pair), next).out;
        *next++ = place;
      }
    }
  });
  return {indices, values, Tensor::of(shape)};
}

template <class Member>
Tensor count_distinct(const Lines& sets, Workers& workers) {
  Tensor sizes = Tensor::zeros(DType::I32, shape_of_heads(sets));
  auto* cells = sizes.data<int32_t>();
  const Shape strides = strides_of(sizes.shape());
  const int64_t count = sets.heads.size();
  const double cycles = cycles_per_set(sets.values.size(), count);
  workers.parallel_for(count, cycles, [&](int64_t begin, int64_t end) {
    SetMaker<Member> set(sets, workers);
    for (int64_t line = begin; line < end; ++line) {
      cells[offset_of(sets.heads[line], strides)] = static_cast<int32_t>(set(line).size());
    }
  });
  return sizes;
}

// A line's values, each as its bytes.
void read_bytes(const Lines& lines, int64_t line, std::vector<std::string_view>& elements) {
  const int64_t start = start_of(lines, line);
  const int64_t end = start + length_of(lines, line);
  const Tensor& values = lines.values;
  elements.clear();
  if (values.dtype() == DType::String) {
    elements.assign(values.data<std::string>() + start, values.data<std::string>() + end);
    return;
  }
  const size_t width = size_of(values.dtype());
  for (int64_t i = start; i < end; ++i) {
    elements.emplace_back(static_cast<const char*>(values.raw()) + i * width, width);
  }
}

// `costs` is room to work in.
int64_t levenshtein(std::span<const std::string_view> a, std::span<const std::string_view> b,
                    Shape& costs, Pacer& pacer) {
  costs.resize(b.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (std::string_view element : a) {
    pacer.advance(std::ssize(costs));
    int64_t diagonal = costs[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const int64_t replaced = diagonal + (element == b[j] ? 0 : 1);
      diagonal = costs[j + 1];
      costs[j + 1] = std::min({replaced, costs[j] + 1, diagonal + 1});
    }
  }
  return costs.back();
}

}  // namespace

Lines Lines::of_sparse(const Sparse& sparse, Workers& workers) {
  const Indices& indices = sparse.indices;
  const int64_t axes = indices.rank() - 1;
  const Coordinates heads = Coordinates::leading(indices, axes);
  Shape starts;
  for (int64_t i = 0; i < indices.size(); ++i) {
    int64_t axis = 0;
    while (i > 0 && axis < axes && indices[i - 1][axis] == indices[i][axis]) ++axis;
    if (i > 0 && axis == axes) continue;
    if (i > 0 && indices[i - 1][axis] > indices[i][axis]) {
      const Shape order = sorted_entries(heads, workers);
      return of_sparse({take_rows(indices.matrix(), order, workers),
                        take_rows(sparse.values, order, workers), Tensor::of(sparse.shape)},
                       workers);
    }
    starts.push_back(i);
  }
  const Indices matrix(heads.rows(starts));
  starts.push_back(indices.size());
  return {sparse.shape, matrix, std::move(starts), sparse.values};
}

Lines Lines::of_dense(const Tensor& dense) {
  require(dense.rank() >= 2, "sets must have rank 2 or more, but have shape {}", dense.shape());
  const Shape& shape = dense.shape();
  const int axes = dense.rank() - 1;
  const int64_t count = dense.size() == 0 ? 0 : dense.size() / shape.back();
  const Tensor heads = empty_result(DType::I64, {count, axes});
  auto* rows = heads.data<int64_t>();
  Shape splits(count + 1);
  for (int64_t line = 0; line < count; ++line) {
    splits[line + 1] = (line + 1) * shape.back();
    int64_t rest = line;
    for (int axis = axes; axis-- > 0; rest /= shape[axis]) {
      rows[line * axes + axis] = rest % shape[axis];
    }
  }
  return {shape, Indices(heads), std::move(splits), dense.reshaped({dense.size()})};
}

Tensors combine_sets(const Lines& first, const Lines& second, SetOperation operation,
                     Workers& workers) {
  require(shape_of_heads(first) == shape_of_heads(second),
          "sets of shapes {} and {} do not pair up", first.shape, second.shape);
  return first.values.dtype() == DType::String
             ? combine<std::string_view>(first, second, operation, workers)
             : combine<int64_t>(first, second, operation, workers);
}

Tensor count_members(const Lines& sets, Workers& workers) {
  sets.heads.check_inside(shape_of_heads(sets));
  return sets.values.dtype() == DType::String ? count_distinct<std::string_view>(sets, workers)
                                              : count_distinct<int64_t>(sets, workers);
}

Tensor line_distances(const Sparse& hypothesis, const Sparse& truth, bool normalize,
                      Workers& workers) {
  require(truth.shape.size() >= 2 && truth.shape.size() == hypothesis.shape.size(),
          "shapes {} and {} must have one rank, of 2 or more", hypothesis.shape, truth.shape);
  Shape shape(truth.shape.size() - 1);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = std::max(hypothesis.shape[axis], truth.shape[axis]);
  }
  Tensor distances = Tensor::zeros(DType::F32, shape);
  for (const Sparse* side : {&hypothesis, &truth}) {
    side->indices.check_inside(joined(shape, Shape{std::numeric_limits<int64_t>::max()}));
    const DType dtype = side->values.dtype();
    require(is_plain(dtype) || dtype == DType::String, "cannot compare values of {}", dtype);
  }
  const Lines guessed = Lines::of_sparse(hypothesis, workers);
  const Lines right = Lines::of_sparse(truth, workers);
  const Merged pairs = merge_entries(guessed.heads, right.heads, workers);
  const int64_t count = std::ssize(pairs.in_first);
  const auto mean_length = [&](const Lines& lines) {
    return 1 + static_cast<double>(lines.values.size()) / static_cast<double>(count + 1);
  };
  const Shape strides = strides_of(shape);
  auto* cells = distances.data<float>();
  const double cycles = 50 + 10 * mean_length(guessed) * mean_length(right);
  workers.parallel_for(count, cycles, [&](int64_t begin, int64_t end) {
    std::vector<std::string_view> a;
    std::vector<std::string_view> b;
    Shape costs;
    Pacer pacer(workers);
    for (int64_t pair = begin; pair < end; ++pair) {
      read_bytes(guessed, pairs.in_first[pair], a);
      read_bytes(right, pairs.in_second[pair], b);
      cells[offset_of(head_of(guessed, right, pairs, pair), strides)] =
          static_cast<float>(levenshtein(a, b, costs, pacer)) /
          (normalize ? static_cast<float>(b.size()) : 1);
    }
  });
  return distances;
}

}  // namespace headrace::kernels
