#include "kernels/arrays/ragged.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "kernels/interrupts.h"
#include "kernels/results.h"
#include "kernels/rows.h"
#include "kernels/text/hashing.h"

namespace headrace::kernels {
namespace {

struct RaggedObject : Object {
  Ragged ragged;
};

// The splits of the levels that the axes of `shape` but the first stand for.
std::vector<Shape> uniform_levels(const Shape& shape) {
  std::vector<Shape> levels;
  int64_t rows = 1;
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    rows *= shape[axis - 1];
    require_room(rows, sizeof(int64_t));
    Shape& splits = levels.emplace_back(rows + 1);
    for (int64_t row = 0; row <= rows; ++row) splits[row] = row * shape[axis];
  }
  return levels;
}

int64_t longest_row(const Shape& splits) {
  int64_t longest = 0;
  for (size_t i = 1; i < splits.size(); ++i) longest = std::max(longest, splits[i] - splits[i - 1]);
  return longest;
}

Shape value_shape(const Tensor& values) { return subshape(values.shape(), 1, values.rank()); }

// A column's members, as what a hash takes or as text.
Tensor members_of(const Tensor& values, bool hashed) {
  if (values.dtype() == DType::String && !hashed) return values;
  if (values.dtype() == DType::String) {
    Shape prints;
    for (const std::string& text : values.values<std::string>()) {
      prints.push_back(static_cast<int64_t>(fingerprint(text)));
    }
    return Tensor::of(prints);
  }
  if (hashed) return Tensor::of(to_ints(values));
  Strings texts;
  for (int64_t number : to_ints(values)) texts.push_back(std::to_string(number));
  return string_tensor(std::move(texts));
}

void combine(const Tensors& members, const Shape& chosen, const Crossing& crossing,
             const Tensor& results, int64_t position) {
  if (!crossing.hashed) {
    std::string& text = results.data<std::string>()[position];
    for (size_t k = 0; k < members.size(); ++k) {
      text.append(k > 0 ? crossing.separator : "")
          .append(members[k].data<std::string>()[chosen[k]]);
    }
    return;
  }
  uint64_t hash = crossing.seed.value_or(0);
  for (size_t k = 0; k < members.size(); ++k) {
    const uint64_t member = members[k].data<int64_t>()[chosen[k]];
    hash = k > 0 || crossing.seed ? join_fingerprints(hash, member) : member;
  }
  const uint64_t buckets =
      crossing.buckets > 0 ? crossing.buckets : std::numeric_limits<int64_t>::max();
  results.data<int64_t>()[position] = static_cast<int64_t>(hash % buckets);
}

}  // namespace

Ragged Ragged::read(Inputs parts) {
  require(!parts.empty(), "a ragged tensor needs values");
  Ragged ragged{std::vector<Shape>(parts.size() - 1), parts.back()};
  for (size_t level = ragged.splits.size(); level-- > 0;) {
    const bool last = level + 1 == ragged.splits.size();
    ragged.splits[level] =
        read_splits(parts[level], last ? ragged.values.dim(0) : parts[level + 1].size() - 1);
  }
  return ragged;
}

Tensors Ragged::parts(DType split_type) const {
  Tensors result;
  for (const Shape& level : splits) result.push_back(integers_as(split_type, level));
  result.push_back(values);
  return result;
}

Ragged ragged_gather(const Ragged& ragged, const Tensor& indices, Workers& workers) {
  Tensor picked = integers_as(DType::I64, to_ints(indices));
  std::span<const int64_t> rows = picked.values<int64_t>();
  for (int64_t row : rows) {
    require(row >= 0 && row < ragged.rows(), "index {} is not in [0, {})", row, ragged.rows());
  }
  Ragged result{uniform_levels(indices.shape())};
  for (const Shape& splits : ragged.splits) {
    Shape& ends = result.splits.emplace_back(rows.size() + 1);
    for (int64_t i = 0, end = 0; const int64_t row : rows)
      ends[++i] = end = std::min(end + (splits[row + 1] - splits[row]), kMaxElements);
    require_room(ends.back(), 4 * sizeof(int64_t));
    const Tensor inner = empty_result(DType::I64, {ends.back()});
    const double cycles = 5 + static_cast<double>(ends.back()) / static_cast<double>(ends.size());
    workers.parallel_for(std::ssize(rows), cycles, [&](int64_t begin, int64_t end) {
      auto* all = inner.data<int64_t>();
      for (int64_t i = begin; i < end; ++i)
        std::iota(all + ends[i], all + ends[i + 1], splits[rows[i]]);
    });
    picked = inner;
    rows = picked.values<int64_t>();
  }
  // A scalar index takes a row's contents, with no level above them.
  if (indices.rank() == 0 && !result.splits.empty()) result.splits.erase(result.splits.begin());
  result.values = take_rows(ragged.values, rows, workers);
  return result;
}

Tensor ragged_to_dense(const Ragged& ragged, Shape shape, const Tensor& otherwise,
                       Workers& workers) {
  const Shape inner = value_shape(ragged.values);
  Shape bounds = {ragged.rows()};
  for (const Shape& splits : ragged.splits) bounds.push_back(longest_row(splits));
  bounds = joined(bounds, inner);
  require(shape.size() == bounds.size(), "shape {} does not fit a ragged tensor of rank {}", shape,
          bounds.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = bounds[axis];
  }
  Tensor dense = empty_result(ragged.values.dtype(), shape);
  if (dense.size() == 0) return dense;
  require(std::equal(inner.rbegin(), inner.rend(), shape.rbegin()),
          "values of shape {} do not fit shape {}", ragged.values.shape(), shape);
  const int64_t width = element_count(inner);
  require(otherwise.size() == 1 || otherwise.size() == width,
          "a default of shape {} does not fit shape {}", otherwise.shape(), shape);
  fill_rows(dense, otherwise, workers);
  // Each row's position in the dense tensor, or -1 if it is cut off, level by level.
  Shape places(ragged.rows(), -1);
  std::iota(places.begin(), places.begin() + std::min(shape[0], ragged.rows()), 0);
  for (size_t level = 0; level < ragged.splits.size(); ++level) {
    const Shape& splits = ragged.splits[level];
    const int64_t extent = shape[level + 1];
    require_room(splits.back(), sizeof(int64_t));
    Shape next(splits.back(), -1);
    for (size_t row = 0; row < places.size(); ++row) {
      if (places[row] < 0) continue;
      const auto first = next.begin() + splits[row];
      std::iota(first, first + std::min(splits[row + 1] - splits[row], extent),
                places[row] * extent);
    }
    places = std::move(next);
  }
  put_rows(dense, places, ragged.values, workers);
  return dense;
}

Shape splits_from_rows(const Shape& row_of_value, int64_t rows) {
  require_room(rows, sizeof(int64_t));
  require(std::is_sorted(row_of_value.begin(), row_of_value.end()), "the rows are out of order");
  Shape splits(rows + 1);
  for (int64_t row : row_of_value) {
    require(row >= 0 && row < rows, "row {} is not in [0, {})", row, rows);
    ++splits[row + 1];
  }
  std::partial_sum(splits.begin(), splits.end(), splits.begin());
  return splits;
}

Shape rows_from_splits(const Shape& splits) {
  Shape rows;
  for (int64_t row = 0; row + 1 < std::ssize(splits); ++row) rows.resize(splits[row + 1], row);
  return rows;
}

Tensor ragged_to_variant(const Ragged& ragged, bool by_row, Workers& workers) {
  Tensor variants = Tensor::empty(DType::Variant, by_row ? Shape{ragged.rows()} : Shape{});
  for (int64_t row = 0; row < variants.size(); ++row) {
    const auto object = std::make_shared<RaggedObject>();
    object->ragged = by_row ? ragged_gather(ragged, Tensor::scalar(row), workers)
                            : Ragged{ragged.splits, ragged.values.clone()};
    Tensor& values = object->ragged.values;
    if (by_row && ragged.splits.empty()) values = values.reshaped(value_shape(values));
    objects_of(variants)[row] = object;
  }
  return variants;
}

Ragged ragged_from_variant(const Tensor& variants, int64_t levels, DType dtype) {
  require(levels >= 0 && levels < kMaxRank, "a ragged rank of {} is invalid", levels);
  // The first level of `stacked` has a row for each variant.
  std::vector<Shape> stacked(levels + 1, Shape{0});
  Tensors values;
  for (const ObjectPtr& object : objects_of(variants)) {
    const auto* held = dynamic_cast<const RaggedObject*>(object.get());
    if (held == nullptr) fail("the variant does not hold a ragged tensor");
    const Ragged& part = held->ragged;
    require(std::ssize(part.splits) == levels && part.values.dtype() == dtype,
            "expected ragged rank {} and {}, got {} and {}", levels, dtype, part.splits.size(),
            part.values.dtype());
    if (variants.rank() == 0) return part;
    stacked[0].push_back(stacked[0].back() + part.rows());
    for (int64_t level = 0; level < levels; ++level) {
      const int64_t offset = stacked[level + 1].back();
      for (int64_t end : std::span(part.splits[level]).subspan(1)) {
        stacked[level + 1].push_back(offset + end);
      }
    }
    values.push_back(part.values);
  }
  // An empty part may not know the shape of its values.
  const auto is_empty = [](const Tensor& part) { return part.dim(0) == 0; };
  if (!std::all_of(values.begin(), values.end(), is_empty)) std::erase_if(values, is_empty);
  Ragged result{uniform_levels(variants.shape()),
                values.empty() ? Tensor::empty(dtype, {0}) : join_rows(values)};
  result.splits.insert(result.splits.end(), stacked.begin(), stacked.end());
  return result;
}

Ragged cross(const std::vector<Ragged>& columns, const Crossing& crossing, Workers& workers) {
  require(!columns.empty(), "there is nothing to cross");
  const int64_t rows = columns[0].rows();
  Tensors members;
  for (const Ragged& column : columns) {
    require(column.rows() == rows, "the inputs have {} and {} rows", rows, column.rows());
    members.push_back(members_of(column.values, crossing.hashed));
  }
  Shape splits = {0};
  Shape lengths(columns.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t k = 0; k < columns.size(); ++k) {
      lengths[k] = columns[k].splits[0][row + 1] - columns[k].splits[0][row];
    }
    splits.push_back(std::min(splits.back() + element_count(lengths), kMaxElements));
  }
  require_room(splits.back(), sizeof(int64_t));
  const Tensor results =
      Tensor::empty(crossing.hashed ? DType::I64 : DType::String, {splits.back()});
  Shape chosen(columns.size());
  Pacer pacer(workers);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t position = splits[row]; position < splits[row + 1]; ++position) {
      pacer.advance();
      int64_t rest = position - splits[row];
      for (size_t k = columns.size(); k-- > 0;) {
        const Shape& bounds = columns[k].splits[0];
        chosen[k] = bounds[row] + rest % (bounds[row + 1] - bounds[row]);
        rest /= bounds[row + 1] - bounds[row];
      }
      combine(members, chosen, crossing, results, position);
    }
  }
  return {{splits}, results};
}

}  // namespace headrace::kernels
