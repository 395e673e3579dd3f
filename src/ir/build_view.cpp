// Reshapes and views, kept in a canonical form so that chains of them collapse.

#include <algorithm>
#include <numeric>

#include "ir/build_node.h"

namespace headrace::ir {
namespace {

ViewMap identity_map(int rank) {
  ViewMap map{Shape(rank, 0), Shape(rank), Shape(rank, 1)};
  std::iota(map.axis.begin(), map.axis.end(), 0);
  return map;
}

// The view that turns `from` into `to`, if the two differ only in axes of extent 1.
std::optional<ViewMap> unit_axes_map(const Shape& from, const Shape& to) {
  ViewMap map{Shape(from.size(), 0), Shape(to.size(), -1), Shape(to.size(), 0)};
  size_t source = 0;
  for (size_t j = 0; j < to.size(); ++j) {
    if (to[j] == 1) continue;
    while (source < from.size() && from[source] == 1) ++source;
    if (source == from.size() || from[source] != to[j]) return std::nullopt;
    map.axis[j] = static_cast<int64_t>(source++);
    map.step[j] = 1;
  }
  return map;
}

ViewMap composed(const ViewMap& inner, ViewMap outer) {
  Shape start = inner.start;
  for (size_t a = 0; a < outer.start.size(); ++a) {
    if (inner.axis[a] >= 0) start[inner.axis[a]] += inner.step[a] * outer.start[a];
  }
  for (size_t j = 0; j < outer.axis.size(); ++j) {
    if (outer.axis[j] < 0) continue;
    outer.step[j] *= inner.step[outer.axis[j]];
    outer.axis[j] = inner.axis[outer.axis[j]];
  }
  outer.start = std::move(start);
  return outer;
}

// The lowest and highest coordinates that a non-empty view reads along a source axis.
std::pair<__int128_t, __int128_t> reach(const Shape& shape, const ViewMap& map, int64_t axis) {
  __int128_t low = map.start[axis];
  __int128_t high = low;
  for (size_t j = 0; j < shape.size(); ++j) {
    if (map.axis[j] == axis)
      (map.step[j] < 0 ? low : high) += __int128_t{map.step[j]} * (shape[j] - 1);
  }
  return {low, high};
}

bool keeps_order(Value x, const Shape& shape, const ViewMap& map) {
  if (element_count(shape) != x.size()) return false;
  int64_t last = -1;
  for (size_t j = 0; j < shape.size(); ++j) {
    if (shape[j] == 1) continue;
    if (map.axis[j] <= last || map.step[j] != 1 || shape[j] != x.shape()[map.axis[j]]) return false;
    last = map.axis[j];
  }
  return true;
}

// A view that lies within one part of a concatenation reads that part.
Value view_of_part(Value whole, const Shape& shape, ViewMap map) {
  const int64_t axis = whole.node().axis();
  const auto [low, high] = reach(shape, map, axis);
  int64_t begin = 0;
  for (Id id : whole.node().inputs) {
    const Value part(&whole.graph(), id);
    if (low >= begin && high < begin + part.dim(axis)) {
      map.start[axis] -= begin;
      return view(part, shape, std::move(map));
    }
    begin += part.dim(axis);
  }
  return {};
}

}  // namespace

Value reshape(Value x, Shape shape) {
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    const Shape asked = shape;
    *free = 1;
    const int64_t rest = element_count(shape);
    require(rest > 0 && x.size() % rest == 0, "cannot reshape {} to {}", x.shape(), asked);
    *free = x.size() / rest;
  }
  if (shape == x.shape()) return x;
  require(element_count(shape) == x.size(), "cannot reshape {} to {}", x.shape(), shape);
  if (x.prim() == Prim::Reshape) return reshape(x.input(0), std::move(shape));
  if (x.prim() == Prim::View) {
    const ViewMap& inner = x.node().view();
    if (std::ranges::all_of(inner.axis, [](int64_t axis) { return axis < 0; })) {
      return view(x.input(0), shape,
                  {inner.start, Shape(shape.size(), -1), Shape(shape.size(), 0)});
    }
    if (auto map = unit_axes_map(x.shape(), shape))
      return view(x, std::move(shape), std::move(*map));
  }
  return add_node(x.graph(), {.prim = Prim::Reshape, .type = {x.dtype(), std::move(shape)}}, {x});
}

Value view(Value x, Shape shape, ViewMap map) {
  require(map.start.size() == x.shape().size() && map.axis.size() == shape.size() &&
              map.step.size() == shape.size(),
          "a view of shape {} does not fit a tensor of shape {}", shape, x.shape());
  if (element_count(shape) == 0) return constant(x.graph(), Tensor::empty(x.dtype(), shape));
  for (size_t j = 0; j < shape.size(); ++j) {
    HR_ASSERT(map.axis[j] < x.rank());
    if (shape[j] == 1 || map.step[j] == 0 || map.axis[j] < 0) {
      map.axis[j] = -1;
      map.step[j] = 0;
    }
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [low, high] = reach(shape, map, axis);
    require(low >= 0 && high < x.dim(axis), "a slice of shape {} at {} reaches outside shape {}",
            shape, map.start, x.shape());
  }
  if (x.prim() == Prim::View)
    return view(x.input(0), std::move(shape), composed(x.node().view(), std::move(map)));
  if (x.prim() == Prim::Reshape) {
    if (const auto inner = unit_axes_map(x.input(0).shape(), x.shape())) {
      return view(x.input(0), std::move(shape), composed(*inner, std::move(map)));
    }
  }
  if (keeps_order(x, shape, map)) return reshape(x, std::move(shape));
  if (x.prim() == Prim::Concat) {
    if (const Value part = view_of_part(x, shape, map); part.defined()) return part;
  }
  return add_node(
      x.graph(),
      {.prim = Prim::View, .type = {x.dtype(), std::move(shape)}, .attr = std::move(map)}, {x});
}

Value expand_dims(Value x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return reshape(x, std::move(shape));
}

Value squeeze(Value x, int axis) {
  require(x.dim(axis) == 1, "cannot squeeze axis {} of shape {}", axis, x.shape());
  Shape shape = x.shape();
  shape.erase(shape.begin() + normalize_axis(axis, x.rank()));
  return reshape(x, std::move(shape));
}

Value transpose(Value x, const Shape& permutation) {
  ViewMap map = identity_map(x.rank());
  require(std::ranges::is_permutation(permutation, map.axis),
          "{} is not a permutation of the axes of shape {}", permutation, x.shape());
  Shape shape;
  for (int64_t axis : permutation) shape.push_back(x.dim(axis));
  map.axis = permutation;
  return view(x, std::move(shape), std::move(map));
}

Value move_axis(Value x, int from, int to) {
  from = normalize_axis(from, x.rank());
  Shape permutation = identity_map(x.rank()).axis;
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + normalize_axis(to, x.rank()), from);
  return transpose(x, permutation);
}

Value broadcast_to(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  const int64_t added = std::ssize(shape) - x.rank();
  require(added >= 0, "cannot broadcast {} to {}", x.shape(), shape);
  ViewMap map{Shape(x.rank(), 0), Shape(shape.size(), -1), Shape(shape.size(), 0)};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == 1) continue;
    require(x.dim(axis) == shape[added + axis], "cannot broadcast {} to {}", x.shape(), shape);
    map.axis[added + axis] = axis;
    map.step[added + axis] = 1;
  }
  return view(x, shape, std::move(map));
}

Value slice(Value x, const Shape& start, const Shape& shape, const Shape& step) {
  ViewMap map = identity_map(x.rank());
  map.start = start;
  if (!step.empty()) map.step = step;
  return view(x, shape, std::move(map));
}

Value slice_axis(Value x, int axis, int64_t start, int64_t count, int64_t step) {
  axis = normalize_axis(axis, x.rank());
  ViewMap map = identity_map(x.rank());
  Shape shape = x.shape();
  shape[axis] = count;
  map.start[axis] = start;
  map.step[axis] = step;
  return view(x, std::move(shape), std::move(map));
}

Value reverse(Value x, const Shape& axes) {
  ViewMap map = identity_map(x.rank());
  for (int64_t given : axes) {
    const int axis = normalize_axis(given, x.rank());
    require(map.step[axis] == 1, "axis {} is listed twice", given);
    map.start[axis] = x.dim(axis) - 1;
    map.step[axis] = -1;
  }
  return view(x, x.shape(), std::move(map));
}

Value windows(Value x, int first_axis, const Shape& window, const Shape& strides,
              const Shape& dilations) {
  require(first_axis >= 0 && first_axis + std::ssize(window) <= x.rank() &&
              strides.size() == window.size() && dilations.size() == window.size(),
          "a window of {} does not fit shape {}", window, x.shape());
  ViewMap map = identity_map(x.rank());
  Shape shape = x.shape();
  for (size_t i = 0; i < window.size(); ++i) {
    require(window[i] > 0 && strides[i] > 0 && dilations[i] > 0,
            "window {}, strides {} and dilations {} must be positive", window, strides, dilations);
    const size_t axis = first_axis + i;
    const int64_t span = element_count(Shape{window[i] - 1, dilations[i]}) + 1;
    shape[axis] = shape[axis] < span ? 0 : (shape[axis] - span) / strides[i] + 1;
    map.step[axis] = strides[i];
    shape.push_back(window[i]);
    map.axis.push_back(static_cast<int64_t>(axis));
    map.step.push_back(dilations[i]);
  }
  return view(x, std::move(shape), std::move(map));
}

}  // namespace headrace::ir
