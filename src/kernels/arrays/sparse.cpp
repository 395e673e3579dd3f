#include "kernels/arrays/sparse.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "kernels/interrupts.h"
#include "kernels/put_rows.h"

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

Tensors Entries::to_sparse(const Tensor& values, const Shape& shape) const {
  return {indices(std::ssize(shape)), take_rows(values, sources), Tensor::of(shape)};
}

void sparse_to_dense(const Indices& indices, const Tensor& values, const Tensor& otherwise,
                     const Tensor& dense) {
  const Shape& shape = dense.shape();
  require(values.rank() == 0 || values.shape() == Shape{indices.size()},
          "values of shape {} do not fit {} indices", values.shape(), indices.size());
  indices.check_inside(shape);
  fill(dense, single(otherwise, "the default value"));
  Shape places(indices.size());
  for (int64_t i = 0; i < indices.size(); ++i) places[i] = offset_of(indices[i], shape);
  put_rows(dense, places, values);
}

void sparse_reshape(const Indices& indices, const Shape& shape, Shape wanted, Outputs out) {
  const int64_t cells = cell_count(shape);
  if (const auto unknown = std::find(wanted.begin(), wanted.end(), -1); unknown != wanted.end()) {
    *unknown = 1;
    require(cell_count(wanted) > 0, "cannot infer an extent of an empty shape");
    *unknown = cells / cell_count(wanted);
  }
  require(cell_count(wanted) == cells, "cannot reshape {} to {}", shape, wanted);
  indices.check_inside(shape);
  std::copy(wanted.begin(), wanted.end(), out[1].data<int64_t>());
  for (int64_t i = 0; i < indices.size(); ++i) {
    int64_t offset = offset_of(indices[i], shape);
    int64_t* index = out[0].data<int64_t>() + i * wanted.size();
    for (size_t axis = wanted.size(); axis-- > 0; offset /= wanted[axis]) {
      index[axis] = offset % wanted[axis];
    }
  }
}

Tensors sparse_slice(const Sparse& sparse, const Shape& start, const Shape& size) {
  const size_t rank = sparse.shape.size();
  require(start.size() == rank && size.size() == rank, "cannot slice shape {} from {} by {}",
          sparse.shape, start, size);
  Shape shape(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    require(start[axis] >= 0 && size[axis] >= 0, "cannot slice from {} by {}", start, size);
    shape[axis] = std::clamp<int64_t>(sparse.shape[axis] - start[axis], 0, size[axis]);
  }
  Entries entries;
  Shape moved(rank);
  for (int64_t i = 0; i < sparse.indices.size(); ++i) {
    bool inside = true;
    for (size_t axis = 0; axis < rank && inside; ++axis) {
      inside = sparse.indices[i][axis] >= start[axis];
      if (inside) moved[axis] = sparse.indices[i][axis] - start[axis];
      inside = inside && moved[axis] < size[axis];
    }
    if (inside) entries.add(moved, i);
  }
  return entries.to_sparse(sparse.values, shape);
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
  return {take_rows(indices.matrix(), order), take_rows(join_rows(all_values), order),
          Tensor::of(shape)};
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
    const Tensors slice = sparse_slice(sparse, start, size);
    for (int64_t k = 0; k < 3; ++k) results[k * count + part] = slice[k];
  }
  return results;
}

Tensors fill_empty_rows(const Indices& indices, int64_t rows) {
  require(indices.rank() > 0, "indices of shape {} name no rows", indices.matrix().shape());
  require_room(rows, 4 * sizeof(int64_t));
  Shape next(rows);  // First each row's count, then where its next entry goes.
  for (int64_t i = 0; i < indices.size(); ++i) {
    const int64_t row = indices[i][0];
    require(row >= 0 && row < rows, "indices[{}] is in row {}, but there are {} rows", i, row,
            rows);
    ++next[row];
  }
  const Tensor was_empty = Tensor::empty(DType::Bool, {rows});
  int64_t total = 0;
  for (int64_t row = 0; row < rows; ++row) {
    was_empty.data<bool>()[row] = next[row] == 0;
    total += std::max<int64_t>(std::exchange(next[row], total), 1);
  }
  const Tensor filled = Tensor::zeros(DType::I64, {total, indices.rank()});
  for (int64_t row = 0; row < rows; ++row) filled.data<int64_t>()[next[row] * indices.rank()] = row;
  const Tensor source_vector = Tensor::empty(DType::I64, {total});
  const Tensor place_vector = Tensor::empty(DType::I64, {indices.size()});
  const std::span<int64_t> sources = source_vector.values<int64_t>();
  const std::span<int64_t> places = place_vector.values<int64_t>();
  std::ranges::fill(sources, -1);
  for (int64_t i = 0; i < indices.size(); ++i) {
    places[i] = next[indices[i][0]]++;
    sources[places[i]] = i;
  }
  put_rows(filled, places, indices.matrix());
  return {filled, source_vector, was_empty, place_vector};
}

}  // namespace headrace::kernels
