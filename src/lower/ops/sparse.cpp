// Sparse tensors: indices, values and a dense shape. Where it can, a rule computes the shape with
// primitives, so that a shape that is known as extents stays so.

#include "kernels/arrays/sparse.h"

#include <set>

#include "kernels/arrays/segments.h"
#include "kernels/interrupts.h"
#include "kernels/results.h"
#include "kernels/sparse/groups.h"
#include "kernels/sparse/lines.h"
#include "kernels/sparse/matching.h"
#include "lower/compose/extremes.h"
#include "lower/compose/indexing.h"
#include "lower/compose/library.h"
#include "lower/stages/sizes.h"

namespace headrace::lower {
namespace {

using kernels::Indices;
using kernels::SegmentScale;
using kernels::Sparse;

Sparse sparse_at(Inputs in, size_t first) { return {in[first], in[first + 1], in[first + 2]}; }

// Inputs 0 to 2, as indices [entries, rank], values [entries] and a shape [rank].
void check_parts(const Op& op) {
  of_shape(op[1], {of_rank(op[0], 2, "indices").extent(0)}, "values");
  of_shape(op[2], {op[0].extent(1)}, "the dense shape");
}

int64_t sparse_rank(Value indices) { return of_rank(indices, 2, "indices").dim(1); }

// Indices, values and a dense shape, with a number of entries that is found.
std::vector<FoundType> sparse_types(int64_t rank, DType dtype) {
  return {{DType::I64, {Found{0}, rank}}, {dtype, {Found{0}}}, {DType::I64, {rank}}};
}

Value index_column(Value indices, int64_t axis) {
  return cast(squeeze(slice_axis(indices, 1, axis, 1), 1), DType::I64);
}

// Each entry's position in a dense tensor of `shape`.
Value offsets_in(Value indices, const Extents& shape) {
  Value offsets = ir::zeros(indices.graph(), {DType::I64, {indices.extent(0)}});
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    check_indices(index_column(indices, axis), shape[axis]);
    offsets = offsets * shape[axis] + index_column(indices, axis);
  }
  return offsets;
}

Value to_dense(const Op& op, Value indices, Value shape, Value values, Value otherwise,
               bool validate) {
  const auto run = [](Inputs in, Outputs out, Workers& workers, bool must_be_ordered) {
    sparse_to_dense(Indices(in[0]), in[1], in[2], must_be_ordered, out[0], workers);
  };
  return call_validating(op, {indices, values, otherwise},
                         {{values.dtype(), op.counts(shape, "the dense shape")}}, run, validate)[0];
}

Value sparse_to_dense(const Op& op) {
  Value indices = cast(op[0], DType::I64);
  if (indices.rank() < 2) indices = reshape(indices, {indices.count(), 1});
  return to_dense(op, indices, of_rank(op[1], 1, "output_shape"), op[2], op[3],
                  op.attr_bool("validate_indices", true));
}

bool is_never_negative(const Extents& sizes) {
  return std::ranges::all_of(sizes, [](const Extent& size) { return always_at_most(0, size); });
}

Values sparse_reshape(const Op& op) {
  const int64_t rank = of_rank(op[2], 1, "new_shape").size();
  const Extent count = of_rank(op[0], 2, "indices").extent(0);
  const std::optional<Extents> from = read_as_sizes(of_rank(op[1], 1, "input_shape"));
  const std::optional<Extents> to = read_as_sizes(op[2]);
  const bool is_spelled_out = to && is_never_negative(*to);
  if (is_spelled_out && from && from->is(*to) && op[0].extent(1).is(rank)) return {op[0], op[1]};
  const auto run = [](Inputs in, Outputs out, Workers& workers) {
    kernels::sparse_reshape(Indices(in[0]), to_ints(in[1]), to_ints(in[2]), out, workers);
  };
  const Values results =
      call_library(op, op.inputs(0, 3), {{DType::I64, {count, rank}}, {DType::I64, {rank}}}, run);
  return {results[0], is_spelled_out ? op[2] : results[1]};
}

Values sparse_reorder(const Op& op) {
  check_parts(op);
  const Value order = call_for(
      op, {op[0]}, {DType::I64, op[1].extents()}, [](Inputs in, Outputs out, Workers& workers) {
        const Indices indices(in[0]);
        const Shape sorted =
            sorted_entries(kernels::Coordinates::leading(indices, indices.rank()), workers);
        std::copy(sorted.begin(), sorted.end(), out[0].data<int64_t>());
      });
  return {gather(op[0], order, 0), gather(op[1], order, 0)};
}

Values sparse_concat(const Op& op) {
  const int count = op.num_inputs() / 3;
  require(count > 0, "there is nothing to join");
  const int64_t rank = sparse_rank(op[0]);
  const int axis = normalize_axis(op.attr_int("concat_dim"), static_cast<int>(rank));
  Extent entries = 0;
  Value total = ir::zeros(op.graph(), {DType::I64, {rank}});
  for (int i = 0; i < count; ++i) {
    entries += of_rank(op[i], 2, "indices").extent(0);
    total = total + of_shape(op[2 * count + i], {rank}, "a dense shape");
  }
  const auto run = [](Inputs in, Workers& workers, int along) {
    const size_t size = in.size() / 3;
    std::vector<Sparse> parts;
    parts.reserve(size);
    for (size_t i = 0; i < size; ++i) parts.emplace_back(in[i], in[size + i], in[2 * size + i]);
    const Tensors whole = kernels::sparse_concat(parts, along, workers);
    return Tensors{whole[0], whole[1]};
  };
  const Values whole = call_dynamic(
      op, op.inputs(), {Type{DType::I64, {entries, rank}}, Type{op[count].dtype(), {entries}}}, run,
      axis);
  return {whole[0], whole[1],
          select(ir::iota(op.graph(), DType::I64, {rank}) == axis, total, op[2 * count])};
}

Values sparse_split(const Op& op) {
  const int count = output_count(op, "num_split");
  const int64_t rank = sparse_rank(op[1]);
  std::vector<FoundType> types;
  types.reserve(3 * static_cast<size_t>(count));
  for (int i = 0; i < count; ++i) types.push_back({DType::I64, {Found{i}, rank}});
  for (int i = 0; i < count; ++i) types.push_back({op[2].dtype(), {Found{i}}});
  types.insert(types.end(), count, Type{DType::I64, {rank}});
  const auto run = [](Inputs in, Workers& workers, int parts) {
    return kernels::sparse_split(sparse_at(in, 1), kernels::single_integer(in[0], "split_dim"),
                                 parts, workers);
  };
  return call_dynamic(op, op.inputs(0, 4), types, run, count);
}

Values sparse_slice(const Op& op) {
  const auto run = [](Inputs in, Workers& workers) {
    return kernels::sparse_slice(sparse_at(in, 0), to_ints(in[3]), to_ints(in[4]), workers);
  };
  return call_dynamic(op, op.inputs(0, 5), sparse_types(sparse_rank(op[0]), op[1].dtype()), run);
}

// Inputs 1 and 3 are the values and their default. The routine sees neither, so that tensors with
// the same indices, such as ids and their weights, share it and its number of entries.
Values with_filled_rows(const Op& op, Value indices, Value rows) {
  const FilledRows filled = fill_empty_rows(op, indices, op.counts(rows, "the number of rows")[0]);
  const Value values = of_shape(op[1], {indices.extent(0)}, "values");
  return {filled.indices,
          select(filled.sources < 0, as_scalar(op[3], "the default value"),
                 gather(values, filled.sources, 0)),
          filled.was_empty, filled.places};
}

Values sparse_fill_empty_rows(const Op& op) {
  check_parts(op);
  require(op[2].count() > 0, "the dense shape must not be empty");
  return with_filled_rows(op, op[0], slice_axis(op[2], 0, 0, 1));
}

Values ragged_fill_empty_rows(const Op& op) {
  Values results = with_filled_rows(op, expand_dims(of_rank(op[0], 1, "value_rowids"), 1),
                                    as_scalar(op[2], "nrows"));
  results[0] = squeeze(results[0], 1);
  return results;
}

Values fill_empty_rows_gradient(const Op& op) {
  const Value places = of_rank(op[0], 1, "reverse_index_map");
  const Value gradient = of_rank(op[1], 1, "grad_values");
  check_indices(places, gradient.count(), "reverse_index_map");
  const Value own = gather(gradient, places, 0);
  return {own, reduce(Fn::Add, scatter(gradient, places, full_like(own, 0), Fn::None), {0})};
}

// The values that `among` has at `wanted`, and zero where it has none.
Value values_at(const Op& op, Value wanted, Value among, Value values) {
  of_shape(values, {of_rank(among, 2, "indices").extent(0)}, "the gradient");
  const Value positions =
      call_for(op, {wanted, among}, {DType::I64, {of_rank(wanted, 2, "indices").extent(0)}},
               [](Inputs in, Outputs out, Workers& workers) {
                 find_entries(Indices(in[0]), Indices(in[1]), out[0], workers);
               });
  return gather(pad(values, {0}, {1}, 0), positions, 0);
}

// The union's indices, each operand's values there with zeros for those it lacks, and whether both
// have the entry.
Values sparse_union(const Op& op) {
  const Found count;
  const Values both = call_dynamic(
      op, op.inputs(0, 6),
      {{DType::I64, {count, sparse_rank(op[0])}}, {DType::I64, {count}}, {DType::I64, {count}}},
      [](Inputs in, Workers& workers) {
        return unite(sparse_at(in, 0), sparse_at(in, 3), workers);
      });
  const auto own = [](Value values, Value positions) {
    return select(positions >= 0, gather(of_rank(values, 1, "values"), positions, 0), 0);
  };
  return {both[0], own(op[1], both[1]), own(op[4], both[2]), both[1] >= 0 && both[2] >= 0};
}

Values sparse_add(const Op& op) {
  const Values both = sparse_union(op);
  const Value sum = both[1] + both[2];
  const Value kept = true_positions(op, !both[3] || abs(sum) >= as_scalar(op[6], "thresh"));
  return {gather(both[0], kept, 0), gather(sum, kept, 0), op[2]};
}

// The dense operand broadcasts to the sparse one.
Value with_dense(const Op& op, Fn fn) {
  check_parts(op);
  const Value dense = op[3];
  const int64_t extra = op[0].dim(1) - dense.rank();
  require(extra >= 0, "a dense operand of shape {} has too many axes", dense.extents());
  const Value extents = ir::integers(op.graph(), DType::I64, dense.extents());
  ir::check(extents == 1 || extents == slice_axis(op[2], 0, extra, dense.rank()),
            "the dense operand does not broadcast to the sparse one");
  const Value indices = select(extents == 1, 0, slice_axis(op[0], 1, extra, dense.rank()));
  return binary(fn, op[1],
                gather(reshape(dense, {dense.count()}), offsets_in(indices, dense.extents()), 0));
}

Value add_to_dense(const Op& op) {
  check_parts(op);
  const Value dense = op[3];
  of_shape(op[2], {dense.rank()}, "a_shape");
  ir::check(op[2] == ir::integers(op.graph(), op[2].dtype(), dense.extents()),
            "the sparse and dense operands differ in shape");
  return reshape(
      scatter(reshape(dense, {dense.count()}), offsets_in(op[0], dense.extents()), op[1], Fn::Add),
      dense.extents());
}

Value times_dense(const Op& op) {
  check_parts(op);
  of_shape(op[2], {2}, "a_shape");
  const int outer = op.attr_bool("adjoint_a", false) ? 1 : 0;
  Value dense = of_rank(op[3], 2, "b");
  if (op.attr_bool("adjoint_b", false)) dense = conj(transpose(dense, {1, 0}));
  ir::check(slice_axis(op[2], 0, 1 - outer, 1) == dense.extent(0), "the inner extents differ");
  const Extent rows = op.counts(slice_axis(op[2], 0, outer, 1), "a_shape")[0];
  check_indices(index_column(op[0], outer), rows, "a_indices");
  check_indices(index_column(op[0], 1 - outer), dense.extent(0), "a_indices");
  Value terms = gather(dense, index_column(op[0], 1 - outer), 0) *
                expand_dims(outer == 1 ? conj(op[1]) : op[1], 1);
  if (is_float(terms.dtype())) terms = at_least_float32(terms);
  const Value none = ir::zeros(op.graph(), {terms.dtype(), {rows, dense.extent(1)}});
  return cast(scatter(none, index_column(op[0], outer), terms, Fn::Add), dense.dtype());
}

// The groups' indices, each entry's group, and the reduced shape.
Values groups_of(const Op& op, const Shape& axes, bool keep_dims) {
  const auto rank = static_cast<int>(sparse_rank(op[0]));
  of_shape(op[2], {rank}, "the dense shape");
  std::set<int> reduced;
  for (int64_t axis : axes) reduced.insert(normalize_axis(axis, rank));
  Values sizes = {ir::integers(op.graph(), DType::I64, {})};
  for (int axis = 0; axis < rank; ++axis) {
    if (!reduced.contains(axis)) {
      sizes.push_back(slice_axis(op[2], 0, axis, 1));
    } else if (keep_dims) {
      sizes.push_back(ir::integers(op.graph(), DType::I64, {1}));
    }
  }
  const Value shape = concat(sizes, 0);
  const auto run = [](Inputs in, Workers& workers, const Shape& along, bool keeps) {
    return group_along(sparse_at(in, 0), along, keeps, workers);
  };
  const Values groups =
      call_dynamic(op, op.inputs(0, 3),
                   {{DType::I64, {Found{0}, shape.count()}}, Type{DType::I64, {op[1].count()}}},
                   run, axes, keep_dims);
  return {groups[0], groups[1], shape};
}

Value by_group(Fn fn, Value values, const Values& groups) {
  const Value start = ir::constant(values.graph(), ir::identity_of(fn, values.dtype()));
  return scatter(broadcast_to(start, {groups[0].extent(0)}), groups[1], values, fn);
}

Values sparse_reduce(const Op& op, Fn fn) {
  const Values groups = groups_of(op, op.ints(3), op.attr_bool("keep_dims", false));
  const Value reduced = fn == Fn::Max ? extremes_by_id(fn, op[1], groups[1], groups[0].extent(0),
                                                       losing_value(fn, op[1]))
                                      : by_group(fn, op[1], groups);
  return {groups[0], reduced, groups[2]};
}

Value sparse_softmax(const Op& op) {
  const Values groups = groups_of(op, {-1}, false);
  const Value x = at_least_float32(op[1]);
  const Value powers = exp(x - gather(by_group(Fn::Max, x, groups), groups[1], 0));
  return cast(powers / gather(by_group(Fn::Add, powers, groups), groups[1], 0), op[1].dtype());
}

void sum_into_segments(Inputs in, Outputs out, Workers& workers, SegmentScale scale) {
  sparse_segments(in[0], in[1], in[2], scale, out[0], workers);
}

// The last id decides the number of segments.
Tensors sum_into_named_segments(Inputs in, Workers& workers, SegmentScale scale) {
  const int64_t count = in[2].size();
  const int64_t last = count == 0 ? -1 : to_ints(kernels::elements_at(in[2], count - 1, 1))[0];
  Shape shape = in[0].shape();
  shape[0] = std::clamp<int64_t>(last, -1, kMaxElements) + 1;
  const Tensor sums = kernels::empty_result(in[0].dtype(), shape);
  sparse_segments(in[0], in[1], in[2], scale, sums, workers);
  return {sums};
}

Value sparse_segment(const Op& op, SegmentScale scale) {
  const DType dtype = of_rank_at_least(op[0], 1, "the data").dtype();
  const Value data = is_integer(dtype) ? cast(op[0], DType::I64) : at_least_float32(op[0]);
  const auto list = [&](int input, std::string_view what) {
    const Value x = of_rank(op[input], 1, what);
    return x.dtype() == DType::I32 ? x : cast(x, DType::I64);
  };
  const Values inputs = {data, list(1, "indices"), list(2, "segment_ids")};
  const Extents row = subshape(data.extents(), 1, data.rank());
  const std::optional<Extent> count =
      op.num_inputs() > 3 ? op.counts(as_scalar(op[3], "num_segments"), "num_segments")[0]
                          : count_named_by(op[2]);
  const Values sums = count ? call_validating(op, inputs, {{data.dtype(), joined({*count}, row)}},
                                              sum_into_segments, scale)
                            : call_dynamic(op, inputs, {{data.dtype(), {Found{0}}, row}},
                                           sum_into_named_segments, scale);
  return cast(sums[0], dtype);
}

// Sets hold strings or integers, and the routines take the integers as int64.
Value as_members(Value values) {
  const DType dtype = values.dtype();
  require(dtype == DType::String || is_integer(dtype), "sets cannot hold {}", dtype);
  return dtype == DType::String ? values : cast(values, DType::I64);
}

kernels::Lines sparse_sets(const Sparse& sets, bool must_be_ordered, Workers& workers) {
  if (must_be_ordered) sets.indices.check_ordered();
  sets.indices.check_inside(sets.shape);
  return kernels::Lines::of_sparse(sets, workers);
}

Tensors run_set_operation(Inputs in, Workers& workers, kernels::SetOperation operation,
                          bool first_dense, bool second_dense, bool validate) {
  const auto sets_at = [&](size_t first, bool dense) {
    return dense ? kernels::Lines::of_dense(in[first])
                 : sparse_sets(sparse_at(in, first), validate, workers);
  };
  const kernels::Lines first = sets_at(0, first_dense);
  return combine_sets(first, sets_at(first_dense ? 1 : 3, second_dense), operation, workers);
}

auto set_rule(bool first_dense, bool second_dense) {
  return [=](const Op& op) {
    const auto operation = static_cast<kernels::SetOperation>(
        attr_choice(op, "set_operation", {"a-b", "b-a", "intersection", "union"}));
    const int second = first_dense ? 1 : 3;
    Values inputs = op.inputs(0, second + (second_dense ? 1 : 3));
    Value& a = inputs[first_dense ? 0 : 1];
    Value& b = inputs[second + (second_dense ? 0 : 1)];
    const DType dtype = a.dtype();
    require(b.dtype() == dtype, "cannot combine sets of {} and of {}", dtype, b.dtype());
    a = as_members(a);
    b = as_members(b);
    const Values sets = call_dynamic(
        op, inputs, sparse_types(first_dense ? op[0].rank() : sparse_rank(op[0]), a.dtype()),
        run_set_operation, operation, first_dense, second_dense,
        op.attr_bool("validate_indices", true));
    return Values{sets[0], dtype == DType::String ? sets[1] : cast(sets[1], dtype), sets[2]};
  };
}

std::vector<OutputDef> sparse_outputs(const std::string& prefix) {
  return {{prefix + "_indices"}, {prefix + "_values"}, {prefix + "_shape"}};
}

void add_structure(OpTable& table) {
  table.add("SparseToDense", sparse_to_dense);
  table.add("SparseReshape", sparse_reshape).outputs({{"output_indices"}, {"output_shape"}});
  table.add("SparseReorder", sparse_reorder).outputs({{"output_indices"}, {"output_values"}});
  table.add("SparseConcat", sparse_concat).outputs(sparse_outputs("output"));
  table.add("SparseSplit", sparse_split)
      .outputs({{"output_indices", "num_split"},
                {"output_values", "num_split"},
                {"output_shape", "num_split"}});
  table.add("SparseSlice", sparse_slice).outputs(sparse_outputs("output"));
  table.add("SparseSliceGrad",
            [](const Op& op) { return values_at(op, op[1] - op[2], op[3], op[0]); });
  table.add("SparseFillEmptyRows", sparse_fill_empty_rows)
      .outputs(
          {{"output_indices"}, {"output_values"}, {"empty_row_indicator"}, {"reverse_index_map"}});
  table.add("RaggedFillEmptyRows", ragged_fill_empty_rows)
      .outputs({{"output_value_rowids"},
                {"output_values"},
                {"empty_row_indicator"},
                {"reverse_index_map"}});
  for (const char* name : {"SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad"}) {
    table.add(name, fill_empty_rows_gradient).outputs({{"d_values"}, {"d_default_value"}});
  }
  table.add("DenseToDenseSetOperation", set_rule(true, true)).outputs(sparse_outputs("result"));
  table.add("DenseToSparseSetOperation", set_rule(true, false)).outputs(sparse_outputs("result"));
  table.add("SparseToSparseSetOperation", set_rule(false, false)).outputs(sparse_outputs("result"));
  table.add("SetSize", [](const Op& op) {
    return call_dynamic(
        op, {op[0], as_members(op[1]), op[2]}, {found_shape(DType::I32, sparse_rank(op[0]) - 1)},
        [](Inputs in, Workers& workers) {
          return Tensors{count_members(sparse_sets(sparse_at(in, 0), false, workers), workers)};
        });
  });
}

void add_arithmetic(OpTable& table) {
  table.add("SparseAdd", sparse_add).outputs(sparse_outputs("sum"));
  table
      .add("SparseAddGrad",
           [](const Op& op) {
             return Values{values_at(op, op[1], op[3], op[0]), values_at(op, op[2], op[3], op[0])};
           })
      .outputs({{"a_val_grad"}, {"b_val_grad"}});
  for (Fn fn : {Fn::Min, Fn::Max}) {
    const auto rule = [fn](const Op& op) {
      const Values both = sparse_union(op);
      return Values{both[0], binary(fn, both[1], both[2])};
    };
    table.add(fn == Fn::Min ? "SparseSparseMinimum" : "SparseSparseMaximum", rule)
        .outputs({{"output_indices"}, {"output_values"}});
  }
  table.add("SparseDenseCwiseAdd", [](const Op& op) { return with_dense(op, Fn::Add); });
  table.add("SparseDenseCwiseMul", [](const Op& op) { return with_dense(op, Fn::Mul); });
  table.add("SparseDenseCwiseDiv", [](const Op& op) { return with_dense(op, Fn::Div); });
  table.add("SparseTensorDenseAdd", add_to_dense);
  table.add("SparseTensorDenseMatMul", times_dense);
  table.add("SparseSoftmax", sparse_softmax);
  for (Fn fn : {Fn::Add, Fn::Max}) {
    const std::string name = fn == Fn::Add ? "SparseReduceSum" : "SparseReduceMax";
    table.add(name + "Sparse", [fn](const Op& op) { return sparse_reduce(op, fn); })
        .outputs(sparse_outputs("output"));
    table.add(name, [fn](const Op& op) {
      const Values reduced = sparse_reduce(op, fn);
      const Value zero = ir::zeros(op.graph(), {op[1].dtype(), {}});
      return to_dense(op, reduced[0], reduced[2], reduced[1], zero, false);
    });
  }
}

}  // namespace

void add_sparse(OpTable& table) {
  add_structure(table);
  add_arithmetic(table);
  for (SegmentScale scale : {SegmentScale::Sum, SegmentScale::Mean, SegmentScale::SqrtN}) {
    const std::array<std::string, 3> suffixes = {"Sum", "Mean", "SqrtN"};
    const std::string name = "SparseSegment" + suffixes.at(static_cast<size_t>(scale));
    const auto rule = [scale](const Op& op) { return sparse_segment(op, scale); };
    table.add(name, rule);
    table.add(name + "WithNumSegments", rule);
  }
}

}  // namespace headrace::lower
