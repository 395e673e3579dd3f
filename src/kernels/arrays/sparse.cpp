#include "kernels/arrays/sparse.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "kernels/arrays/sort.h"
#include "kernels/interrupts.h"
#include "kernels/results.h"
#include "kernels/rows.h"
#include "kernels/with_rank.h"

namespace headrace::kernels {
namespace {

// A sparse tensor may be far larger than any dense one.
int64_t cell_count(const Shape& shape) {
  int64_t count = 1;
  for (int64_t extent : shape) {
    require(extent >= 0 && !__builtin_mul_overflow(count, extent, &count), "shape {} is invalid",
            shape);
  }
  return count;
}

int64_t offset_of(Index index, const Shape& shape) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) offset = offset * shape[axis] + index[axis];
  return offset;
}

}  // namespace

bool precedes(Index a, Index b) {
  return std::lexicographical_compare(a.begin(), a.end(), b.begin(), b.end());
}

bool same(Index a, Index b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

Indices::Indices(const Tensor& matrix)
    : matrix_(of_rank(matrix, 2, "indices")), data_(matrix.data<int64_t>()), rank_(matrix.dim(1)) {}

Shape Indices::order(Workers& workers) const {
  require_room(size(), sizeof(int64_t));
  Shape order(size());
  std::iota(order.begin(), order.end(), 0);
  Pacer pacer(workers);
  const auto less = [&](int64_t a, int64_t b) {
    pacer.advance();
    return precedes((*this)[a], (*this)[b]) || (a < b && same((*this)[a], (*this)[b]));
  };
  if (!std::is_sorted(order.begin(), order.end(), less))
    std::sort(order.begin(), order.end(), less);
  return order;
}

void Indices::check_inside(const Shape& shape) const {
  require(rank_ == std::ssize(shape), "indices of rank {} do not fit shape {}", rank_, shape);
  for (int64_t i = 0; i < size() && rank_ > 0; ++i) {
    const Index index = (*this)[i];
    for (int64_t axis = 0; axis < rank_; ++axis) {
      if (index[axis] >= 0 && index[axis] < shape[axis]) continue;
      fail("indices[{}] = {} is outside shape {}", i, Shape(index.begin(), index.end()), shape);
    }
  }
}

void Indices::check_ordered() const {
  for (int64_t i = 1; i < size(); ++i) {
    const Index index = (*this)[i];
    if (precedes((*this)[i - 1], index)) continue;
    fail("indices[{}] = {} is {}", i, Shape(index.begin(), index.end()),
         same((*this)[i - 1], index) ? "repeated" : "out of order; use tf.sparse.reorder");
  }
}

Sparse::Sparse(const Tensor& index_matrix, const Tensor& value_vector, const Tensor& shape_vector)
    : indices(index_matrix),
      values(of_rank(value_vector, 1, "values")),
      shape(to_ints(of_rank(shape_vector, 1, "the dense shape"))) {
  require(indices.size() == values.size(), "there are {} indices for {} values", indices.size(),
          values.size());
  require(!shape.empty() && indices.rank() == std::ssize(shape) && shape.size() <= kMaxRank &&
              *std::min_element(shape.begin(), shape.end()) >= 0,
          "indices of rank {} do not fit shape {}", indices.rank(), shape);
}

void Entries::add(Index index, int64_t source) {
  flat_indices.insert(flat_indices.end(), index.begin(), index.end());
  sources.push_back(source);
}

Tensor Entries::indices(int64_t rank) const {
  return Tensor::of(flat_indices, {std::ssize(sources), rank});
}

Tensors Entries::to_sparse(const Tensor& values, const Shape& shape, Workers& workers) const {
  return {indices(std::ssize(shape)), take_rows(values, sources, workers), Tensor::of(shape)};
}

void sparse_to_dense(const Indices& indices, const Tensor& values, const Tensor& otherwise,
                     bool must_be_ordered, const Tensor& dense, Workers& workers) {
  if (must_be_ordered) indices.check_ordered();
  const Shape& shape = dense.shape();
  require(values.rank() == 0 || values.shape() == Shape{indices.size()},
          "values of shape {} do not fit {} indices", values.shape(), indices.size());
  indices.check_inside(shape);
  fill_rows(dense, single(otherwise, "the default value"), workers);
  Shape places(indices.size());
  for (int64_t i = 0; i < indices.size(); ++i) places[i] = offset_of(indices[i], shape);
  Workers alone;
  put_rows(dense, places, values, must_be_ordered ? workers : alone);
}

void sparse_reshape(const Indices& indices, const Shape& shape, Shape wanted, Outputs out,
                    Workers& workers) {
  const int64_t cells = cell_count(shape);
  if (const auto unknown = std::find(wanted.begin(), wanted.end(), -1); unknown != wanted.end()) {
    *unknown = 1;
    require(cell_count(wanted) > 0, "cannot infer an extent of an empty shape");
    *unknown = cells / cell_count(wanted);
  }
  require(cell_count(wanted) == cells, "cannot reshape {} to {}", shape, wanted);
  std::copy(wanted.begin(), wanted.end(), out[1].data<int64_t>());
  const int64_t rank = std::ssize(wanted);
  if (indices.rank() != std::ssize(shape) || rank == 0 || cells == 0)
    return indices.check_inside(shape);
  std::atomic<bool> all_inside = true;
  with_rank(indices.rank(), [&](auto axes) {
    workers.parallel_for(indices.size(), 10.0 * rank, [&](int64_t begin, int64_t end) {
      bool is_inside = true;
      for (int64_t i = begin; i < end; ++i) {
        const int64_t* from = indices[i].data();
        uint64_t offset = 0;
        for (int64_t axis = 0; axis < axes; ++axis) {
          is_inside &= static_cast<uint64_t>(from[axis]) < static_cast<uint64_t>(shape[axis]);
          offset = offset * shape[axis] + from[axis];
        }
        int64_t* to = out[0].data<int64_t>() + i * rank;
        for (int64_t axis = rank - 1; axis > 0; --axis) {
          const auto extent = static_cast<uint64_t>(wanted[axis]);
          to[axis] = static_cast<int64_t>(offset % extent);
          offset /= extent;
        }
        to[0] = static_cast<int64_t>(offset);
      }
      if (!is_inside) all_inside = false;
    });
  });
  if (!all_inside) indices.check_inside(shape);
}

Tensors sparse_slice(const Sparse& sparse, const Shape& start, const Shape& size,
                     Workers& workers) {
  const size_t rank = sparse.shape.size();
  require(start.size() == rank && size.size() == rank, "cannot slice shape {} from {} by {}",
          sparse.shape, start, size);
  Shape shape(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    require(start[axis] >= 0 && size[axis] >= 0, "cannot slice from {} by {}", start, size);
    shape[axis] = std::clamp<int64_t>(sparse.shape[axis] - start[axis], 0, size[axis]);
  }
  const int64_t count = sparse.indices.size();
  const Tensor inside = empty_result(DType::Bool, {count});
  with_rank(sparse.indices.rank(), [&](auto axes) {
    workers.parallel_for(count, 2.0 * axes, [&](int64_t begin, int64_t end) {
      bool* flags = inside.data<bool>();
      const int64_t* index = sparse.indices[begin].data();
      for (int64_t i = begin; i < end; ++i, index += axes) {
        bool is_inside = true;
        for (int64_t axis = 0; axis < axes; ++axis) {
          const uint64_t offset = static_cast<uint64_t>(index[axis]) - start[axis];
          is_inside &= index[axis] >= start[axis];
          is_inside &= offset < static_cast<uint64_t>(size[axis]);
        }
        flags[i] = is_inside;
      }
    });
  });
  const Tensor kept = true_coordinates(inside, workers);
  const Tensor moved = take_rows(sparse.indices.matrix(), kept.values<int64_t>(), workers);
  workers.parallel_for(kept.size(), 2.0 * rank, [&](int64_t begin, int64_t end) {
    int64_t* next = moved.data<int64_t>() + begin * rank;
    for (int64_t i = begin; i < end; ++i) {
      for (const int64_t first : start) *next++ -= first;
    }
  });
  return {moved, take_rows(sparse.values, kept.values<int64_t>(), workers), Tensor::of(shape)};
}

Tensors sparse_concat(const std::vector<Sparse>& parts, int64_t axis, Workers& workers) {
  Shape shape = parts.at(0).shape;
  axis = normalize_axis(axis, static_cast<int>(shape.size()));
  shape[axis] = 0;
  Tensors all_indices;
  Tensors all_values;
  for (const Sparse& part : parts) {
    Shape expected = shape;
    if (part.shape.size() == shape.size()) expected[axis] = part.shape[axis];
    require(part.shape == expected, "cannot join shapes {} and {}", parts[0].shape, part.shape);
    part.indices.check_inside(part.shape);
    const int64_t offset = shape[axis];
    require(!__builtin_add_overflow(offset, part.shape[axis], &shape[axis]), "the shape overflows");
    const Tensor& moved = all_indices.emplace_back(part.indices.matrix().clone());
    for (int64_t i = 0; i < moved.dim(0); ++i)
      moved.data<int64_t>()[i * moved.dim(1) + axis] += offset;
    all_values.push_back(part.values);
  }
  const Indices indices(join_rows(all_indices));
  const Shape order = indices.order(workers);
  return {take_rows(indices.matrix(), order, workers),
          take_rows(join_rows(all_values), order, workers), Tensor::of(shape)};
}

Tensors sparse_split(const Sparse& sparse, int64_t axis, int64_t count, Workers& workers) {
  axis = normalize_axis(axis, static_cast<int>(sparse.shape.size()));
  const int64_t extent = sparse.shape[axis];
  require(count >= 1 && count <= extent, "cannot split an axis of {} in {}", extent, count);
  require_room(count, 1024);
  Tensors results(3 * count);
  Shape start(sparse.shape.size());
  Shape size = sparse.shape;
  for (int64_t part = 0; part < count; ++part, start[axis] += size[axis]) {
    workers.poll();
    size[axis] = extent / count + (part < extent % count ? 1 : 0);
    const Tensors slice = sparse_slice(sparse, start, size, workers);
    for (int64_t k = 0; k < 3; ++k) results[k * count + part] = slice[k];
  }
  return results;
}

namespace {

/// `fill_empty_rows` if there are entries, all in rows that exist and in the order of those. Each
/// entry then only moves on by the number of empty rows before it.
std::optional<Tensors> fill_ordered_rows(const Indices& indices, int64_t rows, Workers& workers) {
  constexpr int64_t kPart = 1 << 13;
  const int64_t count = indices.size();
  const int64_t rank = indices.rank();
  const int64_t parts = ceil_div(count, kPart);
  const int64_t* all = indices.matrix().data<int64_t>();
  // A row before the first entry, which is never empty.
  const auto row_at = [=](int64_t i) { return i < 0 ? -1 : all[i * rank]; };
  Shape empty_before(parts + 1);
  std::atomic<bool> is_ordered = count > 0;
  workers.parallel_for(parts, 2 * kPart, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end && is_ordered; ++part) {
      bool holds = true;
      uint64_t gaps = 0;
      for (int64_t i = part * kPart, last = row_at(i - 1); i < std::min((part + 1) * kPart, count);
           ++i) {
        const int64_t row = all[i * rank];
        holds &= (row >= last) & (row >= 0) & (row < rows);
        gaps += static_cast<uint64_t>(row) - last - (row > last ? 1 : 0);
        last = row;
      }
      empty_before[part + 1] = static_cast<int64_t>(gaps);
      if (!holds) is_ordered = false;
    }
  });
  if (!is_ordered) return std::nullopt;
  std::partial_sum(empty_before.begin(), empty_before.end(), empty_before.begin());
  const int64_t total = count + empty_before.back() + rows - 1 - row_at(count - 1);
  Tensors results = {empty_result(DType::I64, {total, rank}), empty_result(DType::I64, {total}),
                     Tensor::zeros(DType::Bool, {rows}), empty_result(DType::I64, {count})};
  auto* filled = results[0].data<int64_t>();
  auto* sources = results[1].data<int64_t>();
  auto* places = results[3].data<int64_t>();
  const auto add_rows = [=, is_new = results[2].data<bool>()](int64_t row, int64_t end,
                                                              int64_t place) {
    for (; row < end; ++row, ++place) {
      is_new[row] = true;
      sources[place] = -1;
      std::fill_n(filled + place * rank, rank, 0);
      filled[place * rank] = row;
    }
    return place;
  };
  with_rank(rank, [&](auto axes) {
    workers.parallel_for(parts, 5 * kPart, [=, &empty_before](int64_t begin, int64_t end) {
      int64_t place = begin * kPart + empty_before[begin];
      for (int64_t i = begin * kPart, last = row_at(i - 1); i < std::min(end * kPart, count); ++i) {
        const int64_t row = all[i * axes];
        place = add_rows(std::exchange(last, row) + 1, row, place);
        for (int64_t axis = 0; axis < axes; ++axis)
          filled[place * axes + axis] = all[i * axes + axis];
        sources[place] = i;
        places[i] = place++;
      }
    });
  });
  add_rows(row_at(count - 1) + 1, rows, count + empty_before.back());
  return results;
}

}  // namespace

Tensors fill_empty_rows(const Indices& indices, int64_t rows, Workers& workers) {
  require(indices.rank() > 0, "indices of shape {} name no rows", indices.matrix().shape());
  require_room(rows, 4 * sizeof(int64_t));
  if (std::optional<Tensors> results = fill_ordered_rows(indices, rows, workers)) return *results;
  // A counting sort, in which each part of the entries has a counter of its own for each row: first
  // for how many entries it has there, and then for where the next one goes.
  const int64_t count = indices.size();
  const int64_t parts = std::clamp<int64_t>(count / (4 * rows + 1024), 1, workers.threads());
  const int64_t stride = rows + (parts > 1 ? 16 : 0);  // No two parts share a cache line.
  Shape counters(parts * stride);
  const auto for_each_entry = [&](auto visit) {
    with_rank(indices.rank(), [&](auto rank) {
      const double cycles = 4.0 * static_cast<double>(count) / static_cast<double>(parts);
      workers.parallel_for(parts, cycles, [&](int64_t begin, int64_t end) {
        const auto own_visit = visit;
        const int64_t* all = indices.matrix().data<int64_t>();
        for (int64_t part = begin; part < end; ++part) {
          int64_t* own = counters.data() + part * stride;
          const int64_t last = count * (part + 1) / parts;
          for (int64_t i = count * part / parts; i < last; ++i)
            own_visit(i, all + i * rank, rank, own);
        }
      });
    });
  };
  for_each_entry([rows](int64_t i, const int64_t* index, auto /*rank*/, int64_t* own) {
    const int64_t row = *index;
    if (row < 0 || row >= rows)
      fail("indices[{}] is in row {}, but there are {} rows", i, row, rows);
    ++own[row];
  });
  const Tensor was_empty = empty_result(DType::Bool, {rows});
  bool* is_new = was_empty.data<bool>();
  int64_t total = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t first = total;
    for (int64_t part = 0; part < parts; ++part)
      total += std::exchange(counters[part * stride + row], total);
    is_new[row] = total == first;
    total += total == first ? 1 : 0;
  }
  const Tensor filled = empty_result(DType::I64, {total, indices.rank()});
  const Tensor source_vector = empty_result(DType::I64, {total});
  const Tensor place_vector = empty_result(DType::I64, {count});
  auto* sorted = filled.data<int64_t>();
  auto* sources = source_vector.data<int64_t>();
  for (int64_t row = 0; row < rows; ++row) {
    if (!is_new[row]) continue;
    sources[counters[row]] = -1;
    int64_t* index = sorted + counters[row] * indices.rank();
    std::fill_n(index, indices.rank(), 0);
    *index = row;
  }
  for_each_entry([=, places = place_vector.data<int64_t>()](int64_t i, const int64_t* index,
                                                            auto rank, int64_t* own) {
    const int64_t place = own[*index]++;
    places[i] = place;
    sources[place] = i;
    for (int64_t axis = 0; axis < rank; ++axis) sorted[place * rank + axis] = index[axis];
  });
  return {filled, source_vector, was_empty, place_vector};
}

}  // namespace headrace::kernels
