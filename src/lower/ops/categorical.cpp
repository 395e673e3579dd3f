// Crossing and counting the categorical features of a batch, which may be dense, sparse or ragged.

#include <algorithm>
#include <map>

#include "kernels/sparse/from_ragged.h"
#include "kernels/sparse/groups.h"
#include "kernels/text/hashing.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

using kernels::Ragged;

Ragged dense_column(const Tensor& matrix) {
  const int64_t rows = kernels::of_rank(matrix, 2, "a dense input").dim(0);
  kernels::require_room(rows, sizeof(int64_t));
  Shape splits(rows + 1);
  for (int64_t row = 0; row <= rows; ++row) splits[row] = row * matrix.dim(1);
  return {{splits}, matrix.reshaped({matrix.size()})};
}

Ragged sparse_column(const kernels::Sparse& sparse) {
  require(sparse.shape.size() == 2, "a sparse input must have rank 2, but has shape {}",
          sparse.shape);
  Shape rows(sparse.indices.size());
  for (int64_t i = 0; i < sparse.indices.size(); ++i) rows[i] = sparse.indices[i][0];
  return {{kernels::splits_from_rows(rows, sparse.shape[0])}, sparse.values};
}

// `in` is the indices, the values and the shapes of `sparse` columns, and then the dense columns.
std::vector<Ragged> columns_of(Inputs in, size_t sparse) {
  std::vector<Ragged> columns;
  columns.reserve(in.size());
  for (size_t i = 0; i < sparse; ++i) {
    columns.push_back(sparse_column({in[i], in[sparse + i], in[2 * sparse + i]}));
  }
  for (const Tensor& dense : in.subspan(3 * sparse)) columns.push_back(dense_column(dense));
  return columns;
}

size_t sparse_count(const Op& op, int other_inputs) {
  const size_t count = op.attr_dtypes("sparse_types").size();
  require(3 * count + other_inputs <= op.num_inputs(), "sparse_types does not fit the inputs");
  return count;
}

kernels::Crossing crossing_of(const Op& op) {
  kernels::Crossing crossing;
  crossing.hashed = op.attr_bool("hashed_output");
  crossing.buckets = op.attr_int("num_buckets");
  crossing.seed = static_cast<uint64_t>(op.attr_int("hash_key"));
  return crossing;
}

// The rows of the columns that inputs [0, end) hold, in the order of `columns_of`.
Extent batch_size(const Op& op, int end, size_t sparse_columns) {
  const auto sparse = static_cast<int>(sparse_columns);
  if (3 * sparse < end) return of_rank(op[3 * sparse], 2, "a dense input").extent(0);
  require(sparse > 0, "there is nothing to cross");
  const Value shape = of_shape(op[2 * sparse], {2}, "the shape of a sparse input");
  return op.counts(slice_axis(shape, 0, 0, 1), "the shape of a sparse input")[0];
}

Tensors sparse_product(const std::vector<Ragged>& columns, const kernels::Crossing& crossing,
                       Workers& workers) {
  return with_carried_width(sparse_from_ragged(cross(columns, crossing, workers), workers));
}

// The columns are followed by `settings` other inputs. The function's first attribute is the number
// of sparse columns.
template <class Function, class... Attributes>
Values call_cross(const Op& op, int settings, bool hashed, Function function,
                  Attributes... attributes) {
  const size_t sparse = sparse_count(op, settings);
  return call_for_sparse_matrix(op, op.inputs(), hashed ? DType::I64 : DType::String,
                                batch_size(op, op.num_inputs() - settings, sparse), function,
                                sparse, std::move(attributes)...);
}

Values sparse_cross(const Op& op) {
  const auto run = [](Inputs in, Workers& workers, size_t sparse, const kernels::Crossing& how) {
    return sparse_product(columns_of(in, sparse), how, workers);
  };
  const kernels::Crossing crossing = crossing_of(op);
  return call_cross(op, 0, crossing.hashed, run, crossing);
}

Values sparse_cross_v2(const Op& op) {
  return call_cross(op, 1, false, [](Inputs in, Workers& workers, size_t sparse) {
    const kernels::Crossing crossing = {false, kernels::single_string(in.back(), "sep")};
    return sparse_product(columns_of(in.first(in.size() - 1), sparse), crossing, workers);
  });
}

// TensorFlow hashes only the first four bytes of an integer.
Tensor hash_each(const Tensor& values, const std::function<uint64_t(std::string_view)>& hash) {
  Shape hashes(values.size());
  for (int64_t i = 0; i < values.size(); ++i) {
    hashes[i] = static_cast<int64_t>(
        values.dtype() == DType::String
            ? hash(values.data<std::string>()[i])
            : hash({reinterpret_cast<const char*>(values.data<int64_t>() + i), 4}));
  }
  return Tensor::of(hashes);
}

Values sparse_cross_hashed(const Op& op) {
  return call_cross(op, 3, true, [](Inputs in, Workers& workers, size_t sparse) {
    const Inputs settings = in.last(3);
    const bool strong = kernels::single_integer(settings[1], "strong_hash") != 0;
    const Shape salt = to_ints(settings[2]);
    require(salt.size() == 2, "salt must have 2 elements, but has {}", salt.size());
    const std::array key = {static_cast<uint64_t>(salt[0]), static_cast<uint64_t>(salt[1])};
    std::vector<Ragged> columns = columns_of(in.first(in.size() - 3), sparse);
    for (size_t i = 0; i < columns.size(); ++i) {
      // Otherwise `cross` fingerprints a dense column's strings, and takes its integers as they
      // are.
      if (!strong && i >= sparse) continue;
      columns[i].values = hash_each(columns[i].values, [&](std::string_view bytes) {
        return strong ? kernels::keyed_hash(key, bytes) : kernels::fingerprint(bytes);
      });
    }
    const int64_t buckets = kernels::single_integer(settings[0], "num_buckets");
    return sparse_product(columns, {true, "", buckets}, workers);
  });
}

// `order` has a letter for each column: R if it is ragged, S if sparse, and D if dense.
Tensors cross_in_order(Inputs in, Workers& workers, const std::string& order,
                       const kernels::Crossing& crossing, DType split_type) {
  const size_t ragged = std::ranges::count(order, 'R');
  const size_t sparse = std::ranges::count(order, 'S');
  const std::vector<Ragged> others = columns_of(in.subspan(2 * ragged), sparse);
  std::map<char, size_t> next = {{'R', 0}, {'S', 0}, {'D', sparse}};
  std::vector<Ragged> columns;
  for (char kind : order) {
    const size_t i = next[kind]++;
    columns.push_back(
        kind == 'R' ? Ragged::read(Tensors{in[ragged + i], kernels::of_rank(in[i], 1, "values")})
                    : others[i]);
  }
  const Tensors parts = cross(columns, crossing, workers).parts(split_type);
  return {parts[1], parts[0]};
}

Values ragged_cross(const Op& op) {
  const std::string order = op.attr_string("input_order");
  const auto count_of = [&](char kind) {
    return static_cast<int>(std::ranges::count(order, kind));
  };
  const int ragged = count_of('R');
  const int sparse = count_of('S');
  require(ragged + sparse + count_of('D') == std::ssize(order) &&
              std::ssize(order) + ragged + 2 * int64_t{sparse} == op.num_inputs(),
          "input_order does not fit the inputs");
  const DType split_type = op.attr_dtype("out_row_splits_type");
  const kernels::Crossing crossing = crossing_of(op);
  const Extent splits =
      ragged > 0 ? op[ragged].count() : batch_size(op, op.num_inputs(), sparse) + 1;
  return call_dynamic(
      op, op.inputs(),
      {{crossing.hashed ? DType::I64 : DType::String, {Found{0}}}, Type{split_type, {splits}}},
      cross_in_order, order, crossing, split_type);
}

// Each value's row, given row splits.
Value rows_of(const Op& op, Value splits, const Extent& count) {
  return call_validating(
      op, {splits}, {{DType::I64, {count}}}, [](Inputs in, Outputs out, Workers&) {
        const Shape rows = kernels::rows_from_splits(kernels::read_splits(in[0], out[0].size()));
        std::copy(rows.begin(), rows.end(), out[0].data<int64_t>());
      })[0];
}

// The values of a batch, each with its row. `batch` has no element for a single vector, and
// otherwise the number of rows.
struct Observations {
  Value values;
  Value rows;
  Value batch;
};

Observations dense_observations(const Op& op) {
  const Value x = op[0];
  require(x.rank() == 1 || x.rank() == 2, "values must have rank 1 or 2, but have shape {}",
          x.extents());
  const Value rows = ir::iota(op.graph(), DType::I64, x.extents()) * (x.rank() - 1);
  return {x, rows, ir::integers(op.graph(), DType::I64, subshape(x.extents(), 0, x.rank() - 1))};
}

Observations sparse_observations(const Op& op) {
  const int64_t rank = of_rank(op[2], 1, "dense_shape").size();
  require(rank == 1 || rank == 2, "a sparse input must have rank 1 or 2, not {}", rank);
  of_shape(op[0], {of_rank(op[1], 1, "values").count(), rank}, "indices");
  return {op[1], squeeze(slice_axis(op[0], 1, 0, 1), 1) * (rank - 1),
          slice_axis(op[2], 0, 0, rank - 1)};
}

Observations ragged_observations(const Op& op) {
  return {of_rank(op[1], 1, "values"), rows_of(op, op[0], op[1].count()),
          ir::integers(op.graph(), DType::I64, {op[0].count() - 1})};
}

// What each value counts for. The weights are the last input, and may be empty.
Value weights_of(const Op& op, Value values) {
  const Value weights = op[op.num_inputs() - 1];
  if (!op.attr_bool("binary_output", false) &&
      (weights.extents().is(values.extents()) || weights.count() > 0)) {
    return of_shape(weights, values.extents(), "weights");
  }
  return broadcast_to(ir::scalar(op.graph(), weights.dtype(), 1), values.extents());
}

Value bincount(const Op& op, const Observations& seen) {
  const Extent size = op.counts(as_scalar(op[op.num_inputs() - 2], "size"), "size")[0];
  const Extents batch = op.counts(seen.batch, "the number of rows");
  const Extents shape = joined(batch, Extents{size});
  const Value values = cast(seen.values, DType::I64);
  ir::check(values >= 0, "the values must not be negative");
  check_indices(seen.rows, element_count(batch));
  const Value weights = weights_of(op, values);
  const Value none = ir::zeros(op.graph(), {weights.dtype(), {element_count(shape)}});
  const Fn combine = op.attr_bool("binary_output", false) ? Fn::None : Fn::Add;
  return reshape(
      scatter(none, select(values < size, seen.rows * size + values, -1), weights, combine), shape);
}

// Gives the indices of the counts, each value's count or else -1, and the shape. The inputs are the
// fields of Observations, as int64.
Tensors count_layout(Inputs in, Workers& workers, int64_t least, int64_t limit) {
  const kernels::Column values = {in[0].data<int64_t>(), 1};
  const kernels::Column rows = {in[1].data<int64_t>(), 1};
  Shape shape = to_ints(in[2]);
  const bool batched = !shape.empty();
  const kernels::Coordinates places = {in[0].size(),
                                       batched ? std::vector{rows, values} : std::vector{values}};
  const kernels::Groups groups = group_entries(places, workers);
  int64_t width = std::max<int64_t>(least, 1);
  Shape counted;
  Shape slots;
  for (int64_t i : groups.examples) {
    require(values[i] >= 0 && values[i] < INT64_MAX, "cannot count the value {}", values[i]);
    require(!batched || (rows[i] >= 0 && rows[i] < shape[0]), "row {} is out of range", rows[i]);
    width = std::max(width, values[i] + 1);
    const bool counts = limit < 0 || values[i] < limit;
    slots.push_back(counts ? std::ssize(counted) : -1);
    if (counts) counted.push_back(i);
  }
  if (counted.size() < slots.size()) {
    for (int64_t& group : groups.group_of.values<int64_t>()) group = slots[group];
  }
  shape.push_back(limit < 0 ? width : limit);
  return Tensors{places.rows(counted), groups.group_of, Tensor::of(shape)};
}

Values sparse_counts(const Op& op, const Observations& seen) {
  const Value weights = weights_of(op, seen.values);
  const Extent rank = seen.batch.count() + 1;
  const Values layout =
      call_dynamic(op, {cast(seen.values, DType::I64), cast(seen.rows, DType::I64), seen.batch},
                   {{DType::I64, {Found{0}, rank}},
                    Type{DType::I64, {seen.values.count()}},
                    Type{DType::I64, {rank}}},
                   count_layout, op.attr_int("minlength", -1), op.attr_int("maxlength", -1));
  const Value none = ir::zeros(op.graph(), {weights.dtype(), {layout[0].extent(0)}});
  const Fn combine = op.attr_bool("binary_output") ? Fn::None : Fn::Add;
  return {layout[0], scatter(none, layout[1], reshape(weights, {weights.count()}), combine),
          layout[2]};
}

}  // namespace

void add_categorical(OpTable& table) {
  const std::vector<OutputDef> crosses = {{"output_indices"}, {"output_values"}, {"output_shape"}};
  table.add("SparseCross", sparse_cross).outputs(crosses);
  table.add("SparseCrossV2", sparse_cross_v2).outputs(crosses);
  table.add("SparseCrossHashed", sparse_cross_hashed).outputs(crosses);
  table.add("RaggedCross", ragged_cross).outputs({{"output_values"}, {"output_row_splits"}});

  table.add("SparseBincount", [](const Op& op) { return bincount(op, sparse_observations(op)); });
  table.add("RaggedBincount", [](const Op& op) { return bincount(op, ragged_observations(op)); });
  const auto add_counter = [&](const char* name, Observations (*observe)(const Op&)) {
    table.add(name, [observe](const Op& op) { return sparse_counts(op, observe(op)); })
        .outputs({{"output_indices"}, {"output_values"}, {"output_dense_shape"}});
  };
  add_counter("DenseCountSparseOutput", dense_observations);
  add_counter("SparseCountSparseOutput", sparse_observations);
  add_counter("RaggedCountSparseOutput", ragged_observations);
}

}  // namespace headrace::lower
