// XLA's general gather, which takes a slice of the operand at each of many starts.
//
// The axes on which the slices can start anywhere are merged into one, and the primitive gathers
// rows along it. The other axes are cut to the slice's size beforehand, so they are copied whole.

#include <algorithm>

#include "formats/models/dimension_numbers.h"
#include "lower/compose/axes.h"
#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

/// The starts as int64, with their coordinates along the last axis.
Value starts_of(Value indices, int64_t axis) {
  require(is_integer(indices.dtype()), "the indices must be integers, not {}", indices.dtype());
  require(axis >= 0 && axis <= indices.rank(),
          "index_vector_dim is {}, but the indices have shape {}", axis, indices.extents());
  if (indices.dtype() == DType::U64) indices = minimum(indices, kMaxElements);
  return cast(axis == indices.rank() ? expand_dims(indices, indices.rank())
                                     : move_axis(indices, static_cast<int>(axis), -1),
              DType::I64);
}

/// The sizes of a slice. Those of the axes that it drops are 1, even if the operand is empty there.
Extents slice_sizes(const Op& op, const Shape& dropped) {
  const Value x = op[0];
  of_shape(op[2], {x.rank()}, "slice_sizes");
  Extents sizes = op.extents(2);
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(sizes[axis] >= 0 && sizes[axis] <= x.extent(axis), "slice_sizes {} do not fit shape {}",
            sizes, x.extents());
  }
  for (int64_t axis : dropped) {
    require(sizes[axis] == 1 || x.extents()[axis] == 0,
            "slice_sizes {} must be 1 for axis {}, which the slices drop", sizes, axis);
    sizes[axis] = 1;
  }
  return sizes;
}

/// Where each slice starts along the indexed axes of `x`, and then along its batch axes. A start is
/// clamped so that the slice fits.
Values first_positions(Value x, Value starts, const Extents& sizes,
                       const formats::GatherAxes& axes) {
  require(starts.extent(-1) == std::ssize(axes.indexed),
          "each start has {} coordinates, but start_index_map is {}", starts.extent(-1),
          axes.indexed);
  require(axes.operand_batch.size() == axes.indices_batch.size(),
          "the batching axes {} and {} do not pair up", axes.operand_batch, axes.indices_batch);
  other_axes(joined(axes.indices_batch, Shape{axes.coordinates}), starts.rank(), "the indices");
  Values firsts;
  for (int64_t axis : axes.indexed) {
    const Value start = squeeze(slice_axis(starts, -1, firsts.size(), 1), -1);
    firsts.push_back(clamp(start, 0, x.extents()[axis] - sizes[axis]));
  }
  const Extents batch = subshape(starts.extents(), 0, starts.rank() - 1);
  for (size_t i = 0; i < axes.operand_batch.size(); ++i) {
    const int64_t given = axes.indices_batch[i];
    const auto axis = static_cast<int>(given > axes.coordinates ? given - 1 : given);
    const Extent& paired = x.extents()[axes.operand_batch[i]];
    require(batch[axis] == paired, "the batching axes have extents {} and {}", paired, batch[axis]);
    firsts.push_back(iota(x.graph(), DType::I64, batch, axis));
  }
  return firsts;
}

Value xla_gather(const Op& op) {
  const formats::GatherAxes axes =
      formats::read_xla_gather_axes(op.attr_string("dimension_numbers"));
  const Value x = op[0];
  const Shape moving = joined(axes.indexed, axes.operand_batch);
  const Shape still = other_axes(moving, x.rank(), "the operand");
  const Shape dropped = joined(axes.collapsed, axes.operand_batch);
  const Shape kept = other_axes(dropped, x.rank(), "the operand");
  require(std::ranges::is_sorted(axes.offsets) && axes.offsets.size() == kept.size(),
          "offset_dims {} must rise, and have an entry for each of the {} axes that a slice keeps",
          axes.offsets, kept.size());
  const Extents sizes = slice_sizes(op, dropped);
  const Value starts = starts_of(op[1], axes.coordinates);
  const Values firsts = first_positions(x, starts, sizes, axes);

  // `rows` gets an axis for each moving one, so `slices` is [batch..., moving..., still...].
  const int batch_rank = starts.rank() - 1;
  const Extents batch = subshape(starts.extents(), 0, batch_rank);
  Value rows = zeros(op.graph(), {DType::I64, batch});
  for (size_t i = 0; i < moving.size(); ++i) {
    const Value first = reshape(firsts[i], joined(batch, Extents(i + 1, 1)));
    rows = expand_dims(rows, rows.rank()) * x.extents()[moving[i]] + first +
           iota(op.graph(), DType::I64, {sizes[moving[i]]});
  }
  Value source = x;
  for (int64_t axis : still) source = slice_axis(source, static_cast<int>(axis), 0, sizes[axis]);
  const Shape order = joined(moving, still);
  const Value slices =
      gather(merge_leading(transpose(source, order), static_cast<int>(moving.size())), rows, 0);

  Shape to_operand_order = axis_range(0, batch_rank);
  for (int64_t place : inverse_permutation(order)) to_operand_order.push_back(batch_rank + place);
  Extents shape = batch;
  for (int64_t axis : kept) shape.push_back(sizes[axis]);
  const Value compact = reshape(transpose(slices, to_operand_order), shape);
  const Shape places = joined(other_axes(axes.offsets, compact.rank(), "the result"), axes.offsets);
  return transpose(compact, inverse_permutation(places));
}

}  // namespace

void add_xla_gather(OpTable& table) { table.add("XlaGather", xla_gather); }

}  // namespace headrace::lower
