// Ops that group rows by an id: segments, partitions, stitches and bins.

#include <algorithm>

#include "kernels/arrays/segments.h"
#include "kernels/arrays/sort.h"
#include "lower/compose/extremes.h"
#include "lower/compose/indexing.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

/// How a segment's sum is scaled by its number of rows.
using Scaling = kernels::SegmentScale;

/// `x`, or `n` if it is min(n, max(n, y)), which is how tf.math.bincount asks for exactly n bins.
Value without_idle_bounds(Value x) {
  const auto is_map = [](Value y, Fn fn) { return y.prim() == ir::Prim::Map && y.node().fn == fn; };
  for (int side = 0; side < 2 && is_map(x, Fn::Min); ++side) {
    const Value bound = x.input(side);
    const Value other = x.input(1 - side);
    if (is_map(other, Fn::Max) && (other.input(0).is(bound) || other.input(1).is(bound)))
      return bound;
  }
  return x;
}

Extent count_input(const Op& op, int input, std::string_view what) {
  return op.counts(without_idle_bounds(as_scalar(op[input], what)), what)[0];
}

/// One more than the greatest id.
Extent count_from(const Op& op, Value ids) {
  if (ids.count().is(0)) return 0;
  if (const std::optional<Extent> count = count_named_by(ids)) return *count;
  // The count is asked for, and not the last id, so that it stays open when that id is zero.
  const Value last = cast(reduce_all(Fn::Max, ids), DType::I64);
  return op.counts(clamp(last, -1, kMaxElements) + 1, "the number of segments")[0];
}

/// Combines the rows of `data` by id. Ids out of range are dropped.
Value combine_by_id(Value data, Value ids, const Extent& count, Fn fn) {
  if (fn == Fn::Min || fn == Fn::Max) {
    return extremes_by_id(fn, data, ids, count, finite_identity(fn, data));
  }
  require(ids.rank() <= data.rank() && ids.extents() == subshape(data.extents(), 0, ids.rank()),
          "ids of shape {} do not fit data of shape {}", ids.extents(), data.extents());
  const Value start = scalar(data.graph(), data.dtype(), fn == Fn::Mul ? 1 : 0);
  const Extents shape = joined({count}, subshape(data.extents(), ids.rank(), data.rank()));
  return cast(scatter_rows(broadcast_to(widen(start), shape), ids, widen(data), fn), data.dtype());
}

/// How many ids name each segment, shaped to broadcast over a result of `rank`.
Value sizes_by_id(Value ids, const Extent& count, int rank) {
  const Value ones = broadcast_to(integer(ids.graph(), DType::I32, 1), ids.extents());
  return along_axis(combine_by_id(ones, ids, count, Fn::Add), 0, rank);
}

/// `x`, which has a row for each segment, divided as `scaling` says.
Value scaled(Value x, Value ids, Scaling scaling) {
  if (scaling == Scaling::Sum) return x;
  const Value sizes = cast(maximum(sizes_by_id(ids, x.extent(0), x.rank()), 1), x.dtype());
  return x / (scaling == Scaling::Mean ? sizes : sqrt(sizes));
}

void check_sorted(Value ids, const Extent& count) {
  check_indices(of_rank(ids, 1, "segment_ids"), count, "segment_ids");
  const Extent pairs = greater(ids.count() - 1, 0);
  check(slice_axis(ids, 0, 0, pairs) <= slice_axis(ids, 0, 1, pairs), "segment_ids are not sorted");
}

Value unsorted_segments(const Op& op, Fn fn) {
  const Extent count = count_input(op, 2, "num_segments");
  if (!is_known_within(op[1], count)) {
    check_indices(maximum(op[1], 0), greater(count, 1), "segment_ids");
    if (count.is(0) || count.may_be_zero()) {
      check(op[1] < 0 || integer(op.graph(), DType::I64, count) > 0,
            "there are segment_ids, but num_segments is 0");
    }
  }
  return combine_by_id(op[0], op[1], count, fn);
}

/// Calls one of the reductions of kernels/arrays/segments.h.
template <class Function, class... Attributes>
Value reduce_sorted(const Op& op, const Extent& count, Function function,
                    Attributes... attributes) {
  const Value data = widen(op[0]);
  require(op[1].extent(0) == data.extent(0), "ids of shape {} do not fit data of shape {}",
          op[1].extents(), data.extents());
  const Value ids = op[1].dtype() == DType::I32 ? op[1] : cast(op[1], DType::I64);
  const Type type = {data.dtype(), joined({count}, subshape(data.extents(), 1, data.rank()))};
  return cast(call_for(op, {data, ids}, type, function, attributes...), op[0].dtype());
}

// An empty segment gives 0.
Value sorted_extremes(const Op& op, const Extent& count, Fn fn) {
  const Value data = op[0];
  if (!is_float(data.dtype())) {
    const Value extremes = extremes_by_id(fn, data, op[1], count, losing_value(fn, data));
    return select(sizes_by_id(op[1], count, data.rank()) > 0, extremes, 0);
  }
  const auto run = [](Inputs in, Outputs out, Workers& workers, bool greatest) {
    // TensorFlow skips NaN in the columns that fill its vectors.
    const auto lanes = static_cast<int64_t>(kTensorFlowVectorBytes / size_of(in[0].dtype()));
    const int64_t width = element_count(std::span(in[0].shape()).subspan(1));
    kernels::segment_extremes(in[0], in[1], greatest, width / lanes * lanes, out[0], workers);
  };
  return reduce_sorted(op, count, run, fn == Fn::Max);
}

Value sorted_integers(const Op& op, const Extent& count, Fn fn, Scaling scaling) {
  using Fold = kernels::SegmentFold;
  const auto run = [](Inputs in, Outputs out, Workers& workers, Fold fold) {
    kernels::segment_integers(in[0], in[1], fold, out[0], workers);
  };
  return reduce_sorted(op, count, run,
                       fn == Fn::Min              ? Fold::Least
                       : fn == Fn::Max            ? Fold::Greatest
                       : fn == Fn::Mul            ? Fold::Product
                       : scaling == Scaling::Mean ? Fold::Mean
                                                  : Fold::Sum);
}

Value sorted_segments(const Op& op, Fn fn, Scaling scaling) {
  const Value data = of_rank_at_least(op[0], 1, "the data");
  const Value ids = op[1];
  const Extent count = count_from(op, ids);
  check_sorted(ids, count);
  if (data.dtype() == DType::I32 || data.dtype() == DType::I64)
    return sorted_integers(op, count, fn, scaling);
  if (fn == Fn::Min || fn == Fn::Max) return sorted_extremes(op, count, fn);
  if (fn == Fn::Add && is_float(data.dtype())) {
    const auto run = [](Inputs in, Outputs out, Workers& workers, Scaling scale) {
      kernels::segment_sums(in[0], in[1], scale, out[0], workers);
    };
    return reduce_sorted(op, count, run, scaling);
  }
  return cast(scaled(combine_by_id(widen(data), ids, count, fn), ids, scaling), data.dtype());
}

/// The gradient of a sparse segment op's data, added up in the rows that `targets` name.
Value sparse_segments_grad(const Op& op, Scaling scaling, Value targets, const Extent& count) {
  const Value dy = of_rank_at_least(op[0], 1, "the gradient");
  const Value ids = of_shape(op[2], of_rank(op[1], 1, "the indices").extents(), "segment_ids");
  check_indices(ids, dy.extent(0), "segment_ids");
  check_indices(op[1], count_input(op, 3, "the number of rows"));
  const Value shares = gather(scaled(widen(dy), ids, scaling), ids, 0);
  return cast(combine_by_id(shares, targets, count, Fn::Add), dy.dtype());
}

// Gives only the rows that the indices name, and those indices in order.
Values sparse_segments_grad_v2(const Op& op, Scaling scaling) {
  const Values found =
      call_dynamic(op, {op[1]}, {{DType::I64, {Found{0}}}, Type{DType::I64, {op[1].count()}}},
                   [](Inputs in, Workers& /*workers*/) {
                     std::vector<int64_t> targets = to_ints(in[0]);
                     std::vector<int64_t> rows = targets;
                     std::sort(rows.begin(), rows.end());
                     rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
                     for (int64_t& target : targets) {
                       target = std::lower_bound(rows.begin(), rows.end(), target) - rows.begin();
                     }
                     return std::vector<Tensor>{Tensor::of(rows), Tensor::of(targets)};
                   });
  return {sparse_segments_grad(op, scaling, found[1], found[0].count()),
          cast(found[0], op[1].dtype())};
}

Values dynamic_partition(const Op& op) {
  const Value data = op[0];
  const Value ids = op[1];
  require(ids.rank() <= data.rank() && ids.extents() == subshape(data.extents(), 0, ids.rank()),
          "partitions of shape {} do not fit data of shape {}", ids.extents(), data.extents());
  const int count = output_count(op, "num_partitions");
  std::vector<FoundType> types;
  types.reserve(count);
  for (int i = 0; i < count; ++i) types.push_back({DType::I64, {Found{i}}});
  const auto run = [](Inputs in, Workers& /*workers*/, int partitions) {
    return kernels::positions_by_id(in[0], partitions);
  };
  Values parts = call_dynamic(op, {cast(ids, DType::I64)}, types, run, count);
  for (Value& part : parts) part = gather(merge_leading(data, ids.rank()), part, 0);
  return parts;
}

Value dynamic_stitch(const Op& op) {
  const int count = op.num_inputs() / 2;
  Values indices;
  Values rows;
  for (int i = 0; i < count; ++i) {
    const Value data = op[count + i];
    const int rank = op[i].rank();
    require(rank <= data.rank() && op[i].extents() == subshape(data.extents(), 0, rank),
            "indices of shape {} do not fit data of shape {}", op[i].extents(), data.extents());
    indices.push_back(merge_leading(op[i], rank));
    rows.push_back(merge_leading(data, rank));
  }
  const Value targets = concat(indices, 0);
  const Value updates = concat(rows, 0);
  Type type = updates.type();
  type.shape[0] = count_from(op, targets);
  check_indices(targets, type.shape[0]);
  return scatter(zeros(op.graph(), type), targets, updates, Fn::None);
}

/// Counts each row of the matrix `values` in its own bins. Values past the last bin are dropped.
Value bin_rows(const Op& op, Value values) {
  const Extent bins = count_input(op, 1, "size");
  const Extent& rows = values.extent(0);
  check(values >= 0, "the values to count must not be negative");
  const bool binary = op.attr_bool("binary_output", false);
  const bool is_unweighted = binary || (!op[2].extents().is(op[0].extents()) && op[2].count() == 0);
  const Value weights =
      is_unweighted ? broadcast_to(scalar(op.graph(), op[2].dtype(), 1), values.extents())
                    : reshape(of_shape(op[2], op[0].extents(), "the weights"), values.extents());
  const Value wide = cast(values, DType::I64);
  const Value ids =
      rows.is(1) ? values
                 : select(wide < bins, wide + iota(op.graph(), DType::I64, {rows, 1}) * bins, -1);
  const Value empty = zeros(op.graph(), {weights.dtype(), {element_count(Extents{rows, bins})}});
  return reshape(scatter_rows(empty, ids, weights, binary ? Fn::None : Fn::Add), {rows, bins});
}

Value bincount(const Op& op) {
  return squeeze(bin_rows(op, reshape(op[0], {1, op[0].count()})), 0);
}

Value dense_bincount(const Op& op) {
  require(op[0].rank() <= 2, "the input must have rank 2 or less, but has shape {}",
          op[0].extents());
  return op[0].rank() == 2 ? bin_rows(op, op[0]) : bincount(op);
}

Value histogram_fixed_width(const Op& op) {
  const Value values = op[0];
  const Value range = of_shape(op[1], {2}, "value_range");
  const Value low = squeeze(slice_axis(range, 0, 0, 1), 0);
  const Value high = squeeze(slice_axis(range, 0, 1, 1), 0);
  const int64_t bins = op.integer(2);
  require(bins > 0, "nbins must be positive, but is {}", bins);
  check(low < high, "value_range must rise");
  check(!is_nan(values), "the values must not be NaN");
  const auto wide = [](Value x) { return cast(x, DType::F64); };
  const Value width = wide(high) / bins - wide(low) / bins;
  const Value ids =
      cast(minimum((wide(maximum(values, low)) - wide(low)) / width, bins - 1), DType::I64);
  return cast(sizes_by_id(ids, bins, 1), op.attr_dtype("dtype", DType::I32));
}

void add_dense(OpTable& table, const std::string& name, Fn fn) {
  table.add("Segment" + name, [=](const Op& op) { return sorted_segments(op, fn, Scaling::Sum); });
  table.add("Segment" + name + "V2", [=](const Op& op) { return unsorted_segments(op, fn); });
  table.add("UnsortedSegment" + name, [=](const Op& op) { return unsorted_segments(op, fn); });
}

void add_sparse_gradients(OpTable& table, const std::string& name, Scaling scaling) {
  table.add(name + "Grad", [=](const Op& op) {
    return sparse_segments_grad(op, scaling, op[1], count_input(op, 3, "output_dim0"));
  });
  table.add(name + "GradV2", [=](const Op& op) { return sparse_segments_grad_v2(op, scaling); })
      .outputs({{"output"}, {"sorted_unique_indices"}});
}

}  // namespace

void add_segments(OpTable& table) {
  add_dense(table, "Max", Fn::Max);
  add_dense(table, "Min", Fn::Min);
  add_dense(table, "Prod", Fn::Mul);
  add_dense(table, "Sum", Fn::Add);
  table.add("SegmentMean",
            [](const Op& op) { return sorted_segments(op, Fn::Add, Scaling::Mean); });
  add_sparse_gradients(table, "SparseSegmentMean", Scaling::Mean);
  add_sparse_gradients(table, "SparseSegmentSqrtN", Scaling::SqrtN);
  add_sparse_gradients(table, "SparseSegmentSum", Scaling::Sum);

  table.add("DynamicPartition", dynamic_partition).outputs({{"outputs", "num_partitions"}});
  table.add("DynamicStitch", dynamic_stitch);
  table.add("ParallelDynamicStitch", dynamic_stitch);

  table.add("Bincount", bincount);
  table.add("DenseBincount", dense_bincount);
  table.add("HistogramFixedWidth", histogram_fixed_width);
}

}  // namespace headrace::lower
