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
std::optional<ViewMap> unit_axes_map(const Extents& from, const Extents& to) {
  ViewMap map{Shape(from.size(), 0), Shape(to.size(), -1), Shape(to.size(), 0)};
  size_t source = 0;
  for (size_t j = 0; j < to.size(); ++j) {
    if (to[j].is(1)) continue;
    while (source < from.size() && from[source].is(1)) ++source;
    if (source == from.size() || !from[source].is(to[j])) return std::nullopt;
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
std::pair<Extent, Extent> reach(const Extents& shape, const ViewMap& map, int64_t axis) {
  Extent low = map.start[axis];
  Extent high = low;
  for (size_t j = 0; j < shape.size(); ++j) {
    if (map.axis[j] == axis)
      (map.step[j] < 0 ? low : high) += (when_positive(shape[j]) - 1) * map.step[j];
  }
  return {low, high};
}

bool keeps_order(Value x, const Extents& shape, const ViewMap& map) {
  if (!element_count(shape).is(x.count())) return false;
  int64_t last = -1;
  for (size_t j = 0; j < shape.size(); ++j) {
    if (shape[j].is(1)) continue;
    if (map.axis[j] <= last || map.step[j] != 1 || !shape[j].is(x.extents()[map.axis[j]]))
      return false;
    last = map.axis[j];
  }
  return true;
}

// A view that lies within one part of a concatenation reads that part.
Value view_of_part(Value whole, const Extents& shape, ViewMap map) {
  const int64_t axis = whole.node().axis();
  const auto [low, high] = reach(shape, map, axis);
  Extent begin = 0;
  for (Id id : whole.node().inputs) {
    const Value part(&whole.graph(), id);
    if (begin.is_fixed() && always_at_most(begin, low) &&
        always_at_most(high + 1, begin + part.extent(axis))) {
      map.start[axis] -= begin.fixed();
      return view(part, shape, std::move(map));
    }
    begin += part.extent(axis);
  }
  return {};
}

}  // namespace

Value reshape(Value x, Extents shape) {
  if (const auto free = std::ranges::find_if(shape, [](const Extent& e) { return e.is(-1); });
      free != shape.end()) {
    Extents others = shape;
    others[free - shape.begin()] = 1;
    const Extent rest = element_count(others);
    const bool always_divides = rest.may_be_zero() && exact_quotient(x.count(), rest);
    require(always_divides || (rest > 0 && has_value(x.count() % rest, 0)),
            "cannot reshape {} to {}", x.extents(), shape);
    *free = x.count() / rest;
  }
  if (shape.is(x.extents())) return x;
  require(has_value(element_count(shape), x.count()), "cannot reshape {} to {}", x.extents(),
          shape);
  if (x.prim() == Prim::Reshape) return reshape(x.input(0), std::move(shape));
  if (x.prim() == Prim::View) {
    const ViewMap& inner = x.node().view();
    if (std::ranges::all_of(inner.axis, [](int64_t axis) { return axis < 0; })) {
      return view(x.input(0), shape,
                  {inner.start, Shape(shape.size(), -1), Shape(shape.size(), 0)});
    }
    if (auto map = unit_axes_map(x.extents(), shape))
      return view(x, std::move(shape), std::move(*map));
  }
  return add_node(x.graph(), {.prim = Prim::Reshape, .type = {x.dtype(), std::move(shape)}}, {x});
}

Value view(Value x, Extents shape, ViewMap map) {
  require(map.start.size() == x.extents().size() && map.axis.size() == shape.size() &&
              map.step.size() == shape.size(),
          "a view of shape {} does not fit a tensor of shape {}", shape, x.extents());
  if (element_count(shape).is(0)) return empty(x.graph(), {x.dtype(), shape});
  for (size_t j = 0; j < shape.size(); ++j) {
    HR_ASSERT(map.axis[j] < x.rank());
    if (shape[j].is(1) || map.step[j] == 0 || map.axis[j] < 0) {
      map.axis[j] = -1;
      map.step[j] = 0;
    }
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    const auto [low, high] = reach(shape, map, axis);
    require(low >= 0 && high < x.extent(axis), "a slice of shape {} at {} reaches outside shape {}",
            shape, map.start, x.extents());
  }
  if (x.prim() == Prim::View)
    return view(x.input(0), std::move(shape), composed(x.node().view(), std::move(map)));
  if (x.prim() == Prim::Reshape) {
    if (const auto inner = unit_axes_map(x.input(0).extents(), x.extents())) {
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
  Extents shape = x.extents();
  shape.insert(shape.begin() + normalize_axis(axis, x.rank() + 1), 1);
  return reshape(x, std::move(shape));
}

Value squeeze(Value x, int axis) {
  require(x.extent(axis) == 1, "cannot squeeze axis {} of shape {}", axis, x.extents());
  Extents shape = x.extents();
  shape.erase(shape.begin() + normalize_axis(axis, x.rank()));
  return reshape(x, std::move(shape));
}

Value transpose(Value x, const Shape& permutation) {
  ViewMap map = identity_map(x.rank());
  require(std::ranges::is_permutation(permutation, map.axis),
          "{} is not a permutation of the axes of shape {}", permutation, x.extents());
  Extents shape;
  for (int64_t axis : permutation) shape.push_back(x.extent(axis));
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

Value broadcast_to(Value x, const Extents& shape) {
  if (x.extents().is(shape)) return x;
  const int64_t added = std::ssize(shape) - x.rank();
  require(added >= 0, "cannot broadcast {} to {}", x.extents(), shape);
  ViewMap map{Shape(x.rank(), 0), Shape(shape.size(), -1), Shape(shape.size(), 0)};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.extent(axis).is(1)) continue;
    require(x.extent(axis) == shape[added + axis] || x.extent(axis) == 1,
            "cannot broadcast {} to {}", x.extents(), shape);
    map.axis[added + axis] = axis;
    map.step[added + axis] = 1;
  }
  return view(x, shape, std::move(map));
}

Value slice(Value x, const Extents& start, const Extents& shape, const Shape& step) {
  require(std::ssize(start) == x.rank() && std::ssize(shape) == x.rank(),
          "a slice of shape {} at {} does not fit shape {}", shape, start, x.extents());
  if (element_count(shape).is(0)) return empty(x.graph(), {x.dtype(), shape});
  ViewMap map = identity_map(x.rank());
  if (!step.empty()) map.step = step;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (start[axis].is_fixed()) {
      map.start[axis] = start[axis].fixed();
      continue;
    }
    // A view starts at fixed coordinates, so the elements are first cut out or picked by index.
    const int64_t stride = shape[axis].is(1) ? 1 : map.step.at(axis);
    const Extent last = start[axis] + (when_positive(shape[axis]) - 1) * stride;
    const auto& [low, high] =
        stride > 0 ? std::tie(start[axis], last) : std::tie(last, start[axis]);
    require(low >= 0 && high < x.extent(axis), "a slice of shape {} at {} reaches outside shape {}",
            shape, start, x.extents());
    const Value first = integer(x.graph(), DType::I64, start[axis]);
    const bool is_cut = stride == 1 || (stride > 0 && !shape[axis].may_be_zero());
    x = is_cut ? dynamic_slice(x, axis, first, (shape[axis] - 1) * stride + 1)
               : gather(x, first + iota(x.graph(), DType::I64, {shape[axis]}) * stride, axis);
    map.step[axis] = is_cut ? stride : 1;
  }
  return view(x, shape, std::move(map));
}

Value slice_axis(Value x, int axis, const Extent& start, const Extent& count, int64_t step) {
  axis = normalize_axis(axis, x.rank());
  Extents starts(x.rank(), 0);
  Extents shape = x.extents();
  Shape steps(x.rank(), 1);
  starts[axis] = start;
  shape[axis] = count;
  steps[axis] = step;
  return slice(x, starts, shape, steps);
}

Value reverse(Value x, const Shape& axes) {
  Extents starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  for (int64_t given : axes) {
    const int axis = normalize_axis(given, x.rank());
    require(steps[axis] == 1, "axis {} is listed twice", given);
    starts[axis] = x.extent(axis) - 1;
    steps[axis] = -1;
  }
  return slice(x, starts, x.extents(), steps);
}

Value windows(Value x, int first_axis, const Shape& window, const Shape& strides,
              const Shape& dilations) {
  require(first_axis >= 0 && first_axis + std::ssize(window) <= x.rank() &&
              strides.size() == window.size() && dilations.size() == window.size(),
          "a window of {} does not fit shape {}", window, x.extents());
  ViewMap map = identity_map(x.rank());
  Extents shape = x.extents();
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
