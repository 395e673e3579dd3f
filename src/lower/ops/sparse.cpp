// Sparse tensors: indices, values and a dense shape. An op from sparse to dense ends its stage, so
// that what follows it does not depend on the number of entries.

#include "kernels/arrays/sparse.h"

#include "lower/compose/extremes.h"
#include "lower/compose/library.h"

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

Value to_dense(const Op& op, const Values& inputs, bool validate) {
  return op.between_stages(inputs, [validate](Inputs in, Workers&) {
    const Indices indices(in[0]);
    if (validate) indices.check_ordered();
    return Tensors{sparse_to_dense(indices, to_ints(in[1]), in[2], in[3])};
  })[0];
}

Value sparse_to_dense(const Op& op) {
  Value indices = cast(op[0], DType::I64);
  if (indices.rank() < 2) indices = reshape(indices, {indices.count(), 1});
  return to_dense(op, {indices, of_rank(op[1], 1, "output_shape"), op[2], op[3]},
                  op.attr_bool("validate_indices", true));
}

Values sparse_reshape(const Op& op) {
  const int64_t rank = of_rank(op[2], 1, "new_shape").size();
  const Extent count = of_rank(op[0], 2, "indices").extent(0);
  return call_library(op, op.inputs(0, 3), {{DType::I64, {count, rank}}, {DType::I64, {rank}}},
                      [](Inputs in, Outputs out, Workers&) {
                        kernels::sparse_reshape(Indices(in[0]), to_ints(in[1]), to_ints(in[2]),
                                                out);
                      });
}

Values sparse_reorder(const Op& op) {
  check_parts(op);
  const Value order = call_for(op, {op[0]}, {DType::I64, op[1].extents()},
                               [](Inputs in, Outputs out, Workers& workers) {
                                 const Shape sorted = Indices(in[0]).order(workers);
                                 std::copy(sorted.begin(), sorted.end(), out[0].data<int64_t>());
                               });
  return {gather(op[0], order, 0), gather(op[1], order, 0)};
}

Values sparse_concat(const Op& op) {
  const size_t count = op.num_inputs() / 3;
  require(count > 0, "there is nothing to join");
  return op.between_stages(op.inputs(),
                           [count, axis = op.attr_int("concat_dim")](Inputs in, Workers& workers) {
                             std::vector<Sparse> parts;
                             parts.reserve(count);
                             for (size_t i = 0; i < count; ++i)
                               parts.emplace_back(in[i], in[count + i], in[2 * count + i]);
                             return kernels::sparse_concat(parts, axis, workers);
                           });
}

Values sparse_split(const Op& op) {
  return op.between_stages(
      op.inputs(0, 4), [count = op.attr_int("num_split")](Inputs in, Workers& workers) {
        return kernels::sparse_split(sparse_at(in, 1), kernels::single_integer(in[0], "split_dim"),
                                     count, workers);
      });
}

Tensors sparse_slice(Inputs in) {
  return kernels::sparse_slice(sparse_at(in, 0), to_ints(in[3]), to_ints(in[4]));
}

Tensors sparse_fill_empty_rows(Inputs in) {
  const Sparse sparse = sparse_at(in, 0);
  return fill_empty_rows(sparse.indices, sparse.values, sparse.shape[0], in[3]);
}

Tensors ragged_fill_empty_rows(Inputs in) {
  const Indices rows(kernels::of_rank(in[0], 1, "value_rowids").reshaped({in[0].size(), 1}));
  Tensors results = fill_empty_rows(rows, in[1], kernels::single_integer(in[2], "nrows"), in[3]);
  results[0] = results[0].reshaped({results[0].size()});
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
                 locate(Indices(in[0]), Indices(in[1]), out[0], workers);
               });
  return gather(pad(values, {0}, {1}, 0), positions, 0);
}

Values sparse_union(const Op& op) {
  return op.between_stages(op.inputs(0, 6), [](Inputs in, Workers&) {
    return kernels::sparse_union(sparse_at(in, 0), sparse_at(in, 3));
  });
}

Values sparse_add(const Op& op) {
  const Values both = sparse_union(op);
  const Value sum = both[1] + both[2];
  const Value kept = !both[3] || abs(sum) >= as_scalar(op[6], "thresh");
  const Values results = op.between_stages({both[0], sum, kept}, [](Inputs in, Workers&) {
    Shape rows;
    for (int64_t i = 0; i < in[2].size(); ++i) {
      if (in[2].data<bool>()[i]) rows.push_back(i);
    }
    return Tensors{kernels::take_rows(in[0], rows), kernels::take_rows(in[1], rows)};
  });
  return {results[0], results[1], op[2]};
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
  const Extent rows = op.extents(slice_axis(op[2], 0, outer, 1))[0];
  check_indices(index_column(op[0], outer), rows, "a_indices");
  check_indices(index_column(op[0], 1 - outer), dense.extent(0), "a_indices");
  Value terms = gather(dense, index_column(op[0], 1 - outer), 0) *
                expand_dims(outer == 1 ? conj(op[1]) : op[1], 1);
  if (is_float(terms.dtype())) terms = at_least_float32(terms);
  const Value none = ir::zeros(op.graph(), {terms.dtype(), {rows, dense.extent(1)}});
  return cast(scatter(none, index_column(op[0], outer), terms, Fn::Add), dense.dtype());
}

// The groups' indices, each entry's group, and the reduced shape.
Values groups_of(const Op& op, Value axes, bool keep_dims) {
  return op.between_stages({op[0], op[1], op[2], axes}, [keep_dims](Inputs in, Workers& workers) {
    return sparse_groups(sparse_at(in, 0), to_ints(in[3]), keep_dims, workers);
  });
}

Value by_group(Fn fn, Value values, const Values& groups) {
  const Value start = ir::constant(values.graph(), ir::identity_of(fn, values.dtype()));
  return scatter(broadcast_to(start, {groups[0].extent(0)}), groups[1], values, fn);
}

Values sparse_reduce(const Op& op, Fn fn) {
  const Values groups = groups_of(op, op[3], op.attr_bool("keep_dims", false));
  const Value reduced = fn == Fn::Max ? extremes_by_id(fn, op[1], groups[1], groups[0].extent(0),
                                                       losing_value(fn, op[1]))
                                      : by_group(fn, op[1], groups);
  return {groups[0], reduced, groups[2]};
}

Value sparse_softmax(const Op& op) {
  const Values groups = groups_of(op, ir::integers(op.graph(), DType::I32, {-1}), false);
  const Value x = at_least_float32(op[1]);
  const Value powers = exp(x - gather(by_group(Fn::Max, x, groups), groups[1], 0));
  return cast(powers / gather(by_group(Fn::Add, powers, groups), groups[1], 0), op[1].dtype());
}

Value sparse_segment(const Op& op, SegmentScale scale) {
  const DType dtype = op[0].dtype();
  Values inputs = {is_integer(dtype) ? cast(op[0], DType::I64) : at_least_float32(op[0]),
                   of_rank(op[1], 1, "indices"), of_rank(op[2], 1, "segment_ids")};
  if (op.num_inputs() > 3) inputs.push_back(op[3]);
  const Values sums = op.between_stages(inputs, [scale](Inputs in, Workers& workers) {
    const int64_t count = in.size() > 3 ? kernels::single_integer(in[3], "num_segments") : -1;
    require(in.size() == 3 || count >= 0, "num_segments must not be negative, but is {}", count);
    return Tensors{sparse_segments(in[0], to_ints(in[1]), to_ints(in[2]), count, scale, workers)};
  });
  return cast(sums[0], dtype);
}

auto set_rule(bool first_dense, bool second_dense) {
  return [=](const Op& op) {
    const auto operation = static_cast<kernels::SetOperation>(
        attr_choice(op, "set_operation", {"a-b", "b-a", "intersection", "union"}));
    const bool validate = op.attr_bool("validate_indices", true);
    const int second = first_dense ? 1 : 3;
    return op.between_stages(
        op.inputs(0, second + (second_dense ? 1 : 3)), [=](Inputs in, Workers& workers) {
          const Sparse a = first_dense ? kernels::all_entries(in[0]) : sparse_at(in, 0);
          const Sparse b = second_dense ? kernels::all_entries(in[second]) : sparse_at(in, second);
          if (validate) {
            a.indices.check_ordered();
            b.indices.check_ordered();
          }
          return set_operation(a, b, operation, workers);
        });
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
  table.add("SparseSlice", dynamic_rule(5, sparse_slice)).outputs(sparse_outputs("output"));
  table.add("SparseSliceGrad",
            [](const Op& op) { return values_at(op, op[1] - op[2], op[3], op[0]); });
  table.add("SparseFillEmptyRows", dynamic_rule(4, sparse_fill_empty_rows))
      .outputs(
          {{"output_indices"}, {"output_values"}, {"empty_row_indicator"}, {"reverse_index_map"}});
  table.add("RaggedFillEmptyRows", dynamic_rule(4, ragged_fill_empty_rows))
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
    return op.between_stages(op.inputs(0, 3), [](Inputs in, Workers& workers) {
      return Tensors{set_sizes(sparse_at(in, 0), workers)};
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
      return to_dense(op, {reduced[0], reduced[2], reduced[1], zero}, false);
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
