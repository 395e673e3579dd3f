// Reductions, arg reductions and running totals.

#include "lower/compose/extremes.h"
#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

using Reducer = Value (*)(Value x, const Shape& axes, bool keep_dims);

template <Fn kFn>
Value fold(Value x, const Shape& axes, bool keep_dims) {
  return cast(reduce(kFn, widen(x), axes, keep_dims), x.dtype());
}

Value euclidean_norm(Value x, const Shape& axes, bool keep_dims) {
  const Value squares = sum(widen(x) * conj(widen(x)), axes, keep_dims);
  return cast(sqrt(is_integer(x.dtype()) ? cast(squares, DType::F64) : squares), x.dtype());
}

void add_reduction(OpTable& table, std::string_view name, Reducer reducer) {
  table.add(name, [reducer](const Op& op) {
    return reducer(op[0], op.ints(1), op.attr_bool("keep_dims", false));
  });
}

// NaN is skipped, and the first of equals wins.
Value arg_extreme(const Op& op, Fn fn) {
  const Value x = widen(within_finite_start(fn, op[0]));
  const int axis = normalize_axis(op.integer(1), x.rank());
  if (const Extent& extent = x.extent(axis); extent.may_be_zero()) {
    check(integer(op.graph(), DType::I64, extent) > 0, fmt::format("axis {} is empty", axis));
  } else {
    require(extent > 0, "axis {} of shape {} is empty", axis, x.extents());
  }
  const Value position = first_true(x == reduce(fn, x, {axis}, true), axis);
  return cast(position, op.attr_dtype("output_type", DType::I64));
}

void add_scan(OpTable& table, std::string_view name, kernels::ScanKind kind) {
  table.add(name, [kind](const Op& op) {
    const Value x = op[0];
    const int axis = normalize_axis(op.integer(1), x.rank());
    const bool exclusive = op.attr_bool("exclusive", false);
    const bool reversed = op.attr_bool("reverse", false);
    // Keras numbers the rows and columns of a causal mask by summing ones, which need no memory.
    if (kind == kernels::ScanKind::Sum && is_integer(x.dtype()) && splat_of(x) == 1) {
      const Value positions = iota(op.graph(), x.dtype(), x.extents(), axis) + (exclusive ? 0 : 1);
      return reversed ? reverse(positions, {axis}) : positions;
    }
    return cumulative(x, axis, {kind, exclusive, reversed});
  });
}

Value l2_loss(const Op& op) {
  return cast(reduce_all(Fn::Add, square(widen(op[0]))) * 0.5, op[0].dtype());
}

}  // namespace

void add_reductions(OpTable& table) {
  add_reduction(table, "All", fold<Fn::And>);
  add_reduction(table, "Any", fold<Fn::Or>);
  add_reduction(table, "EuclideanNorm", euclidean_norm);
  add_reduction(table, "Max", fold<Fn::Max>);
  add_reduction(table, "Mean", mean);
  add_reduction(table, "Min", fold<Fn::Min>);
  add_reduction(table, "Prod", fold<Fn::Mul>);
  add_reduction(table, "Sum", sum);
  add_scan(table, "Cumprod", kernels::ScanKind::Product);
  add_scan(table, "Cumsum", kernels::ScanKind::Sum);
  add_scan(table, "CumulativeLogsumexp", kernels::ScanKind::LogSumExp);
  table.add("ArgMax", [](const Op& op) { return arg_extreme(op, Fn::Max); });
  table.add("ArgMin", [](const Op& op) { return arg_extreme(op, Fn::Min); });
  table.add("L2Loss", l2_loss);
}

}  // namespace headrace::lower
