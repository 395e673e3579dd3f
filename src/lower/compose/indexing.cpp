#include "lower/compose/indexing.h"

#include <algorithm>

#include "kernels/arrays/sort.h"
#include "lower/compose/extremes.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {

Value merge_leading(Value x, int axes) {
  return reshape(x, joined({extent_of(x, 0, axes)}, subshape(x.extents(), axes, x.rank())));
}

Value gather_batched(Value x, Value indices, int axis, int batch_dims) {
  if (batch_dims == 0) return gather(x, indices, axis);
  const Extent batch = extent_of(x, 0, batch_dims);
  const Extent outer = extent_of(x, batch_dims, axis);
  const Extent& extent = x.extent(axis);
  const Extent inner = extent_of(x, axis + 1, x.rank());
  const DType dtype = index_dtype(batch * extent);
  const Value within = reshape(indices, {batch, extent_of(indices, batch_dims, indices.rank())});
  const Value rows = cast(within, dtype) + iota(x.graph(), dtype, {batch, 1}) * extent;
  const Value batch_inside = move_axis(reshape(x, {batch, outer, extent, inner}), 0, 1);
  const Value picked = gather(reshape(batch_inside, {outer, batch * extent, inner}), rows, 1);
  Extents shape = subshape(x.extents(), 0, axis);
  shape = joined(shape, subshape(indices.extents(), batch_dims, indices.rank()));
  return reshape(move_axis(picked, 1, 0), joined(shape, subshape(x.extents(), axis + 1, x.rank())));
}

Value scatter_rows(Value x, Value indices, Value updates, Fn combine) {
  of_rank_at_least(x, 1, "the tensor to update");
  of_shape(updates, joined(indices.extents(), subshape(x.extents(), 1, x.rank())), "the updates");
  if (x.dtype() == DType::Bool && combine == Fn::Add) combine = Fn::Or;
  if (x.dtype() == DType::Bool && combine == Fn::Sub) {
    // Each true update flips its element.
    const Value flips =
        scatter_rows(cast(x, DType::I32), indices, cast(updates, DType::I32), Fn::Add);
    return (flips & 1) != 0;
  }
  if (combine == Fn::Max || combine == Fn::Min) updates = without_nan(combine, updates);
  return scatter(x, reshape(indices, {indices.count()}), merge_leading(updates, indices.rank()),
                 combine);
}

Shape padding_pairs(const Op& op, int input, int rank) {
  of_shape(op[input], {rank, 2}, "the paddings");
  Shape pairs = op.ints(input);
  require(std::all_of(pairs.begin(), pairs.end(), is_extent),
          "paddings {} must not be negative or absurdly large", pairs);
  return pairs;
}

Value mirror_pad(Value x, const Shape& paddings, const std::string& mode) {
  require(mode == "REFLECT" || mode == "SYMMETRIC", "mode \"{}\" is not REFLECT or SYMMETRIC",
          mode);
  const int64_t edge = mode == "REFLECT" ? 1 : 0;
  for (int64_t a = 0; a < x.rank(); ++a) {
    const auto axis = static_cast<int>(a);
    const int64_t low = paddings.at(2 * a);
    const int64_t high = paddings.at(2 * a + 1);
    const int64_t extent = x.dim(axis);
    if (low == 0 && high == 0) continue;
    require(std::max(low, high) <= extent - edge,
            "paddings {} and {} are too large to mirror an axis of {} elements", low, high, extent);
    x = ir::concat({slice_axis(x, axis, low - 1 + edge, low, -1), x,
                    slice_axis(x, axis, extent - 1 - edge, high, -1)},
                   axis);
  }
  return x;
}

Value cumulative(Value x, int axis, kernels::ScanSpec spec) {
  require(accepts(Fn::Mul, x.dtype()), "cannot accumulate {}", x.dtype());
  const Value wide = is_integer(x.dtype()) ? cast(x, DType::U64) : widen(x);
  const Value columns =
      reshape(wide, {extent_of(x, 0, axis), x.extent(axis), extent_of(x, axis + 1, x.rank())});
  const auto run = [spec](std::span<const Tensor> in, std::span<Tensor> out, Workers& workers) {
    kernels::scan(in[0], out[0], spec, workers);
  };
  const Value totals = call(x.graph(), {{"scan", run}, {columns.type()}}, {columns})[0];
  return cast(reshape(totals, x.extents()), x.dtype());
}

Repeats find_repeats(Value x) {
  require(accepts(Fn::Eq, x.dtype()), "cannot compare {}", x.dtype());
  const Value rows = reshape(x, {x.extent(0), extent_of(x, 1, x.rank())});
  const auto run = [](std::span<const Tensor> in, std::span<Tensor> out, Workers& workers) {
    kernels::find_repeats(in[0], out[0], out[1], workers);
  };
  const Type column{DType::I64, {x.extent(0)}};
  // The kernel compares bytes, but the two zeros are equal, and NaN equals nothing.
  const bool inexact = is_float(x.dtype());
  const Value keys = inexact ? select(rows == 0, 0, rows) : rows;
  const Values found = call(x.graph(), {{"find_repeats", run}, {column, column}}, {keys});
  if (!inexact) return {found[0], found[1]};
  const Value alone = reduce(Fn::Or, is_nan(rows), {1});
  return {select(alone, iota(x.graph(), DType::I64, column.shape), found[0]),
          select(alone, 0, found[1])};
}

Value true_coordinates(const Op& op, Value mask) {
  return op.between_stages({mask}, [](std::span<const Tensor> in, Workers& workers) {
    return std::vector<Tensor>{kernels::true_coordinates(in[0], workers)};
  })[0];
}

Value true_positions(const Op& op, Value mask) { return squeeze(true_coordinates(op, mask), 1); }

}  // namespace headrace::lower
