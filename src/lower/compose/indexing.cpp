#include "lower/compose/indexing.h"

#include <algorithm>

#include "kernels/arrays/sort.h"
#include "kernels/arrays/sparse.h"
#include "lower/compose/extremes.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

using kernels::Inputs;
using kernels::Outputs;
using kernels::Tensors;

constexpr const char* kTrueCoordinates = "true_coordinates";
constexpr const char* kDistinctElements = "distinct_elements";
constexpr const char* kFillEmptyRows = "fill_empty_rows";

/// The call of which `x` is the result at `position`, if its routine has that name.
const ir::Call* call_giving(Value x, std::string_view name, int position) {
  if (x.prim() != ir::Prim::Result || x.node().position() != position) return nullptr;
  const ir::Node& source = x.input(0).node();
  const bool matches = source.prim == ir::Prim::Extern && source.call().routine.name() == name;
  return matches ? &source.call() : nullptr;
}

Value without_reshape(Value x) { return x.prim() == ir::Prim::Reshape ? x.input(0) : x; }

/// The matrix whose whole first column is `x`, or else `x`.
Value matrix_around(Value x) {
  if (x.prim() != ir::Prim::View || x.input(0).rank() != 2) return x;
  const Value matrix = x.input(0);
  const ir::ViewMap& map = x.node().view();
  const bool is_column = x.rank() > 0 && map.start == Shape{0, 0} && map.axis[0] == 0 &&
                         map.step[0] == 1 && x.extent(0).is(matrix.extent(0)) &&
                         x.count().is(x.extent(0));
  return is_column ? matrix : x;
}

/// The least size of a result that is empty only if `count` is zero.
int64_t one_unless_empty(const Extent& count) { return always_at_most(1, count) ? 1 : 0; }

}  // namespace

Value merge_leading(Value x, int axes) {
  return reshape(x, joined({extent_of(x, 0, axes)}, subshape(x.extents(), axes, x.rank())));
}

namespace {

/// If `x` transposes a tensor in which its axes up to `axis` lie together and in order: where the
/// last of them lies there. Otherwise -1.
int axis_before_transpose(Value x, int axis) {
  if (x.prim() != ir::Prim::View || !x.count().is(x.input(0).count())) return -1;
  const ir::ViewMap& map = x.node().view();
  const Extents& source = x.input(0).extents();
  for (int j = 0; j < x.rank(); ++j) {
    const bool is_whole = map.step[j] == 1 && source[map.axis[j]].is(x.extent(j));
    if (!is_whole && (j == axis || !x.extent(j).is(1))) return -1;
  }
  const Extents strides = strides_of(source);
  for (int j = 0; j < axis; ++j) {
    const Extent stride = strides[map.axis[axis]] * extent_of(x, j + 1, axis + 1);
    if (!x.extent(j).is(1) && !strides[map.axis[j]].is(stride)) return -1;
  }
  return static_cast<int>(map.axis[axis]);
}

}  // namespace

Value gather_batched(Value x, Value indices, int axis, int batch_dims) {
  if (batch_dims == 0) return gather(x, indices, axis);
  const Extent batch = extent_of(x, 0, batch_dims);
  const Extent outer = extent_of(x, batch_dims, axis);
  const Extent& extent = x.extent(axis);
  const Extent inner = extent_of(x, axis + 1, x.rank());
  const DType dtype = index_dtype(batch * extent);
  const Value within = reshape(indices, {batch, extent_of(indices, batch_dims, indices.rank())});
  // The clamp shows the passes that each index stays in its own member of the batch.
  const Value rows = batch.is(1) ? cast(within, dtype)
                                 : clamp(cast(within, dtype), 0, extent - 1) +
                                       iota(x.graph(), dtype, {batch, 1}) * extent;
  // Beam search transposes its cache, gathers, and transposes it back. If the gather goes first,
  // the two transposes cancel.
  const bool keeps_rank = axis == batch_dims && indices.rank() == axis + 1;
  if (const int old_axis = keeps_rank ? axis_before_transpose(x, axis) : -1; old_axis >= 0) {
    const Value source = x.input(0);
    const Extent run = extent_of(source, old_axis + 1, source.rank());
    if (const std::optional<Extent> runs = exact_quotient(inner, run)) {
      Extents old_shape = source.extents();
      Extents shape = x.extents();
      shape[axis] = old_shape[old_axis] = indices.extent(-1);
      const Value picked = gather(reshape(source, {*runs, batch * extent, run}), rows, 1);
      return view(reshape(picked, old_shape), shape, x.node().view());
    }
  }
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
    const Extent extent = x.extent(axis);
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
  const auto run = [](Inputs in, Outputs out, Workers& workers, kernels::ScanSpec how) {
    kernels::scan(in[0], out[0], how, workers);
  };
  const Value totals = call(x.graph(), {{"scan", run, spec}, {columns.type()}}, {columns})[0];
  return cast(reshape(totals, x.extents()), x.dtype());
}

Repeats find_repeats(Value x) {
  require(accepts(Fn::Eq, x.dtype()), "cannot compare {}", x.dtype());
  const Value rows = reshape(x, {x.extent(0), extent_of(x, 1, x.rank())});
  const auto run = [](Inputs in, Outputs out, Workers& workers) {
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
  const auto run = [](Inputs in, Workers& workers) {
    return Tensors{kernels::true_coordinates(in[0], workers)};
  };
  return op.dynamic({mask}, {{DType::I64, {Found{0}, mask.rank()}}}, {kTrueCoordinates, run})[0];
}

Value true_positions(const Op& op, Value mask) { return squeeze(true_coordinates(op, mask), 1); }

Distinct distinct_rows(const Op& op, Value x, DType dtype) {
  require(dtype == DType::I32 || dtype == DType::I64, "expected int32 or int64, got {}", dtype);
  if (x.rank() == 1 && x.dtype() == DType::F16) {
    const auto [rows, places] = distinct_rows(op, cast(x, DType::F32), dtype);
    return {cast(rows, DType::F16), places};
  }
  if (x.rank() == 1 && kernels::has_distinct_elements(x.dtype())) {
    const auto run = [](Inputs in, Workers& workers, DType place_type) {
      return kernels::distinct_elements(in[0], place_type, workers);
    };
    const Found count{0, one_unless_empty(x.count())};
    const Values found = op.dynamic({x}, {{x.dtype(), {count}}, Type{dtype, x.extents()}},
                                    {kDistinctElements, run, dtype});
    return {found[0], found[1]};
  }
  const Repeats repeats = find_repeats(x);
  const Value is_new = repeats.earlier == 0;
  return {gather(x, true_positions(op, is_new), 0),
          gather(cumulative(cast(is_new, dtype), 0, {.exclusive = true}), repeats.first, 0)};
}

FilledRows fill_empty_rows(const Op& op, Value indices, const Extent& rows) {
  const auto run = [](Inputs in, Workers& workers) {
    return kernels::fill_empty_rows(kernels::Indices(in[0]), *in[1].data<int64_t>(), workers);
  };
  const Found count{0, one_unless_empty(rows)};
  const Values found = op.dynamic({indices, integer(op.graph(), DType::I64, rows)},
                                  {{DType::I64, {count, of_rank(indices, 2, "indices").extent(1)}},
                                   {DType::I64, {count}},
                                   Type{DType::Bool, {rows}},
                                   Type{DType::I64, {indices.extent(0)}}},
                                  {kFillEmptyRows, run});
  return {found[0], found[1], found[2], found[3]};
}

std::optional<Extent> count_named_by(Value ids) {
  ids = without_reshape(ids);
  const bool is_wide = ids.dtype() == DType::I32 || ids.dtype() == DType::I64;
  if (is_wide && ids.prim() == ir::Prim::Map && ids.node().fn == Fn::Cast)
    return count_named_by(ids.input(0));
  if (const ir::Call* call = call_giving(ids, kDistinctElements, 1))
    return call->results[0].shape[0];
  const Value matrix = matrix_around(ids);
  const ir::Call* call = call_giving(matrix, kFillEmptyRows, 0);
  if (call != nullptr && ids.count().is(matrix.extent(0))) return call->results[2].shape[0];
  return std::nullopt;
}

bool are_known_distinct(Value indices) {
  return call_giving(without_reshape(indices), kDistinctElements, 0) != nullptr;
}

bool is_known_within(Value indices, const Extent& limit) {
  indices = without_reshape(indices);
  if (const ir::Call* call = call_giving(indices, kDistinctElements, 1))
    return always_at_most(call->results[0].shape[0], limit);
  if (call_giving(indices, kTrueCoordinates, 0) == nullptr) return false;
  const Value mask = indices.input(0).input(0);
  return mask.rank() == 1 && always_at_most(mask.extent(0), limit);
}

}  // namespace headrace::lower
