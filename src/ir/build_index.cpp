// Concatenation, padding, and movement by run-time indices.

#include <algorithm>

#include "ir/build_node.h"

namespace headrace::ir {
namespace {

void require_alike_off_axis(Value a, Value b, int axis) {
  require(a.dtype() == b.dtype(), "dtypes {} and {} differ", a.dtype(), b.dtype());
  Extents shape = b.extents();
  if (b.rank() == a.rank()) shape[axis] = a.extent(axis);
  require(shape == a.extents(), "shapes {} and {} may differ only along axis {}", a.extents(),
          b.extents(), axis);
}

Value as_start(Value start) {
  require(is_integer(start.dtype()) && start.count() == 1,
          "an offset must be one integer, not {}{}", start.dtype(), start.extents());
  return cast(reshape(start, {}), DType::I64);
}

Value as_indices(Value indices) {
  require(is_integer(indices.dtype()), "indices must be integers, not {}", indices.dtype());
  return indices.dtype() == DType::I32 ? indices : cast(indices, DType::I64);
}

int64_t clamped(double position, int64_t last) {
  return static_cast<int64_t>(std::clamp(position, 0.0, static_cast<double>(last)));
}

// Drops the elements that negative padding covers, and leaves the padding that remains.
Value crop(Value x, int axis, Padding& padding) {
  const int64_t pitch = padding.interior[axis] + 1;
  const Extent front = ceil_div(std::max<Extent>(-padding.low[axis], 0), pitch);
  const Extent back = ceil_div(std::max<Extent>(-padding.high[axis], 0), pitch);
  padding.low[axis] += front * pitch;
  padding.high[axis] += back * pitch;
  return slice_axis(x, axis, front, std::max<Extent>(x.extent(axis) - front - back, 0));
}

}  // namespace

Value concat(const Values& parts, int axis) {
  require(!parts.empty(), "there is nothing to concatenate");
  axis = normalize_axis(axis, parts[0].rank());
  Type type = parts[0].type();
  type.shape[axis] = 0;
  Values filled;
  for (Value part : parts) {
    require_alike_off_axis(parts[0], part, axis);
    type.shape[axis] += part.extent(axis);
    if (!part.count().is(0)) filled.push_back(part);
  }
  if (filled.size() == 1) return filled[0];
  return add_node(parts[0].graph(), {.prim = Prim::Concat, .type = std::move(type), .ints = {axis}},
                  filled);
}

Value stack(const Values& parts, int axis) {
  Values expanded;
  for (Value part : parts) {
    require(part.extents() == parts[0].extents(), "cannot stack shapes {} and {}",
            parts[0].extents(), part.extents());
    expanded.push_back(expand_dims(part, axis));
  }
  return concat(expanded, axis);
}

Value pad(Value x, const Extents& low, const Extents& high, const Operand& fill,
          const Shape& interior) {
  const size_t rank = x.rank();
  Padding padding{low, high, interior.empty() ? Shape(rank, 0) : interior};
  require(low.size() == rank && high.size() == rank && padding.interior.size() == rank,
          "paddings {} and {} do not fit shape {}", low, high, x.extents());
  const Value filler = fill.beside(x);
  require(filler.dtype() == x.dtype() && filler.rank() == 0,
          "the padding value must be a {} scalar", x.dtype());
  Extents shape = x.extents();
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(is_margin(low[axis]) && is_margin(high[axis]), "paddings {} and {} are too large", low,
            high);
    if (padding.interior[axis] != 0)
      shape[axis] += element_count(Extents{greater(shape[axis] - 1, 0), padding.interior[axis]});
    shape[axis] += low[axis] + high[axis];
    if (low[axis] < 0 || high[axis] < 0) x = crop(x, axis, padding);
  }
  if (x.count().is(0)) return broadcast_to(filler, shape);
  if (shape.is(x.extents())) return x;
  return add_node(
      x.graph(),
      {.prim = Prim::Pad, .type = {x.dtype(), std::move(shape)}, .attr = std::move(padding)},
      {x, filler});
}

Value dynamic_slice(Value x, int axis, Value start, const Extent& count) {
  axis = normalize_axis(axis, x.rank());
  require(count >= 0 && when_positive(count) <= x.extent(axis),
          "cannot take {} elements along axis {} of shape {}", count, axis, x.extents());
  const std::optional<double> fixed = splat_of(start);
  start = as_start(start);
  if (count.is(0)) return slice_axis(x, axis, 0, count);
  const bool uniform = x.prim() == Prim::View && x.node().view().axis[axis] < 0;
  const Extent last = x.extent(axis) - count;
  if (uniform || last.is(0)) return slice_axis(x, axis, 0, count);
  if (fixed && last.is_fixed()) return slice_axis(x, axis, clamped(*fixed, last.fixed()), count);
  Type type = x.type();
  type.shape[axis] = count;
  return add_node(x.graph(), {.prim = Prim::DynamicSlice, .type = std::move(type), .ints = {axis}},
                  {x, start});
}

Value dynamic_update(Value x, Value update, int axis, Value start) {
  axis = normalize_axis(axis, x.rank());
  require_alike_off_axis(x, update, axis);
  require(update.extent(axis) <= x.extent(axis), "an update of shape {} does not fit in shape {}",
          update.extents(), x.extents());
  start = as_start(start);
  if (update.count().is(0)) return x;
  if (update.extents().is(x.extents())) return update;
  return add_node(x.graph(), {.prim = Prim::DynamicUpdate, .type = x.type(), .ints = {axis}},
                  {x, update, start});
}

Value gather(Value x, Value indices, int axis) {
  axis = normalize_axis(axis, x.rank());
  const Extents shape = joined(joined(subshape(x.extents(), 0, axis), indices.extents()),
                               subshape(x.extents(), axis + 1, x.rank()));
  indices = as_indices(indices);
  if (x.extent(axis).is(0)) return zeros(x.graph(), {x.dtype(), shape});
  if (indices.count().is(1) && !x.extent(axis).may_be_zero())
    return reshape(dynamic_slice(x, axis, indices, 1), shape);
  return add_node(x.graph(), {.prim = Prim::Gather, .type = {x.dtype(), shape}, .ints = {axis}},
                  {x, indices});
}

Value scatter(Value x, Value indices, Value updates, Fn combine) {
  require(x.rank() > 0 && indices.rank() == 1 && updates.rank() > 0 &&
              updates.extent(0) == indices.extent(0),
          "cannot scatter updates of shape {} at indices of shape {} into shape {}",
          updates.extents(), indices.extents(), x.extents());
  require_alike_off_axis(x, updates, 0);
  require(combine == Fn::None || accepts(combine, x.dtype()), "{} is not defined for {}",
          name_of(combine), x.dtype());
  indices = as_indices(indices);
  if (updates.count().is(0)) return x;
  return add_node(x.graph(), {.prim = Prim::Scatter, .fn = combine, .type = x.type()},
                  {x, indices, updates});
}

}  // namespace headrace::ir
