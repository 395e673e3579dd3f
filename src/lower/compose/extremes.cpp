#include "lower/compose/extremes.h"

#include "kernels/arrays/extremes.h"
#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {

Value losing_value(Fn fn, Value x) {
  require(accepts(fn, x.dtype()), "{} has no order", x.dtype());
  return constant(x.graph(), identity_of(fn, x.dtype()));
}

Value without_nan(Fn fn, Value x) {
  if (!is_float(x.dtype())) return x;
  const Value loser = losing_value(fn, x);
  return select(fn == Fn::Max ? x > loser : x < loser, x, loser);
}

Value within_finite_start(Fn fn, Value x) {
  if (!is_float(x.dtype())) return x;
  const Value start = finite_identity(fn, x);
  return select(fn == Fn::Max ? x > start : x < start, x, start);
}

Value extremes_by_id(Fn fn, Value data, Value ids, const Extent& count, Value start,
                     int64_t skipping_columns) {
  require(ids.rank() <= data.rank() && ids.extents() == subshape(data.extents(), 0, ids.rank()),
          "ids of shape {} do not fit data of shape {}", ids.extents(), data.extents());
  require(is_integer(ids.dtype()), "ids must be integers, not {}", ids.dtype());
  const Extents shape = joined({count}, subshape(data.extents(), ids.rank(), data.rank()));
  if (!is_float(data.dtype())) return scatter_rows(broadcast_to(start, shape), ids, data, fn);

  const Extent width = extent_of(data, ids.rank(), data.rank());
  const Value rows = reshape(widen(data), {ids.count(), width});
  const auto run = [](std::span<const Tensor> in, std::span<Tensor> out, Workers& workers,
                      bool greatest, int64_t skipping) {
    kernels::extremes_by_id(in[0], in[1], in[2], out[0], greatest, skipping, workers);
  };
  const Routine routine("extremes_by_id", run, fn == Fn::Max, skipping_columns);
  const Values inputs = {rows, cast(reshape(ids, {ids.count()}), DType::I64), widen(start)};
  const Value extremes = call(data.graph(), {routine, {{rows.dtype(), {count, width}}}}, inputs)[0];
  return cast(reshape(extremes, shape), data.dtype());
}

}  // namespace headrace::lower
