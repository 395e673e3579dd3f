// Joining, splitting, repeating, padding and reversing.

#include <algorithm>
#include <utility>

#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

int axis_input(const Op& op, int input, int rank) {
  return normalize_axis(op.integer(input), rank);
}

/// `is_extent`, for a size that may depend on data.
bool is_count(const Extent& size) { return size.depends_on_data() ? size >= 0 : is_extent(size); }

Value concat_v2(const Op& op) {
  const int rank = op[0].rank();
  return concat(op.inputs(0, op.num_inputs() - 1), axis_input(op, op.num_inputs() - 1, rank));
}

Values concat_offset(const Op& op) {
  const Extents first = op.extents(1);
  const int axis = axis_input(op, 0, static_cast<int>(first.size()));
  Extents offset(first.size(), 0);
  Values offsets;
  for (int i = 1; i < op.num_inputs(); ++i) {
    Extents shape = op.extents(i);
    require(shape.size() == first.size() && is_count(shape[axis]), "cannot join shapes {} and {}",
            first, shape);
    offsets.push_back(integers(op.graph(), op[i].dtype(), offset));
    offset[axis] += std::exchange(shape[axis], first[axis]);
    require(shape == first, "the shapes may differ only along axis {}", axis);
  }
  return offsets;
}

Value pack(const Op& op) {
  return stack(op.inputs(), normalize_axis(op.attr_int("axis", 0), op[0].rank() + 1));
}

Values cut(Value x, int axis, const Extents& sizes) {
  Values parts;
  Extent start;
  for (const Extent& size : sizes) {
    parts.push_back(slice_axis(x, axis, start, size));
    start += size;
  }
  return parts;
}

Values split(const Op& op) {
  const Value x = op[1];
  const int axis = axis_input(op, 0, x.rank());
  const int count = output_count(op, "num_split");
  require(has_value(x.extent(axis) % count, 0), "axis {} of shape {} does not split evenly into {}",
          axis, x.extents(), count);
  return cut(x, axis, Extents(count, x.extent(axis) / count));
}

Values split_v(const Op& op) {
  const Value x = op[0];
  const int axis = axis_input(op, 2, x.rank());
  of_shape(op[1], {output_count(op, "num_split")}, "size_splits");
  const Extents asked = op.extents(1);
  Extents sizes = asked;
  const auto free = std::find(sizes.begin(), sizes.end(), -1);
  if (free != sizes.end()) *free = 0;
  Extent left = x.extent(axis);
  for (const Extent& size : sizes) left = size >= 0 && size <= left ? left - size : -1;
  require(left == 0 || (left > 0 && free != sizes.end()),
          "sizes {} do not split axis {} of shape {}", asked, axis, x.extents());
  if (free != sizes.end()) *free = left;
  return cut(x, axis, sizes);
}

Values unpack(const Op& op) {
  const Value x = op[0];
  const int axis = normalize_axis(op.attr_int("axis", 0), x.rank());
  require(x.extent(axis) == op.attr_int("num"), "axis {} of shape {} does not have {} elements",
          axis, x.extents(), op.attr_int("num"));
  if (x.extent(axis) == 0) return {};
  Values parts = cut(x, axis, Shape(output_count(op, "num"), 1));
  for (Value& part : parts) part = squeeze(part, axis);
  return parts;
}

Extents multiples_of(const Op& op) {
  of_shape(op[1], {op[0].rank()}, "multiples");
  Extents multiples = op.counts(op[1], "multiples");
  require(std::all_of(multiples.begin(), multiples.end(), is_count),
          "multiples {} must not be negative or absurdly large", multiples);
  return multiples;
}

Value tile(const Op& op) {
  const Value x = op[0];
  const Extents multiples = multiples_of(op);
  Extents once;
  Extents repeated;
  Extents shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    once = joined(once, Extents{1, x.extent(axis)});
    repeated = joined(repeated, Extents{multiples[axis], x.extent(axis)});
    shape.push_back(element_count(Extents{multiples[axis], x.extent(axis)}));
  }
  return reshape(broadcast_to(reshape(x, once), repeated), shape);
}

Value tile_grad(const Op& op) {
  const Value x = op[0];
  const Extents multiples = multiples_of(op);
  Extents repeated;
  Shape axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(multiples[axis] > 0, "multiples {} must be positive", multiples);
    axes.push_back(std::ssize(repeated));
    repeated = joined(repeated, Extents{multiples[axis], x.extent(axis) / multiples[axis]});
  }
  return sum(reshape(x, repeated), axes);
}

Value pad_op(const Op& op) {
  const Value x = op[0];
  const Extents pairs = op.counts(of_shape(op[1], {x.rank(), 2}, "the paddings"), "paddings");
  Extents low;
  Extents high;
  for (size_t i = 0; i < pairs.size(); ++i) (i % 2 == 0 ? low : high).push_back(pairs[i]);
  return pad(x, low, high,
             op.num_inputs() > 2 ? as_scalar(op[2], "the padding value") : zero_of(x));
}

Value mirror_pad_op(const Op& op) {
  return mirror_pad(op[0], padding_pairs(op, 1, op[0].rank()), op.attr_string("mode"));
}

// Folds each margin back over the elements that it mirrors.
Value mirror_pad_grad(const Op& op) {
  Value x = op[0];
  const Shape pairs = padding_pairs(op, 1, x.rank());
  const int64_t edge = op.attr_string("mode") == "REFLECT" ? 1 : 0;
  for (int64_t a = 0; a < x.rank(); ++a) {
    const auto axis = static_cast<int>(a);
    const int64_t low = pairs[2 * a];
    const int64_t high = pairs[2 * a + 1];
    if (low == 0 && high == 0) continue;
    const int64_t extent = x.dim(axis) - low - high;
    require(std::max(low, high) <= extent - edge, "paddings {} are too large for shape {}", pairs,
            op[0].shape());
    const auto margin = [&](int64_t from, int64_t count, int64_t to) {
      Shape before(x.rank(), 0);
      Shape after(x.rank(), 0);
      before[axis] = to;
      after[axis] = extent - to - count;
      return pad(reverse(slice_axis(x, axis, from, count), {axis}), before, after, 0);
    };
    x = slice_axis(x, axis, low, extent) + margin(0, low, edge) +
        margin(low + extent, high, extent - edge - high);
  }
  return x;
}

Value reverse_by_flags(const Op& op) {
  of_shape(op[1], {op[0].rank()}, "dims");
  const Shape flags = to_ints(op.constant(op[1]));
  Shape axes;
  for (int axis = 0; axis < op[0].rank(); ++axis) {
    if (flags[axis] != 0) axes.push_back(axis);
  }
  return reverse(op[0], axes);
}

Value reverse_sequence(const Op& op) {
  const Value x = op[0];
  const int batch_axis = normalize_axis(op.attr_int("batch_dim", 0), x.rank());
  const int time_axis = normalize_axis(op.attr_int("seq_dim"), x.rank());
  require(batch_axis != time_axis, "batch_dim and seq_dim are both {}", batch_axis);
  const Value lengths = of_shape(op[1], {x.extent(batch_axis)}, "seq_lengths");
  check_indices(lengths, x.extent(time_axis) + 1, "seq_lengths");
  const Value times = iota(op.graph(), lengths.dtype(), {1, x.extent(time_axis)}, 1);
  const Value ends = expand_dims(lengths, 1);
  const int axis = time_axis < batch_axis ? time_axis + 1 : time_axis;
  const Value sources = select(times < ends, ends - 1 - times, times);
  return move_axis(gather_batched(move_axis(x, batch_axis, 0), sources, axis, 1), 0, batch_axis);
}

Value roll(const Op& op) {
  Value x = of_rank_at_least(op[0], 1, "the input");
  require(op[1].rank() <= 1 && op[1].shape() == op[2].shape(),
          "shift and axis must be scalars or vectors of one shape, but have {} and {}",
          op[1].shape(), op[2].shape());
  const Shape axes = op.ints(2);
  const Value shifts = cast(reshape(op[1], {std::ssize(axes)}), DType::I64);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const int axis = normalize_axis(axes[i], x.rank());
    const int64_t extent = x.dim(axis);
    if (extent == 0) continue;
    const Value shift =
        floor_mod(slice_axis(shifts, 0, i, 1), integer(op.graph(), DType::I64, extent));
    if (const std::optional<Tensor> known = op.if_known(shift)) {
      const int64_t count = to_ints(*known)[0];
      const Values parts = cut(x, axis, {extent - count, count});
      x = ir::concat({parts[1], parts[0]}, axis);
    } else {
      x = dynamic_slice(ir::concat({x, x}, axis), axis, extent - shift, extent);
    }
  }
  return x;
}

}  // namespace

void add_joins(OpTable& table) {
  table.add("Concat",
            [](const Op& op) { return concat(op.inputs(1), axis_input(op, 0, op[1].rank())); });
  table.add("ConcatOffset", concat_offset).outputs({{"offset", "N"}});
  table.add("ConcatV2", concat_v2);
  table.add("Pack", pack);
  table.add("ParallelConcat", [](const Op& op) { return concat(op.inputs(), 0); });
  table.add("Split", split).outputs({{"output", "num_split"}});
  table.add("SplitV", split_v).outputs({{"output", "num_split"}});
  table.add("Unpack", unpack).outputs({{"output", "num"}});

  table.add("MirrorPad", mirror_pad_op);
  table.add("MirrorPadGrad", mirror_pad_grad);
  table.add("Pad", pad_op);
  table.add("PadV2", pad_op);
  table.add("Tile", tile);
  table.add("TileGrad", tile_grad);

  table.add("Reverse", reverse_by_flags);
  table.add("ReverseSequence", reverse_sequence);
  table.add("ReverseV2", [](const Op& op) { return reverse(op[0], op.ints(1)); });
  table.add("Roll", roll);
}

}  // namespace headrace::lower
