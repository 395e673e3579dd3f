// Gathers and scatters, on tensors and on variables.

#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

Value checked_gather(Value x, Value indices, int64_t given_axis, int64_t batch_dims) {
  const int axis = normalize_axis(given_axis, of_rank_at_least(x, 1, "params").rank());
  require(batch_dims >= -indices.rank() && batch_dims <= indices.rank(),
          "batch_dims is {}, but the indices have shape {}", batch_dims, indices.extents());
  const auto batch = static_cast<int>(batch_dims < 0 ? batch_dims + indices.rank() : batch_dims);
  require(batch <= axis && subshape(x.extents(), 0, batch) == subshape(indices.extents(), 0, batch),
          "shapes {} and {} do not share {} batch axes before axis {}", x.extents(),
          indices.extents(), batch, axis);
  const Value result = gather_batched(x, indices, axis, batch);
  if (result.count().is(0) || is_known_within(indices, x.extent(axis))) return result;
  // TensorFlow reads no index when the slices that they pick are empty.
  const Extent slice_size = extent_of(x, batch, axis) * extent_of(x, axis + 1, x.rank());
  if (slice_size.may_be_zero()) {
    const Value is_read = integer(x.graph(), DType::I64, slice_size) > 0;
    check_indices(select(is_read, indices, 0), greater(x.extent(axis), 1 - slice_size));
  } else {
    check_indices(indices, x.extent(axis));
  }
  return result;
}

Value gather_v2(const Op& op) {
  return checked_gather(op[0], op[1], op.integer(2), op.attr_int("batch_dims", 0));
}

Value resource_gather(const Op& op) {
  const int64_t batch_dims = op.attr_int("batch_dims", 0);
  return checked_gather(op.read_variable(0), op[1], batch_dims, batch_dims);
}

bool ignores_bad_indices(const Op& op) {
  const std::string policy = op.attr_string("bad_indices_policy", "");
  require(policy.empty() || policy == "DEFAULT" || policy == "ERROR" || policy == "IGNORE",
          "bad_indices_policy \"{}\" is not DEFAULT, ERROR or IGNORE", policy);
  return policy == "IGNORE";
}

// The details are the indices and the shape that they must be in.
void refuse_coordinates(std::span<const Tensor> details) {
  const Tensor& indices = details[0];
  const Shape shape = to_ints(details[1]);
  const Shape values = to_ints(indices);
  const int64_t depth = indices.dim(-1);
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (values[i] >= 0 && values[i] < shape[i % depth]) continue;
    const auto first = values.begin() + i / depth * depth;
    fail("index {}, which is {}, is out of range for shape {}", i / depth,
         Shape(first, first + depth), shape);
  }
}

/// Turns the coordinates along the last axis of `indices` into rows of `x` with as many leading
/// axes merged. Coordinates out of range are an error or, if the op ignores them, give -1.
Value rows_at(const Op& op, Value x, Value indices) {
  require(is_integer(indices.dtype()), "indices must be integers, not {}", indices.dtype());
  require(indices.rank() > 0 && indices.extent(-1) <= x.rank(),
          "indices of shape {} do not fit shape {}", indices.extents(), x.extents());
  const auto depth = static_cast<int>(indices.dim(-1));
  const DType dtype = index_dtype(extent_of(x, 0, depth));
  const Extents shape = subshape(indices.extents(), 0, indices.rank() - 1);
  Value rows = zeros(op.graph(), {dtype, shape});
  Value inside = !zeros(op.graph(), {DType::Bool, shape});
  for (int axis = 0; axis < depth; ++axis) {
    const Value at = cast(squeeze(slice_axis(indices, -1, axis, 1), -1), DType::I64);
    inside = inside && at >= 0 && at < x.extent(axis);
    rows = rows * x.extent(axis) + cast(at, dtype);
  }
  if (ignores_bad_indices(op)) return select(inside, rows, -1);
  if (depth > 0) {
    check(inside, {indices, integers(op.graph(), DType::I64, x.extents())},
          Routine("refuse_coordinates", refuse_coordinates));
  }
  return rows;
}

Value gather_nd(const Op& op, Value x) {
  const Value rows = rows_at(op, of_rank_at_least(x, 1, "params"), op[1]);
  const Value result = gather(merge_leading(x, static_cast<int>(op[1].dim(-1))), rows, 0);
  if (!ignores_bad_indices(op)) return result;
  const Extents column = joined(rows.extents(), Extents(result.rank() - rows.rank(), 1));
  return select(reshape(rows >= 0, column), result, zero_of(x));
}

Value scatter_nd(const Op& op, Value x, Value indices, Value updates, Fn combine) {
  if (indices.count().is(0) && updates.count().is(0)) return x;
  if (indices.rank() == 1 && updates.rank() == x.rank()) indices = expand_dims(indices, 1);
  const Value rows = rows_at(op, of_rank_at_least(x, 1, "the tensor to update"), indices);
  const Value merged = merge_leading(x, static_cast<int>(indices.dim(-1)));
  return reshape(scatter_rows(merged, rows, updates, combine), x.extents());
}

Value scatter_nd_op(const Op& op) {
  of_rank(op[2], 1, "the shape");
  return scatter_nd(op, zeros(op.graph(), {op[1].dtype(), op.counts(op[2], "the shape")}), op[0],
                    op[1], Fn::Add);
}

Value scatter_nd_variable(const Op& op, Fn combine) {
  const Value result = scatter_nd(op, op.read_variable(0), op[1], op[2], combine);
  op.write_variable(0, result);
  return result;
}

Value scatter_variable(const Op& op, Fn combine) {
  const Value x = of_rank_at_least(op.read_variable(0), 1, "the variable");
  const Value indices = op[1];
  Value updates = op[2];
  if (updates.rank() == 0) {
    updates = broadcast_to(updates, joined(indices.extents(), subshape(x.extents(), 1, x.rank())));
  }
  check_indices(indices, x.extent(0));
  if (combine == Fn::Div) check_divisor(updates);
  const Value result = scatter_rows(x, indices, updates, combine);
  op.write_variable(0, result);
  return result;
}

// These ops wrap their indices round instead of checking them.
Value inplace(const Op& op, Fn combine) {
  const Value x = of_rank_at_least(op[0], 1, "the tensor to update");
  const Value extent = integer(op.graph(), op[1].dtype(), x.extent(0));
  return scatter_rows(x, floor_mod(of_rank(op[1], 1, "the indices"), extent), op[2], combine);
}

void add_scatters(OpTable& table, const std::string& suffix, Fn combine) {
  table.add("Scatter" + suffix, [=](const Op& op) { return scatter_variable(op, combine); })
      .writes({0});
  table.add("ResourceScatter" + suffix, [=](const Op& op) { scatter_variable(op, combine); })
      .writes({0});
  if (combine == Fn::Mul || combine == Fn::Div) return;
  table.add("ScatterNd" + suffix, [=](const Op& op) { return scatter_nd_variable(op, combine); })
      .writes({0});
  table.add("ResourceScatterNd" + suffix, [=](const Op& op) { scatter_nd_variable(op, combine); })
      .writes({0});
  table.add("TensorScatter" + suffix,
            [=](const Op& op) { return scatter_nd(op, op[0], op[1], op[2], combine); });
  if (combine == Fn::Min || combine == Fn::Max) return;
  table.add("Inplace" + suffix, [=](const Op& op) { return inplace(op, combine); });
}

}  // namespace

void add_gathers(OpTable& table) {
  table.add("Gather", [](const Op& op) { return checked_gather(op[0], op[1], 0, 0); });
  table.add("GatherNd", [](const Op& op) { return gather_nd(op, op[0]); });
  table.add("GatherV2", gather_v2);
  table.add("ResourceGather", resource_gather).stateful();
  table.add("ResourceGatherNd", [](const Op& op) { return gather_nd(op, op.read_variable(0)); })
      .stateful();

  add_scatters(table, "Add", Fn::Add);
  add_scatters(table, "Div", Fn::Div);
  add_scatters(table, "Max", Fn::Max);
  add_scatters(table, "Min", Fn::Min);
  add_scatters(table, "Mul", Fn::Mul);
  add_scatters(table, "Sub", Fn::Sub);
  add_scatters(table, "Update", Fn::None);
  table.add("ScatterNd", scatter_nd_op);
  table.add("ScatterNdNonAliasingAdd",
            [](const Op& op) { return scatter_nd(op, op[0], op[1], op[2], Fn::Add); });
}

}  // namespace headrace::lower
