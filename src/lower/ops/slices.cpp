// Slices, their gradients, and assignments to them. An offset that is known only at run time stays
// a value of the program; only the extents of a slice must follow from sizes.

#include <algorithm>
#include <bit>

#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

/// The elements that a slice takes along one axis, from the lowest to the highest.
struct Range {
  Extent start = 0;
  Value moving_start;  ///< Replaces `start` when it is defined: an int64 scalar.
  Extent count = 0;
  int64_t step = 1;
  bool reversed = false;

  /// Whether it depends on data how the range lies in an axis of `extent`.
  bool is_found(const Extent& extent) const {
    return extent.depends_on_data() || start.depends_on_data() || count.depends_on_data();
  }
  Extent span() const { return count.is(0) ? 0 : (count - 1) * step + 1; }
  bool is_moving() const { return moving_start.defined() && !count.is(0); }
};

struct Region {
  std::vector<Range> ranges;  ///< One for each axis of the whole.
  Extents shape;              ///< Of the slice, with axes added and dropped.
};

/// An integer that is an extent, or else is known only at run time.
struct Index {
  Extent fixed = 0;
  Value moving;

  Value value(ir::Graph& graph) const {
    return moving.defined() ? moving : integer(graph, DType::I64, fixed);
  }
};

/// Whether `x` followed from sizes when the rule first ran. That may differ in a later stage, where
/// the rule must ask the same questions, so the answer is kept as that of `if_known`.
bool followed_from_sizes(const Op& op, Value x) {
  const Value flag = integer(op.graph(), DType::I32, x.node().follows_from_sizes ? 1 : 0);
  const std::optional<Tensor> first_answer = op.if_known(flag);
  HR_ASSERT(first_answer.has_value());
  return to_ints(*first_answer)[0] != 0;
}

/// The elements of a vector input. Some may be known though others are not.
std::vector<Index> indices_of(const Op& op, int input, int64_t count, std::string_view what) {
  const Value vector = of_shape(op[input], {count}, what);
  require(is_integer(vector.dtype()), "{} must hold integers, not {}", what, vector.dtype());
  std::vector<Index> indices;
  if (const std::optional<Tensor> known = op.if_known(vector)) {
    for (int64_t fixed : to_ints(*known)) indices.push_back({fixed, {}});
    return indices;
  }
  for (int64_t i = 0; i < count; ++i) {
    const Value element = squeeze(slice_axis(vector, 0, i, 1), 0);
    const std::optional<Tensor> known = op.if_known(element);
    if (known || followed_from_sizes(op, element)) {
      indices.push_back({known ? to_ints(*known)[0] : op.extents(element)[0], {}});
    } else {
      indices.push_back({0, cast(element, DType::I64)});
    }
  }
  return indices;
}

/// An index counted from the front. A negative one counts from the end.
Extent from_front(const Extent& index, const Extent& extent) {
  if (index.depends_on_data()) return index + extent * lesser(greater(-index, 0), 1);
  return index < 0 ? index + extent : index;
}

[[noreturn]] void refuse_index(const Extent& index, const Extent& extent, int axis) {
  fail("slice index {} is out of range for axis {}, which has {} elements", index, axis, extent);
}

/// One element.
Range single_range(ir::Graph& graph, const Index& index, const Extent& extent, int axis) {
  if (!index.moving.defined() && !index.fixed.depends_on_data() && !extent.depends_on_data()) {
    if (index.fixed < -extent || index.fixed >= extent) refuse_index(index.fixed, extent, axis);
    return {.start = from_front(index.fixed, extent), .count = 1};
  }
  if (!index.moving.defined() && always_at_most(-extent, index.fixed) &&
      always_at_most(index.fixed, extent - 1))
    return {.start = from_front(index.fixed, extent), .count = 1};
  const auto report = [](std::span<const Tensor> details, int along) {
    refuse_index(to_ints(details[0])[0], to_ints(details[1])[0], along);
  };
  const Value at = index.value(graph);
  check(at >= -extent && at < extent, {at, integer(graph, DType::I64, extent)},
        Routine("report_slice_index", report, axis));
  return {.moving_start = select(at < 0, at + extent, at), .count = 1};
}

/// An end of a range as Python reads it: negative from the end, and clamped. If it depends on data,
/// it is clamped only on the side where the range may still hold an element, which keeps its form
/// simple. `is_lower` tells that side.
Index clamped_bound(const Index& index, const Extent& extent, int64_t stride, bool is_lower) {
  const int64_t low = stride > 0 ? 0 : -1;
  const Value at = index.moving;
  if (at.defined()) return {0, clamp(select(at < 0, at + extent, at), low, low + extent)};
  Extent given = index.fixed;
  // Programs write the largest integers for "to the end", and no extent reaches them.
  if (!given.depends_on_data())
    given = std::clamp<Extent>(given, -kMaxElements - 1, kMaxElements + 1);
  if (!given.depends_on_data() && !extent.depends_on_data())
    return {std::clamp<Extent>(from_front(given, extent), low, low + extent), {}};
  if (given.is(kMaxElements + 1)) return {low + extent, {}};
  if (given.is(-kMaxElements - 1)) return {low, {}};
  given = from_front(given, extent);
  return {is_lower ? greater(given, low) : lesser(given, low + extent), {}};
}

/// From `begin` up to but not including `end`, which are both clamped already.
Range strided_range(const Op& op, const Index& begin, const Index& end, int64_t stride,
                    const Extent& extent) {
  Range range{.step = std::abs(stride), .reversed = stride < 0};
  const Index& lower = range.reversed ? end : begin;
  const Index& upper = range.reversed ? begin : end;
  Extent distance = upper.fixed - lower.fixed;
  if (begin.moving.defined() || end.moving.defined()) {
    const Value gap = upper.value(op.graph()) - lower.value(op.graph());
    distance = op.counts(maximum(gap, 0), "the length of a slice")[0];
    if (distance.depends_on_data()) distance = lesser(distance, extent);
  }
  if (shown_at_most(distance, 0)) return {};
  range.count = ceil_div(distance.depends_on_data() ? greater(distance, 0) : distance, range.step);
  const Extent below = range.reversed ? range.span() - 1 : 0;
  if (begin.moving.defined()) {
    range.moving_start = begin.moving - below;
  } else {
    range.start = begin.fixed - below;
  }
  return range;
}

/// Reads the begin, end and strides that start at input `first`, and the five masks.
Region strided_region(const Op& op, const Extents& whole, int first) {
  const int64_t entries = of_rank(op[first + 2], 1, "strides").size();
  require(entries <= 32, "a slice may have at most 32 entries, but has {}", entries);
  const Shape strides = op.ints(first + 2);
  const std::vector<Index> begins = indices_of(op, first, entries, "begin");
  const std::vector<Index> ends = indices_of(op, first + 1, entries, "end");
  const auto mask = [&](std::string_view name) {
    return static_cast<uint64_t>(op.attr_int(name, 0)) & ((uint64_t{1} << entries) - 1);
  };
  const uint64_t ellipsis = mask("ellipsis_mask");
  const uint64_t new_axis = mask("new_axis_mask") & ~ellipsis;
  const uint64_t shrink = mask("shrink_axis_mask");
  const uint64_t from_start = mask("begin_mask");
  const uint64_t to_end = mask("end_mask");
  require(std::popcount(ellipsis) <= 1, "a slice may have only one ellipsis");
  const int64_t indexed = entries - std::popcount(ellipsis | new_axis);
  require(indexed <= std::ssize(whole), "shape {} cannot take {} indices", whole, indexed);

  Region region;
  const auto take_the_rest = [&] {
    for (int64_t i = indexed; i < std::ssize(whole); ++i) {
      region.shape.push_back(whole[region.ranges.size()]);
      region.ranges.push_back({.count = region.shape.back()});
    }
  };
  for (int64_t i = 0; i < entries; ++i) {
    const uint64_t bit = uint64_t{1} << i;
    if ((ellipsis & bit) != 0) {
      take_the_rest();
      continue;
    }
    if ((new_axis & bit) != 0) {
      region.shape.push_back(1);
      continue;
    }
    const auto axis = static_cast<int>(region.ranges.size());
    const Extent& extent = whole[axis];
    const int64_t stride = std::clamp(strides[i], -kMaxElements, kMaxElements);
    require(stride != 0, "stride {} is zero", i);
    if ((shrink & bit) != 0) {
      require(stride > 0, "a single index cannot have a negative stride");
      region.ranges.push_back(single_range(op.graph(), begins[i], extent, axis));
      continue;
    }
    const Index begin = (from_start & bit) != 0
                            ? Index{stride > 0 ? 0 : extent - 1, {}}
                            : clamped_bound(begins[i], extent, stride, stride > 0);
    const Index end = (to_end & bit) != 0 ? Index{stride > 0 ? extent : -1, {}}
                                          : clamped_bound(ends[i], extent, stride, stride < 0);
    region.ranges.push_back(strided_range(op, begin, end, stride, extent));
    region.shape.push_back(region.ranges.back().count);
  }
  if (ellipsis == 0) take_the_rest();
  return region;
}

/// The stretch of `x` from a range's first element to its last.
Value read_span(Value x, int axis, const Range& range) {
  if (range.is_moving()) return dynamic_slice(x, axis, range.moving_start, range.span());
  return slice_axis(x, axis, range.start, range.span());
}

/// The elements of a range that depends on data. They are gathered unless they plainly lie in `x`.
Value read_found(Value x, int axis, const Range& range) {
  const Extent span = (when_positive(range.count) - 1) * range.step + 1;
  const bool fits = range.step == 1 && always_at_most(span, x.extent(axis));
  if (range.is_moving() && fits) return read_span(x, axis, range);
  if (!range.is_moving() && (fits || range.start.is_fixed()) && always_at_most(0, range.start) &&
      always_at_most(range.start + span, x.extent(axis)))
    return slice_axis(x, axis, range.start, range.count, range.step);
  const Value first = Index{range.start, range.moving_start}.value(x.graph());
  return gather(x, first + iota(x.graph(), DType::I64, {range.count}) * range.step, axis);
}

Value write_span(Value x, Value span, int axis, const Range& range) {
  return dynamic_update(x, span, axis, Index{range.start, range.moving_start}.value(x.graph()));
}

/// Turns the slice round along the axes that have negative strides.
Value oriented(Value x, const Region& region) {
  Shape axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (region.ranges[axis].reversed) axes.push_back(axis);
  }
  return axes.empty() ? x : reverse(x, axes);
}

Value read_region(Value x, const Region& region) {
  if (element_count(region.shape).is(0)) return zeros(x.graph(), {x.dtype(), region.shape});
  Extents starts;
  Extents counts;
  Shape steps;
  for (int axis = 0; axis < x.rank(); ++axis) {
    Range range = region.ranges[axis];
    if (range.is_found(x.extent(axis))) {
      x = read_found(x, axis, range);
      range = {.count = range.count};
    }
    if (range.is_moving()) x = read_span(x, axis, range);
    starts.push_back(range.start);
    counts.push_back(range.count);
    steps.push_back(range.step);
  }
  return reshape(oriented(slice(x, starts, counts, steps), region), region.shape);
}

/// A tensor of the slice's shape, with the axes and the order that it has in the whole.
Value as_in_whole(Value part, const Region& region) {
  Extents counts;
  for (const Range& range : region.ranges) counts.push_back(range.count);
  return oriented(reshape(part, counts), region);
}

Value write_from_axis(Value x, Value update, const Region& region, int axis) {
  if (axis == x.rank()) return update;
  const Range& range = region.ranges[axis];
  const Value old = read_span(x, axis, range);
  Value span =
      write_from_axis(slice_axis(old, axis, 0, range.count, range.step), update, region, axis + 1);
  if (range.step > 1 && range.count > 1) {
    const Shape none(x.rank(), 0);
    Shape gaps = none;
    gaps[axis] = range.step - 1;
    const Value hit = rem(positions(x.graph(), range.span(), axis, x.rank()), range.step) == 0;
    span = select(hit, pad(span, none, none, zero_of(x), gaps), old);
  }
  return write_span(x, span, axis, range);
}

/// Inputs 1 to 3 name a region of `x`, and input 4 broadcasts to it.
Value updated(const Op& op, Value x) {
  const Region region = strided_region(op, x.extents(), 1);
  Value update = op[4];
  require(update.dtype() == x.dtype(), "cannot assign {} to {}", update.dtype(), x.dtype());
  while (update.rank() > std::ssize(region.shape) && update.extent(0) == 1)
    update = squeeze(update, 0);
  if (element_count(region.shape).is(0)) return x;
  return write_from_axis(x, as_in_whole(broadcast_to(update, region.shape), region), region, 0);
}

Value strided_slice_assign(const Op& op) {
  const Value result = updated(op, op.read_variable(0));
  op.write_variable(0, result);
  return result;
}

Value strided_slice_grad(const Op& op) {
  of_rank(op[0], 1, "the shape");
  const Extents whole = op.extents(0);
  const Value nothing = zeros(op.graph(), {op[4].dtype(), whole});
  const Region region = strided_region(op, whole, 1);
  const Value gradient = of_shape(op[4], region.shape, "the gradient");
  if (gradient.count().is(0)) return nothing;
  // Padding has fixed margins. Along any other axis, the gradient is written into zeros.
  const auto margin_after = [&](size_t axis) {
    return whole[axis] - region.ranges[axis].start - region.ranges[axis].span();
  };
  const auto is_padded = [&](size_t axis) {
    const Range& range = region.ranges[axis];
    return !range.is_moving() && range.start.is_fixed() && margin_after(axis).is_fixed();
  };
  Shape low;
  Shape high;
  Shape gaps;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const Range& range = region.ranges[axis];
    low.push_back(is_padded(axis) ? range.start.fixed() : 0);
    high.push_back(is_padded(axis) ? margin_after(axis).fixed() : 0);
    gaps.push_back(range.step > 1 && range.count > 1 ? range.step - 1 : 0);
  }
  Value result = pad(as_in_whole(gradient, region), low, high, zero_of(gradient), gaps);
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (is_padded(axis)) continue;
    Type grown = result.type();
    grown.shape[axis] = whole[axis];
    result = write_span(zeros(op.graph(), grown), result, axis, region.ranges[axis]);
  }
  return result;
}

[[noreturn]] void refuse_slice(const Extent& count, const Extent& start, const Extent& extent,
                               int axis) {
  fail("cannot take {} elements from position {} of axis {}, which has {}", count, start, axis,
       extent);
}

void check_slice(ir::Graph& graph, const Index& begin, const Extent& count, const Extent& extent,
                 int axis) {
  if (count < 0 || begin.fixed < 0) refuse_slice(count, begin.fixed, extent, axis);
  const Extent last = extent - count;
  const bool is_found = last.depends_on_data() || begin.fixed.depends_on_data();
  if (!is_found && begin.fixed > last) refuse_slice(count, begin.fixed, extent, axis);
  if (!begin.moving.defined() && (!is_found || always_at_most(begin.fixed, last))) return;
  const auto report = [](std::span<const Tensor> details, int along) {
    refuse_slice(to_ints(details[1])[0], to_ints(details[0])[0], to_ints(details[1])[1], along);
  };
  const Value start = begin.value(graph);
  check(start >= 0 && start <= last, {start, integers(graph, DType::I64, {count, extent})},
        Routine("report_slice", report, axis));
}

Value slice_op(const Op& op) {
  const Value x = op[0];
  of_shape(op[2], {x.rank()}, "size");
  Region region{{}, op.extents(2)};
  const std::vector<Index> begins = indices_of(op, 1, x.rank(), "begin");
  for (int axis = 0; axis < x.rank(); ++axis) {
    Index begin = begins[axis];
    const Extent& extent = x.extent(axis);
    Extent& count = region.shape[axis];
    if (count == -1) {
      if (begin.moving.defined()) begin = {op.extents(begin.moving)[0], {}};
      count = extent.depends_on_data() || begin.fixed.depends_on_data()
                  ? greater(extent - greater(begin.fixed, 0), 0)
                  : extent - std::clamp<Extent>(begin.fixed, 0, extent);
    }
    check_slice(op.graph(), begin, count, extent, axis);
    region.ranges.push_back({.start = begin.fixed, .moving_start = begin.moving, .count = count});
  }
  return read_region(x, region);
}

}  // namespace

void add_slices(OpTable& table) {
  table.add("ResourceStridedSliceAssign", [](const Op& op) { strided_slice_assign(op); })
      .writes({0});
  table.add("Slice", slice_op);
  table.add("StridedSlice", [](const Op& op) {
    return read_region(op[0], strided_region(op, op[0].extents(), 1));
  });
  table.add("StridedSliceAssign", strided_slice_assign).writes({0});
  table.add("StridedSliceGrad", strided_slice_grad);
  table.add("TensorStridedSliceUpdate", [](const Op& op) { return updated(op, op[0]); });
}

}  // namespace headrace::lower
