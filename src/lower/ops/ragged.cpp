// Ragged tensors: values, and row splits for each level above them.

#include "kernels/arrays/ragged.h"

#include <type_traits>

#include "kernels/results.h"
#include "kernels/sparse/from_ragged.h"
#include "lower/compose/library.h"
#include "lower/stages/sizes.h"

namespace headrace::lower {
namespace {

using kernels::Ragged;

DType split_type(const Op& op) { return op.attr_dtype("Tsplits", DType::I64); }

// The shape of one of a ragged tensor's values.
Extents value_shape(Value values) {
  return subshape(of_rank_at_least(values, 1, "the values").extents(), 1, values.rank());
}

// Empty splits are refused by the routine that reads them.
Extent rows_of(Value splits) { return greater(splits.count() - 1, 0); }

// The number of values of a range. It may be negative, or NaN.
template <class T>
double range_length(T start, T limit, T step) {
  if constexpr (std::is_floating_point_v<T>) {
    const T steps = (limit - start) / step;
    // This is `ceil`, which would be a call into the C library.
    if (!(steps > 0 && steps < kMaxElements)) return steps;
    const auto whole = static_cast<double>(static_cast<int64_t>(steps));
    return whole < steps ? whole + 1 : whole;
  } else {
    if (step > 0 ? limit <= start : limit >= start) return 0;
    // The distance may not fit a signed number.
    using Unsigned = std::make_unsigned_t<T>;
    const auto distance = [](T a, T b) {
      return static_cast<Unsigned>(std::max(a, b)) - static_cast<Unsigned>(std::min(a, b));
    };
    const Unsigned steps = (distance(start, limit) - 1) / distance(step, 0);
    return static_cast<double>(steps) + 1;
  }
}

// The splits of ranges as int64, and their values. The inputs are the starts, limits and steps.
template <class T>
Tensors fill_ranges(Inputs in, Workers& workers) {
  const int64_t rows = in[0].size();
  const T* starts = in[0].data<T>();
  const T* limits = in[1].data<T>();
  const T* steps = in[2].data<T>();
  const Tensor split_vector = kernels::empty_result(DType::I64, {rows + 1});
  auto* splits = split_vector.data<int64_t>();
  int64_t total = splits[0] = 0;
  for (int64_t row = 0; row < rows; ++row) {
    if (steps[row] == 0) fail("a range's delta must not be zero");
    const double count = range_length(starts[row], limits[row], steps[row]);
    if (!(count < kMaxElements) || total > kMaxElements) fail("range {} is too long", row);
    splits[row + 1] = total += static_cast<int64_t>(std::max(count, 0.0));
  }
  const Tensor values = kernels::empty_result(dtype_of<T>, {total});
  T* first = values.data<T>();
  // Unsigned numbers may wrap on the way to a value that fits.
  using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const double cycles = 10 + static_cast<double>(total) / static_cast<double>(rows + 1);
  workers.parallel_for(rows, cycles, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const auto start = static_cast<Sum>(starts[row]);
      const auto step = static_cast<Sum>(steps[row]);
      for (int64_t i = 0; T & value : std::span(first + splits[row], first + splits[row + 1])) {
        value = static_cast<T>(start + static_cast<Sum>(i++) * step);
      }
    }
  });
  return {split_vector, values};
}

Tensors make_ranges(Inputs in, Workers& workers, DType splits_as) {
  const DType dtype = in[0].dtype();
  const auto fill = dtype == DType::I32   ? fill_ranges<int32_t>
                    : dtype == DType::I64 ? fill_ranges<int64_t>
                    : dtype == DType::F32 ? fill_ranges<float>
                                          : fill_ranges<double>;
  Tensors ranges = fill(in, workers);
  if (splits_as != DType::I64) ranges[0] = kernels::integers_as(splits_as, to_ints(ranges[0]));
  return ranges;
}

Values ragged_range(const Op& op) {
  const DType dtype = op[0].dtype();
  const bool has_routine = dtype == DType::I32 || dtype == DType::F64;
  const DType wide = has_routine ? dtype : is_integer(dtype) ? DType::I64 : DType::F32;
  Values bounds = op.inputs(0, 3);
  Extents shape = {1};
  for (Value bound : bounds) {
    if (bound.rank() > 0) shape = of_rank(bound, 1, "a bound").extents();
  }
  for (Value& bound : bounds) {
    bound = bound.rank() == 0 ? broadcast_to(bound, shape) : of_shape(bound, shape, "a bound");
    bound = cast(bound, wide);
  }
  const Values ranges =
      call_dynamic(op, bounds, {Type{split_type(op), {shape[0] + 1}}, {wide, {Found{0}}}},
                   make_ranges, split_type(op));
  return {ranges[0], cast(ranges[1], dtype)};
}

Values ragged_gather(const Op& op) {
  require(op.num_inputs() >= 3, "expected splits, values and indices");
  const int levels = op.num_inputs() - 2;
  const Value values = op[levels];
  const Value indices = op[levels + 1];
  std::vector<FoundType> types;
  for (int axes = 1; axes <= indices.rank(); ++axes)
    types.emplace_back(Type{split_type(op), {extent_of(indices, 0, axes) + 1}});
  for (int level = 1; level < levels; ++level) types.push_back({split_type(op), {Found{level, 1}}});
  types.push_back({values.dtype(), {Found{0}}, value_shape(values)});
  const auto run = [](Inputs in, Workers& workers, DType splits_as) {
    return kernels::ragged_gather(Ragged::read(in.first(in.size() - 1)), in.back(), workers)
        .parts(splits_as);
  };
  return call_dynamic(op, op.inputs(), types, run, split_type(op));
}

Values ragged_to_sparse(const Op& op) {
  require(op.num_inputs() >= 2, "expected splits and values");
  const int levels = op.num_inputs() - 1;
  const Value values = op[levels];
  const Extents inner = value_shape(values);
  // The routine gives the indices, and then the length of the longest row of each level.
  std::vector<FoundType> types = {Type{DType::I64, {values.count(), levels + values.rank()}}};
  for (int level = 0; level < levels; ++level) types.push_back(carrier_type(Found{level}));
  const Values found = call_dynamic(op, op.inputs(), types, [](Inputs in, Workers& workers) {
    const Tensors sparse = sparse_from_ragged(Ragged::read(in), workers);
    Tensors results = {sparse[0]};
    for (int64_t size : sparse[2].values<int64_t>().subspan(1, in.size() - 1))
      results.push_back(size_carrier(size));
    return results;
  });
  Extents shape = {rows_of(op[0])};
  for (int level = 0; level < levels; ++level) shape.push_back(carried_size(found[1 + level]));
  return {found[0], reshape(values, {values.count()}),
          ir::integers(op.graph(), DType::I64, joined(shape, inner))};
}

// Each partition is row splits, or the row of each value after a count of the outermost rows.
Ragged read_partitions(Inputs partitions, const kernels::Strings& kinds, const Tensor& values) {
  Tensors parts;
  int64_t rows = -1;
  for (size_t i = 0; i < kinds.size(); ++i) {
    if (kinds[i] == "FIRST_DIM_SIZE" && i == 0) {
      rows = kernels::single_integer(partitions[i], "the number of rows");
    } else if (kinds[i] == "VALUE_ROWIDS") {
      require(rows >= 0, "VALUE_ROWIDS needs a number of rows before it");
      parts.push_back(Tensor::of(kernels::splits_from_rows(to_ints(partitions[i]), rows)));
      rows = partitions[i].size();
    } else {
      require(kinds[i] == "ROW_SPLITS", "unknown row partition type {}", in_quotes(kinds[i]));
      parts.push_back(partitions[i]);
      rows = partitions[i].size() > 0 ? to_ints(partitions[i]).back() : 0;
    }
  }
  require(!parts.empty(), "a ragged tensor needs a row partition");
  parts.push_back(values);
  return Ragged::read(parts);
}

// An extent is known if input 0 gives it, or leaves it to a size that is known.
FoundType dense_type(const Op& op, const kernels::Strings& kinds) {
  require(!kinds.empty(), "a ragged tensor needs a row partition");
  const bool has_row_count = kinds[0] == "FIRST_DIM_SIZE";
  const int64_t levels = std::ssize(kinds) - (has_row_count ? 1 : 0);
  FoundType type = found_shape(op[1].dtype(), levels + op[1].rank());
  const std::optional<Extents> wanted =
      op[0].rank() == 0 ? Extents(type.shape.size(), -1) : read_as_sizes(op[0]);
  if (!wanted) return type;
  require(wanted->size() == type.shape.size(), "shape {} does not fit a ragged tensor of rank {}",
          *wanted, type.shape.size());
  const std::optional<Extents> rows =
      has_row_count ? read_as_sizes(op[3]) : Extents{rows_of(op[3])};
  for (int64_t axis = 0; axis < std::ssize(*wanted); ++axis) {
    const Extent& size = (*wanted)[axis];
    if (always_at_most(0, size)) type.shape[axis] = size;
    if (!always_at_most(size, -1)) continue;
    if (axis > levels) type.shape[axis] = op[1].extent(axis - levels);
    if (axis == 0 && rows && rows->size() == 1) type.shape[0] = greater(rows->front(), 0);
  }
  return type;
}

Values ragged_to_tensor(const Op& op) {
  const kernels::Strings kinds = attr_strings(op, "row_partition_types");
  require(std::ssize(kinds) + 3 == op.num_inputs(), "row_partition_types does not fit the inputs");
  Values inputs = op.inputs();
  const Extents inner = value_shape(op[1]);
  if (op[2].count() != 1) inputs[2] = broadcast_to(op[2], inner);
  const auto run = [](Inputs in, Workers& workers, const kernels::Strings& partitions) {
    const Ragged ragged = read_partitions(in.subspan(3), partitions, in[1]);
    // A scalar says that even the rank is unknown.
    const Shape shape =
        in[0].rank() == 0 ? Shape(ragged.splits.size() + in[1].rank(), -1) : to_ints(in[0]);
    return Tensors{ragged_to_dense(ragged, shape, in[2], workers)};
  };
  return call_dynamic(op, inputs, {dense_type(op, kinds)}, run, kinds);
}

Values ragged_to_variant(const Op& op) {
  const bool batched = op.attr_bool("batched_input");
  Extents shape;
  if (batched) shape = {op.num_inputs() > 1 ? rows_of(op[0]) : op[0].extent(0)};
  const auto run = [](Inputs in, Outputs out, Workers& workers, bool by_row) {
    copy_elements(out[0], 0, kernels::ragged_to_variant(Ragged::read(in), by_row, workers), 0,
                  out[0].size());
  };
  return call_validating(op, op.inputs(), {{DType::Variant, shape}}, run, batched);
}

// The variants decide the rank of the values.
Values ragged_from_variant(const Op& op) {
  const int64_t total = op.attr_int("output_ragged_rank");
  const int64_t levels = op.attr_int("input_ragged_rank");
  require(total >= 0 && (levels == -1 || levels == total - op[0].rank()),
          "ragged ranks {} and {} do not fit variants of shape {}", levels, total, op[0].extents());
  return op.between_stages({op[0]}, [total, dtype = op.attr_dtype("Tvalues"),
                                     type = split_type(op)](Inputs in, Workers&) {
    return kernels::ragged_from_variant(in[0], total - in[0].rank(), dtype).parts(type);
  });
}

}  // namespace

void add_ragged(OpTable& table) {
  table.add("RaggedRange", ragged_range).outputs({{"rt_nested_splits"}, {"rt_dense_values"}});
  table.add("RaggedGather", ragged_gather)
      .outputs({{"output_nested_splits", "OUTPUT_RAGGED_RANK"}, {"output_dense_values"}});
  table.add("RaggedTensorToSparse", ragged_to_sparse)
      .outputs({{"sparse_indices"}, {"sparse_values"}, {"sparse_dense_shape"}});
  table.add("RaggedTensorToTensor", ragged_to_tensor);
  table.add("RaggedTensorToVariant", ragged_to_variant);
  table.add("RaggedTensorFromVariant", ragged_from_variant)
      .outputs({{"output_nested_splits", "output_ragged_rank"}, {"output_dense_values"}});
}

}  // namespace headrace::lower
