// Ops that order, search or pick out elements.

#include <algorithm>
#include <cmath>

#include "kernels/arrays/sort.h"
#include "lower/compose/extremes.h"
#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

using Inputs = std::span<const Tensor>;
using Outputs = std::span<Tensor>;

/// `x` as a matrix with a row for each of its last axis's runs, in a dtype that the kernels order.
Value as_keys(Value x) {
  require(accepts(Fn::Lt, x.dtype()), "{} has no order", x.dtype());
  const bool as_is = is_float(x.dtype()) || x.dtype() == DType::U64;
  const bool fits_int32 = x.dtype() == DType::I32 || size_of(x.dtype()) < 4;
  return merge_leading(as_is ? widen(x) : cast(x, fits_int32 ? DType::I32 : DType::I64),
                       x.rank() - 1);
}

/// `x` with its last axis replaced by the elements at `positions`, which has a row for each run.
Value take(Value x, Value positions) {
  const Value picked = gather_batched(merge_leading(x, x.rank() - 1), positions, 1, 1);
  return reshape(picked,
                 joined(subshape(x.extents(), 0, x.rank() - 1), Extents{positions.extent(1)}));
}

Values top_k(const Op& op, Value x, const Extent& k) {
  of_rank_at_least(x, 1, "the input");
  require(k >= 0 && k <= x.extent(-1), "cannot take the top {} of {} elements", k, x.extent(-1));
  // TensorFlow finds a single best element by a maximum that skips NaN.
  const Value skipping = without_nan(Fn::Max, x);
  const Value keys =
      as_keys(!k.is_fixed() ? select(integer(op.graph(), DType::I64, k) == 1, skipping, x)
              : k.is(1)     ? skipping
                            : x);
  const auto run = [](Inputs in, Outputs out, Workers& workers, bool sorted) {
    kernels::top_positions(in[0], out[0], sorted, workers);
  };
  const Routine routine("top_k", run, op.attr_bool("sorted", true));
  const Value best = call(op.graph(), {routine, {{DType::I64, {keys.extent(0), k}}}}, {keys})[0];
  const Value values = take(x, best);
  return {values, cast(reshape(best, values.extents()), op.attr_dtype("index_type", DType::I32))};
}

// The exact answer meets any recall target.
Values approximate_top_k(const Op& op) {
  if (!op.attr_bool("aggregate_to_topk", true))
    fail(ErrorCode::Unimplemented, "aggregate_to_topk=False is not supported");
  const int axis = normalize_axis(op.attr_int("reduction_dimension", -1), op[0].rank());
  const auto oriented = [&](Value x) { return op.attr_bool("is_max_k", true) ? x : -x; };
  const Values best = top_k(op, oriented(move_axis(op[0], axis, -1)), op.attr_int("k"));
  return {move_axis(oriented(best[0]), -1, axis), move_axis(best[1], -1, axis)};
}

Value nth_element(const Op& op) {
  const Value x = of_rank_at_least(op[0], 1, "the input");
  const int64_t n = op.integer(1);
  require(n >= 0 && n < x.extent(-1), "there is no element {} among {}", n, x.extent(-1));
  const Value keys = as_keys(x);
  const auto run = [](Inputs in, Outputs out, Workers& workers, int64_t place, bool reverse) {
    kernels::nth_positions(in[0], out[0], reverse ? in[0].dim(1) - 1 - place : place, workers);
  };
  const Routine routine("nth_element", run, n, op.attr_bool("reverse", false));
  const Type column{DType::I64, {keys.extent(0), 1}};
  return squeeze(take(x, call(op.graph(), {routine, {column}}, {keys})[0]), -1);
}

// A row with a bad target, or with a prediction that is not finite, is never in the top.
Value in_top_k(const Op& op, Value k) {
  const Value predictions = of_rank(op[0], 2, "the predictions");
  const Value targets = of_shape(op[1], {predictions.extent(0)}, "the targets");
  const Value own = gather_batched(predictions, expand_dims(targets, 1), 1, 1);
  const Value better = sum(cast(predictions > own, DType::I64), {1});
  return better < cast(k, DType::I64) && targets >= 0 && targets < predictions.extent(1) &&
         reduce(Fn::And, is_finite(predictions), {1});
}

Value search_sorted(Value sorted, Value keys, bool upper) {
  const auto run = [](Inputs in, Outputs out, Workers& workers, bool after_equals) {
    kernels::search_sorted(in[0], in[1], out[0], after_equals, workers);
  };
  return call(keys.graph(), {{"search_sorted", run, upper}, {{DType::I64, keys.extents()}}},
              {as_keys(sorted), as_keys(keys)})[0];
}

Value bound(const Op& op, bool upper) {
  const Value sorted = of_rank(op[0], 2, "sorted_inputs");
  const Value keys = of_rank(op[1], 2, "the values");
  require(sorted.extent(0) == keys.extent(0) && sorted.dtype() == keys.dtype(),
          "cannot search {}{} for {}{}", sorted.dtype(), sorted.extents(), keys.dtype(),
          keys.extents());
  return cast(search_sorted(sorted, keys, upper), op.attr_dtype("out_type", DType::I32));
}

Value bucketize(const Op& op) {
  const formats::AttrValue* attr = op.find_attr("boundaries");
  const std::vector<float> edges = attr != nullptr ? attr->floats : std::vector<float>();
  require(std::is_sorted(edges.begin(), edges.end()), "the boundaries must be sorted");
  const DType dtype = op[0].dtype() == DType::F64 ? DType::F64 : DType::F32;
  // So few edges are compared with a vector of keys sooner than one key is searched for.
  constexpr size_t kFewEdges = 32;
  if (edges.size() <= kFewEdges &&
      std::ranges::none_of(edges, [](float x) { return std::isnan(x); })) {
    Value passed = zeros(op.graph(), {DType::I32, op[0].extents()});
    for (const float edge : edges) passed = passed + cast(!(cast(op[0], dtype) < edge), DType::I32);
    return passed;
  }
  const Value sorted = constant(op.graph(), Tensor::of(edges, {1, std::ssize(edges)}));
  const Value keys = reshape(op[0], {1, op[0].count()});
  const Value buckets = search_sorted(cast(sorted, dtype), cast(keys, dtype), true);
  return cast(reshape(buckets, op[0].extents()), DType::I32);
}

Value where(const Op& op) {
  return true_coordinates(op, op[0].dtype() == DType::Bool ? op[0] : op[0] != 0);
}

int unique_axis(const Op& op) {
  const Shape axes = op.num_inputs() > 1 ? op.ints(1) : Shape();
  require(axes.size() <= 1, "there may be only one axis, but there are {}", axes);
  if (axes.empty()) of_rank(op[0], 1, "the input");
  return normalize_axis(axes.empty() ? 0 : axes[0], op[0].rank());
}

// The results are the distinct slices in order of first appearance, each slice's place among them,
// and how often each appears.
Values unique_with_counts(const Op& op) {
  const int axis = unique_axis(op);
  const DType dtype = op.attr_dtype("out_idx", DType::I32);
  const auto [rows, places] = distinct_rows(op, move_axis(op[0], axis, 0), dtype);
  const Value counts =
      scatter(zeros(op.graph(), {dtype, {rows.extent(0)}}), places, full_like(places, 1), Fn::Add);
  return {move_axis(rows, 0, axis), places, counts};
}

Values unique(const Op& op) {
  Values results = unique_with_counts(op);
  results.pop_back();
  return results;
}

/// For each element of `x`, whether none of `y` equals it.
Value absent_from(Value x, Value y) {
  require(x.dtype() == y.dtype(), "dtypes {} and {} differ", x.dtype(), y.dtype());
  if (!kernels::has_distinct_elements(widen(x).dtype())) {
    const Value first = find_repeats(ir::concat({y, x}, 0)).first;
    return slice_axis(first, 0, y.count(), x.count()) >= y.count();
  }
  const auto run = [](Inputs in, Outputs out, Workers& workers) {
    kernels::mark_absent(in[0], in[1], out[0], workers);
  };
  return call(x.graph(), {{"mark_absent", run}, {{DType::Bool, x.extents()}}},
              {widen(x), widen(y)})[0];
}

Values list_diff(const Op& op) {
  const Value x = of_rank(op[0], 1, "x");
  const Value kept = true_positions(op, absent_from(x, of_rank(op[1], 1, "y")));
  return {gather(x, kept, 0), cast(kept, op.attr_dtype("out_idx", DType::I32))};
}

}  // namespace

void add_sorting(OpTable& table) {
  table.add("TopK", [](const Op& op) { return top_k(op, op[0], op.attr_int("k")); })
      .outputs({{"values"}, {"indices"}});
  table
      .add("TopKV2",
           [](const Op& op) { return top_k(op, op[0], op.counts(as_scalar(op[1], "k"), "k")[0]); })
      .outputs({{"values"}, {"indices"}});
  table.add("ApproxTopK", approximate_top_k).outputs({{"values"}, {"indices"}});
  table.add("InTopK", [](const Op& op) {
    return in_top_k(op, integer(op.graph(), DType::I64, op.attr_int("k")));
  });
  table.add("InTopKV2", [](const Op& op) { return in_top_k(op, as_scalar(op[2], "k")); });
  table.add("NthElement", nth_element);

  table.add("Bucketize", bucketize);
  table.add("LowerBound", [](const Op& op) { return bound(op, false); });
  table.add("UpperBound", [](const Op& op) { return bound(op, true); });

  table.add("ListDiff", list_diff).outputs({{"out"}, {"idx"}});
  for (const char* name : {"Unique", "UniqueV2"}) table.add(name, unique).outputs({{"y"}, {"idx"}});
  for (const char* name : {"UniqueWithCounts", "UniqueWithCountsV2"}) {
    table.add(name, unique_with_counts).outputs({{"y"}, {"idx"}, {"count"}});
  }
  table.add("Where", where);
}

}  // namespace headrace::lower
