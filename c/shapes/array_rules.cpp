// Ops that move elements. Those that graphs use to compute shapes pass on their values too.

#include <algorithm>
#include <utility>

#include "c/shapes/rule.h"

namespace headrace::c {
namespace {

constexpr int64_t kLongestRange = 1024;

Shape without(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

Shape with(Shape shape, int axis, int64_t extent) {
  shape.insert(shape.begin() + axis, extent);
  return shape;
}

void keep_values(const Node& node) { node.output().values = node.input(0).values; }

// The elements of inputs [first, end), one after another.
void join_values(const Node& node, int first, int end) {
  Shape values;
  bool has_any = false;
  for (int i = first; i < end; ++i) {
    const int64_t count = count_of(node.known(i));
    if (count < 0 || count > kMaxRank) return;
    has_any = has_any || node.input(i).values;
    values = joined(values, node.input(i).values.value_or(Shape(count, kUnknownValue)));
  }
  if (has_any) node.output().values = values;
}

void shapes(const Node& node) {
  for (int k = 0; k < node.num_outputs(); ++k) {
    node.set(Shape{node.shape(k) ? rank_of(node.known(k)) : -1}, k);
    std::optional<Shape>& values = node.output(k).values = node.shape(k);
    if (values) std::ranges::replace(*values, -1, kUnknownValue);
  }
}

void reshape(const Node& node) {
  node.set(node.as_shape(1));
  keep_values(node);
  Shape shape = node.as_shape(1).value();
  Shape from = node.known(0);
  if (std::ranges::count(shape, -1) == 0 && count_of(from) >= 0) {
    require(count_of(from) == count_of(shape), "cannot reshape {} to {}", from, shape);
  }
  if (std::ranges::count(shape, -1) != 1 || count_of(from) < 0) return;
  int64_t& open = *std::ranges::find(shape, -1) = 1;
  const int64_t others = count_of(shape);
  if (others <= 0) return;
  require(count_of(from) % others == 0, "cannot cut {} into parts of {} elements", from, others);
  open = count_of(from) / others;
  node.set(shape);
}

void expand_dims(const Node& node) {
  const Shape& shape = node.known(0);
  node.set(with(shape, normalize_axis(node.integer(1), rank_of(shape) + 1), 1));
  keep_values(node);
}

void squeeze(const Node& node) {
  const Shape& shape = node.known(0);
  const Shape& axes = node.attr("squeeze_dims").ints;
  if (axes.empty() && count_of(shape) < 0) return;
  std::vector<bool> is_dropped(shape.size());
  for (const int64_t axis : axes) is_dropped[normalize_axis(axis, rank_of(shape))] = true;
  Shape result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (is_dropped[axis]) merged_extent(shape[axis], 1);
    if (axes.empty() ? shape[axis] != 1 : !is_dropped[axis]) result.push_back(shape[axis]);
  }
  node.set(result);
  keep_values(node);
}

void transpose(const Node& node) {
  const int rank = node.shape(0) ? rank_of(node.known(0)) : rank_of(node.as_shape(1).value());
  const Shape shape = node.ranked(0, rank);
  node.set(unknown_extents(rank));
  Shape result = node.ints(1);
  require(rank_of(result) == rank, "{} is not an order of {} axes", result, rank);
  for (int64_t& axis : result) axis = shape[normalize_axis(axis, rank)];
  node.set(result);
}

void pack(const Node& node) {
  PartialShape shape;
  for (int i = 0; i < node.num_inputs(); ++i) shape = merged(shape, node.shape(i));
  const int axis = normalize_axis(node.attr_int("axis"), rank_of(shape.value()) + 1);
  node.set(with(*shape, axis, node.num_inputs()));
  if (axis == 0) join_values(node, 0, node.num_inputs());
}

void unpack(const Node& node) {
  const Shape& shape = node.known(0);
  const int axis = normalize_axis(node.attr_int("axis"), rank_of(shape));
  merged_extent(shape[axis], node.num_outputs());
  node.set_all(without(shape, axis));
  for (int k = 0; shape.size() == 1 && k < node.num_outputs(); ++k)
    node.output(k).values = {node.input(0).values.value().at(k)};
}

void concat(const Node& node) {
  const int first = node.op() == "Concat" ? 1 : 0;
  const int end = first + node.num_inputs() - 1;
  std::optional<int> rank;
  for (int i = first; i < end && !rank; ++i) {
    if (node.shape(i)) rank = rank_of(node.known(i));
  }
  if (rank.value() == 0) return;  // The oldest graphs join scalars.
  Shape shape = unknown_extents(*rank);
  node.set(shape);
  const int axis = normalize_axis(node.integer(first == 1 ? 0 : end), *rank);
  int64_t total = 0;
  for (int i = first; i < end; ++i) {
    Shape part = node.ranked(i, *rank);
    total = extent_sum(total, std::exchange(part[axis], -1));
    shape = *merged(shape, part);
  }
  shape[axis] = total;
  node.set(shape);
  if (axis == 0) join_values(node, first, end);
}

void split(const Node& node) {
  const bool is_even = node.op() == "Split";
  Shape shape = node.known(is_even ? 1 : 0);
  node.set_all(unknown_extents(rank_of(shape)));
  int64_t& extent = shape[normalize_axis(node.integer(is_even ? 0 : 2), rank_of(shape))];
  const int64_t whole = std::exchange(extent, -1);
  node.set_all(shape);
  if (is_even) {
    const int parts = std::max(node.num_outputs(), 1);
    require(whole < 0 || whole % parts == 0, "cannot split {} into {} equal parts", whole, parts);
    extent = whole < 0 ? -1 : whole / parts;
    node.set_all(shape);
    return;
  }
  const Shape sizes = node.ints(1);
  int64_t given = 0;
  for (const int64_t size : sizes) given = extent_sum(given, std::max<int64_t>(size, 0));
  for (int k = 0; k < node.num_outputs(); ++k) {
    extent = sizes.at(k) >= 0 ? sizes[k] : whole < 0 || given < 0 ? -1 : whole - given;
    node.set(shape, k);
  }
}

void slice(const Node& node) {
  const PartialShape sizes =
      merged(node.as_shape(2),
             node.shape(0) ? PartialShape(unknown_extents(rank_of(node.known(0)))) : std::nullopt);
  node.set(sizes);
  Shape shape = sizes.value();
  const Shape from = node.ranked(0, rank_of(shape));
  const Shape begin = node.ints(1);
  const Shape& given = node.input(2).values.value();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (given.at(axis) == -1 && from[axis] >= 0 && begin.at(axis) >= 0)
      shape[axis] = from[axis] - begin[axis];
  }
  node.set(shape);
  if (shape.size() != 1) return;
  const Shape& values = node.input(0).values.value();
  if (begin.at(0) >= 0 && shape[0] >= 0 && shape[0] <= std::ssize(values) - begin[0])
    node.output().values = Shape(values.begin() + begin[0], values.begin() + begin[0] + shape[0]);
}

/// The positions that one entry of a strided slice takes from an axis.
struct Run {
  int64_t first = kUnknownValue;
  int64_t count = -1;
};

// `begin` and `end` have no value where a mask leaves them out.
Run run_of(int64_t extent, std::optional<int64_t> begin, std::optional<int64_t> end,
           int64_t stride) {
  if (extent < 0 || extent > kMaxElements || begin == kUnknownValue || end == kUnknownValue)
    return {};
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = extent + low;
  const auto place = [&](int64_t index) {
    return std::clamp(index < 0 ? index + extent : index, low, high);
  };
  const int64_t first = begin ? place(*begin) : stride > 0 ? low : high;
  const int64_t last = end ? place(*end) : stride > 0 ? high : low;
  const int64_t distance = stride > 0 ? last - first : first - last;
  return {first, distance <= 0 ? 0 : (distance - 1) / std::abs(stride) + 1};
}

void strided_slice(const Node& node) {
  const Shape& from = node.known(0);
  const Shape strides = node.ints(3);
  const int entries = rank_of(strides);
  require(entries < 32, "a slice cannot have {} entries", entries);
  const Shape begin = node.input(1).values.value_or(Shape(entries, kUnknownValue));
  const Shape end = node.input(2).values.value_or(Shape(entries, kUnknownValue));
  const auto has = [&](const char* mask, int i) { return ((node.attr_int(mask) >> i) & 1) != 0; };
  const auto bound = [&](const char* mask, const Shape& values, int i) {
    return has(mask, i) ? std::nullopt : std::optional(values.at(i));
  };
  Shape shape;
  Run run;
  size_t axis = 0;
  for (int i = 0; i < entries; ++i) {
    require(strides[i] != 0, "a slice cannot have a stride of 0");
    if (has("ellipsis_mask", i)) {
      size_t later = 0;
      for (int j = i + 1; j < entries; ++j) later += has("new_axis_mask", j) ? 0 : 1;
      while (axis + later < from.size()) shape.push_back(from[axis++]);
    } else if (has("new_axis_mask", i)) {
      shape.push_back(1);
    } else if (has("shrink_axis_mask", i)) {
      run = {run_of(from.at(axis++), begin.at(i), std::nullopt, 1).first, 1};
    } else {
      run = run_of(from.at(axis++), bound("begin_mask", begin, i), bound("end_mask", end, i),
                   strides[i]);
      shape.push_back(run.count);
    }
  }
  node.set(joined(shape, std::span(from).subspan(axis)));
  if (from.size() != 1 || entries != 1 || run.first == kUnknownValue) return;
  Shape values;
  for (int64_t i = 0; i < run.count; ++i)
    values.push_back(node.input(0).values.value().at(run.first + i * strides[0]));
  node.output().values = values;
}

void gather(const Node& node) {
  const Shape& from =
      node.op() == "ResourceGather" ? node.input(0).held_shape.value() : node.known(0);
  const Shape& indices = node.known(1);
  int64_t batch = node.has_attr("batch_dims") ? node.attr_int("batch_dims") : 0;
  if (batch < 0) batch += rank_of(indices);
  require(batch >= 0 && batch <= rank_of(indices), "the indices have too few axes for the batch");
  node.set(unknown_extents(rank_of(from) + rank_of(indices) - 1 - batch));
  const int axis = normalize_axis(node.op() == "GatherV2" ? node.integer(2) : batch, rank_of(from));
  node.set(joined(joined(subshape(from, 0, axis), std::span(indices).subspan(batch)),
                  std::span(from).subspan(axis + 1)));
  if (from.size() != 1) return;
  const Shape& table = node.input(0).values.value();
  Shape values = node.ints(1);
  for (int64_t& value : values)
    value = value >= 0 && value < std::ssize(table) ? table[value] : kUnknownValue;
  node.output().values = values;
}

void gather_nd(const Node& node) {
  const Shape& from = node.known(0);
  const Shape& indices = node.known(1);
  const int64_t depth = indices.at(indices.size() - 1);
  require(depth <= rank_of(from), "the indices name {} axes of {}", depth, from.size());
  if (depth >= 0)
    node.set(joined(without(indices, rank_of(indices) - 1), std::span(from).subspan(depth)));
}

void pad(const Node& node) {
  const int64_t rank = node.shape(0) ? rank_of(node.known(0)) : node.ranked(1, 2)[0];
  if (rank < 0) return;
  node.set(unknown_extents(rank));
  Shape shape = node.ranked(0, static_cast<int>(rank));
  const Shape pads = node.ints(1);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    shape[axis] = extent_sum(extent_sum(shape[axis], pads.at(2 * axis)), pads.at(2 * axis + 1));
  node.set(shape);
}

void tile(const Node& node) {
  const Shape times =
      node.as_shape(1) ? *node.as_shape(1) : unknown_extents(rank_of(node.known(0)));
  Shape shape = node.ranked(0, rank_of(times));
  std::ranges::transform(shape, times, shape.begin(), extent_product);
  node.set(shape);
}

void range(const Node& node) {
  node.set(Shape{-1});
  const int64_t start = node.integer(0);
  const int64_t limit = node.integer(1);
  const int64_t step = node.integer(2);
  require(step != 0, "a range cannot have a step of 0");
  if (std::max({std::abs(start), std::abs(limit), std::abs(step)}) > kMaxElements) return;
  const int64_t count =
      std::max<int64_t>(ceil_div(step > 0 ? limit - start : start - limit, std::abs(step)), 0);
  node.set(Shape{count});
  if (count > kLongestRange) return;
  Shape& values = node.output().values.emplace();
  for (int64_t i = 0; i < count; ++i) values.push_back(start + i * step);
}

void one_hot(const Node& node) {
  const Shape& indices = node.known(0);
  const int axis = normalize_axis(node.attr_int("axis"), rank_of(indices) + 1);
  node.set(with(indices, axis, -1));
  node.set(with(indices, axis, node.integer(1)));
}

// SpaceToBatchND and its inverse.
void move_blocks(const Node& node) {
  Shape shape = node.known(0);
  const Shape from = shape;
  const int64_t axes = node.ranked(1, 1)[0];
  if (axes < 0) return;
  for (int64_t axis = 0; axis <= axes; ++axis) shape.at(axis) = -1;
  node.set(shape);
  const Shape block = node.ints(1);
  require(count_of(block) > 0, "{} is not the shape of a block", block);
  const bool to_batch = node.op() == "SpaceToBatchND";
  shape[0] = to_batch      ? extent_product(from[0], count_of(block))
             : from[0] < 0 ? -1
                           : from[0] / count_of(block);
  node.set(shape);
  const Shape pads = node.ints(2);
  for (int64_t i = 0; i < axes; ++i) {
    const int64_t both = extent_sum(pads.at(2 * i), pads.at(2 * i + 1));
    const int64_t extent =
        to_batch ? extent_sum(from[i + 1], both) : extent_product(from[i + 1], block[i]);
    if (extent >= 0 && both >= 0) shape[i + 1] = to_batch ? extent / block[i] : extent - both;
  }
  node.set(shape);
}

}  // namespace

void add_array_rules(Rules& rules) {
  rules.add("Shape ShapeN", shapes);
  rules.add("Rank", [](const Node& node) {
    node.set(Shape{});
    node.output().values = {rank_of(node.known(0))};
  });
  rules.add("Size", [](const Node& node) {
    node.set(Shape{});
    if (count_of(node.known(0)) >= 0) node.output().values = {count_of(node.known(0))};
  });
  rules.add(
      "Empty Fill RandomStandardNormal RandomUniform RandomUniformInt StatelessRandomNormal "
      "StatelessRandomNormalV2 StatelessRandomUniform StatelessRandomUniformInt "
      "StatelessRandomUniformIntV2 StatelessRandomUniformV2 StatelessTruncatedNormal "
      "StatelessTruncatedNormalV2 TruncatedNormal StridedSliceGrad",
      [](const Node& node) { node.set(node.as_shape(0)); });
  rules.add("BroadcastTo SparseToDense", [](const Node& node) { node.set(node.as_shape(1)); });
  rules.add("ScatterNd", [](const Node& node) { node.set(node.as_shape(2)); });
  rules.add("Where", [](const Node& node) {
    node.set(Shape{-1, node.shape(0) ? rank_of(node.known(0)) : -1});
  });
  rules.add("LinSpace", [](const Node& node) {
    node.set(Shape{-1});
    node.set(Shape{node.integer(2)});
  });
  rules.add("Reshape", reshape);
  rules.add("ExpandDims", expand_dims);
  rules.add("Squeeze", squeeze);
  rules.add("ConjugateTranspose Transpose", transpose);
  rules.add("Pack", pack);
  rules.add("Unpack", unpack);
  rules.add("Concat ConcatV2", concat);
  rules.add("Split SplitV", split);
  rules.add("Slice", slice);
  rules.add("StridedSlice", strided_slice);
  rules.add("Gather GatherV2 ResourceGather", gather);
  rules.add("GatherNd", gather_nd);
  rules.add("MirrorPad Pad PadV2", pad);
  rules.add("Tile", tile);
  rules.add("Range", range);
  rules.add("OneHot", one_hot);
  rules.add("BatchToSpaceND SpaceToBatchND", move_blocks);
}

}  // namespace headrace::c
