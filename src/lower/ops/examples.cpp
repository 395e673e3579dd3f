// Parsing tf.train.Example and SequenceExample records.

#include <algorithm>

#include "base/text.h"
#include "formats/proto/example.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

using formats::FeatureColumn;
using formats::FeatureKey;
using formats::kAbsent;
using kernels::Strings;

// What to read from the features of a record, or from its feature lists.
struct Request {
  // The sparse features, then the dense ones, then the ragged ones.
  std::vector<FeatureKey> keys;
  size_t sparse = 0;
  // Of one record or step. A first extent of -1 pads to the longest.
  std::vector<Shape> dense_shapes;
  std::vector<DType> split_types;
  // The dense feature lists that a record may lack.
  Strings optional;
  bool operator==(const Request&) const = default;
};

// The names of the attributes that describe a Request.
struct Attributes {
  const char* sparse_types;
  const char* dense_types;
  const char* dense_shapes;
  const char* ragged_types;
  const char* split_types;
};

constexpr Attributes kPlain = {"sparse_types", "Tdense", "dense_shapes", "ragged_value_types",
                               "ragged_split_types"};
constexpr Attributes kContext = {"context_sparse_types", "Tcontext_dense", "context_dense_shapes",
                                 "context_ragged_value_types", "context_ragged_split_types"};
constexpr Attributes kLists = {"feature_list_sparse_types", "feature_list_dense_types",
                               "feature_list_dense_shapes", "feature_list_ragged_value_types",
                               "feature_list_ragged_split_types"};

Request request_of(const Op& op, const Attributes& attributes, const Strings& sparse,
                   const Strings& dense, const Strings& ragged = {}) {
  Request request;
  const auto add = [&](const Strings& names, const char* attribute) {
    const std::vector<DType> types = op.attr_dtypes(attribute);
    require(types.size() == names.size(), "{} has {} entries for {} keys", attribute, types.size(),
            names.size());
    for (size_t i = 0; i < names.size(); ++i) request.keys.push_back({names[i], types[i]});
  };
  add(sparse, attributes.sparse_types);
  add(dense, attributes.dense_types);
  add(ragged, attributes.ragged_types);
  request.sparse = sparse.size();
  request.split_types = op.attr_dtypes(attributes.split_types);
  if (const formats::AttrValue* listed = op.find_attr(attributes.dense_shapes)) {
    for (const formats::PartialShape& shape : listed->shapes) {
      if (!shape) fail("{} has a shape of unknown rank", attributes.dense_shapes);
      request.dense_shapes.push_back(*shape);
    }
  }
  require(
      request.dense_shapes.size() == dense.size() && request.split_types.size() == ragged.size(),
      "{} or {} does not fit the keys", attributes.dense_shapes, attributes.split_types);
  return request;
}

Shape splits_of(const Shape& counts) {
  Shape splits = {0};
  splits.reserve(counts.size() + 1);
  for (int64_t count : counts) splits.push_back(splits.back() + std::max<int64_t>(count, 0));
  return splits;
}

int64_t longest(const Shape& counts) {
  int64_t most = 0;
  for (int64_t count : counts) most = std::max(most, count);
  return most;
}

// Records, and the shape of their batch: [] or [count].
struct Batch {
  std::span<const std::string> records;
  Shape shape;
};

Tensor sparse_indices(const FeatureColumn& column, const Batch& batch, bool lists) {
  const int64_t rank = std::ssize(batch.shape) + (lists ? 2 : 1);
  Tensor indices = Tensor::empty(DType::I64, {column.values.size(), rank});
  auto* to = indices.data<int64_t>();
  size_t next = 0;
  for (int64_t record = 0; record < std::ssize(batch.records); ++record) {
    for (int64_t step = 0; step < (lists ? column.steps[record] : 1); ++step, ++next) {
      for (int64_t i = 0; i < column.counts[next]; ++i) {
        if (!batch.shape.empty()) *to++ = record;
        if (lists) *to++ = step;
        *to++ = i;
      }
    }
  }
  return indices;
}

// Copies counts[r] values to the start of each row r of `to`.
void copy_rows(const Tensor& to, const Tensor& values, const Shape& counts) {
  // Values that fill every row are in place already.
  if (values.size() == to.size()) return copy_elements(to, 0, values, 0, to.size());
  const Shape splits = splits_of(counts);
  const int64_t rows = std::ssize(counts);
  for (int64_t row = 0; row < rows; ++row) {
    copy_elements(to, row * (to.size() / rows), values, splits[row], splits[row + 1] - splits[row]);
  }
}

Tensor dense_of(const FeatureKey& key, const FeatureColumn& column, const Batch& batch, Shape shape,
                const Tensor& otherwise) {
  const bool padded = !shape.empty() && shape[0] == -1;
  if (padded) shape[0] = 1;
  const int64_t size = element_count(shape);
  require(otherwise.size() == (padded ? 1 : size) || (!padded && otherwise.size() == 0),
          "the default of feature {} has shape {}", in_quotes(key.name), otherwise.shape());
  for (size_t record = 0; record < column.counts.size(); ++record) {
    const int64_t count = column.counts[record];
    if (count == kAbsent) {
      if (otherwise.size() > 0 || size == 0) continue;
      fail("example {} lacks feature {}, which has no default", record, in_quotes(key.name));
    }
    if ((padded && size > 0 ? count % size : count - size) != 0) {
      fail("feature {} of example {} has {} values, which do not fit shape {}", in_quotes(key.name),
           record, count, shape);
    }
  }
  if (padded) shape[0] = longest(column.counts) / std::max<int64_t>(size, 1);
  Tensor result = Tensor::empty(key.dtype, joined(batch.shape, shape));
  if (otherwise.size() > 0 && column.values.size() < result.size())
    kernels::fill(result, otherwise);
  copy_rows(result, column.values, column.counts);
  return result;
}

Tensor dense_list_of(const FeatureKey& key, const FeatureColumn& column, const Batch& batch,
                     const Shape& shape, bool optional) {
  const int64_t size = element_count(shape);
  for (int64_t count : column.counts) {
    if (std::max<int64_t>(count, 0) == size) continue;
    fail("a step of feature list {} does not fit shape {}", in_quotes(key.name), shape);
  }
  Shape counts;
  for (int64_t steps : column.steps) {
    if (steps == kAbsent && !optional) {
      fail("example {} lacks feature list {}", counts.size(), in_quotes(key.name));
    }
    counts.push_back(steps * size);
  }
  Tensor result =
      Tensor::zeros(key.dtype, joined(joined(batch.shape, Shape{longest(column.steps)}), shape));
  copy_rows(result, column.values, counts);
  return result;
}

// The ops' outputs come in these groups, each with a tensor for each feature of its kind. The
// routine gives a sparse feature's shape as carriers of the sizes that follow the batch's.
enum Group : uint8_t {
  kSparseIndices,
  kSparseValues,
  kSparseShapes,
  kDenseValues,
  kDenseLengths,
  kRaggedValues,
  kOuterSplits,
  kInnerSplits,
  kGroups,
};

// `defaults` has a tensor for each dense feature, and none for feature lists.
void parse(const Request& request, const Batch& batch, bool lists, Inputs defaults,
           bool with_lengths, Tensors& results, Workers& workers) {
  const auto columns = lists ? read_feature_lists(batch.records, request.keys, workers)
                             : read_features(batch.records, request.keys, workers);
  std::array<Tensors, kGroups> groups;
  size_t next = 0;
  for (; next < request.sparse; ++next) {
    workers.poll();
    const FeatureColumn& column = columns[next];
    groups[kSparseIndices].push_back(sparse_indices(column, batch, lists));
    groups[kSparseValues].push_back(column.values);
    if (lists) groups[kSparseShapes].push_back(size_carrier(longest(column.steps)));
    groups[kSparseShapes].push_back(size_carrier(longest(column.counts)));
  }
  for (const Shape& shape : request.dense_shapes) {
    workers.poll();
    const FeatureKey& key = request.keys[next];
    const FeatureColumn& column = columns[next];
    const bool optional =
        std::count(request.optional.begin(), request.optional.end(), key.name) > 0;
    groups[kDenseValues].push_back(
        lists ? dense_list_of(key, column, batch, shape, optional)
              : dense_of(key, column, batch, shape, defaults[next - request.sparse]));
    if (with_lengths) {
      Shape lengths = column.steps;
      std::replace(lengths.begin(), lengths.end(), kAbsent, int64_t{0});
      groups[kDenseLengths].push_back(Tensor::of(lengths, batch.shape));
    }
    ++next;
  }
  for (DType type : request.split_types) {
    const FeatureColumn& column = columns[next++];
    groups[kRaggedValues].push_back(column.values);
    if (lists) groups[kOuterSplits].push_back(kernels::integers_as(type, splits_of(column.steps)));
    groups[kInnerSplits].push_back(kernels::integers_as(type, splits_of(column.counts)));
  }
  for (const Tensors& group : groups) results.insert(results.end(), group.begin(), group.end());
}

// Appends the types of what `parse` gives.
void declare(const Request& request, const Extents& batch, bool lists, bool with_lengths,
             std::vector<FoundType>& types) {
  // No result brings more than one new size, so the numbers from here on are unused.
  auto number = static_cast<int>(types.size());
  const auto found = [&](int64_t least = 0) { return Found{number++, least}; };
  std::array<std::vector<FoundType>, kGroups> groups;
  size_t next = 0;
  for (; next < request.sparse; ++next) {
    const Found count = found();
    groups[kSparseIndices].push_back({DType::I64, {count, batch.size() + (lists ? 2 : 1)}});
    groups[kSparseValues].push_back({request.keys[next].dtype, {count}});
    if (lists) groups[kSparseShapes].push_back(carrier_type(found()));
    groups[kSparseShapes].push_back(carrier_type(found()));
  }
  for (const Shape& shape : request.dense_shapes) {
    const bool padded = !lists && !shape.empty() && shape[0] == -1;
    std::vector<FoundType::Axis> leading(batch.begin(), batch.end());
    if (lists || padded) leading.emplace_back(found());
    const Shape rest(shape.begin() + (padded ? 1 : 0), shape.end());
    element_count(rest);
    groups[kDenseValues].emplace_back(request.keys[next++].dtype, leading, rest);
    if (with_lengths) groups[kDenseLengths].emplace_back(Type{DType::I64, batch});
  }
  for (DType type : request.split_types) {
    groups[kRaggedValues].push_back({request.keys[next++].dtype, {found()}});
    groups[kOuterSplits].emplace_back(Type{type, {element_count(batch) + 1}});
    if (lists) groups[kInnerSplits].push_back({type, {found(1)}});
  }
  for (const auto& group : groups) types.insert(types.end(), group.begin(), group.end());
}

// Replaces the carriers of a request, whose results start at `first`, by its sparse shapes.
void join_shapes(const Request& request, const Extents& batch, bool lists, size_t first,
                 Values& results) {
  for (size_t i = 0; i < request.sparse; ++i) {
    const auto carrier = results.begin() + static_cast<ptrdiff_t>(first + 2 * request.sparse + i);
    Extents shape = joined(batch, Extents{carried_size(carrier[0])});
    if (lists) shape.push_back(carried_size(carrier[1]));
    *carrier = ir::integers(carrier->graph(), DType::I64, shape);
    if (lists) results.erase(carrier + 1);
  }
}

// The inputs are the records and then the defaults.
Tensors parse_all(Inputs in, Workers& workers, const Request& features,
                  const std::optional<Request>& lists, bool with_lengths) {
  const Batch batch = {in[0].values<std::string>(), in[0].shape()};
  Tensors results;
  parse(features, batch, false, in.subspan(1), false, results, workers);
  if (lists) parse(*lists, batch, true, {}, with_lengths, results, workers);
  return results;
}

// The result types, if the records do not decide any shape.
std::optional<std::vector<Type>> fixed_types(const Request& request, const Extents& batch) {
  if (request.keys.size() != request.dense_shapes.size()) return std::nullopt;
  std::vector<Type> types;
  for (const Shape& shape : request.dense_shapes) {
    if (!shape.empty() && shape[0] < 0) return std::nullopt;
    types.push_back({request.keys[types.size()].dtype, joined(batch, Extents(shape))});
  }
  return types;
}

Values parse_records(const Op& op, const Request& features, const Values& defaults,
                     const std::optional<Request>& lists = std::nullopt,
                     bool with_lengths = false) {
  require(op[0].rank() <= 1, "serialized must be a scalar or a vector, but has shape {}",
          op[0].extents());
  require(defaults.size() == features.dense_shapes.size(), "there are {} defaults for {} features",
          defaults.size(), features.dense_shapes.size());
  Values inputs = {op[0]};
  inputs.insert(inputs.end(), defaults.begin(), defaults.end());
  const Extents batch = op[0].extents();
  if (const auto types = lists ? std::nullopt : fixed_types(features, batch)) {
    const auto run = [](Inputs in, Outputs out, Workers& workers, const Request& request) {
      const Tensors results = parse_all(in, workers, request, std::nullopt, false);
      for (size_t i = 0; i < out.size(); ++i)
        copy_elements(out[i], 0, results[i], 0, out[i].size());
    };
    return call_validating(op, inputs, *types, run, features);
  }
  std::vector<FoundType> types;
  declare(features, batch, false, false, types);
  const size_t first_of_lists = types.size();
  if (lists) declare(*lists, batch, true, with_lengths, types);
  Values results = call_dynamic(op, inputs, types, parse_all, features, lists, with_lengths);
  join_shapes(features, batch, false, 0, results);
  if (lists) join_shapes(*lists, batch, true, first_of_lists, results);
  return results;
}

// Takes the op's inputs one list at a time.
class InputCursor {
 public:
  InputCursor(const Op& op, int first) : op_(op), next_(first) {}

  Values values(const char* types_attribute) {
    Values result(op_.attr_dtypes(types_attribute).size());
    for (Value& value : result) value = op_[next_++];
    return result;
  }
  // The strings of one input.
  Strings vector() {
    const Tensor names = op_.constant(op_[next_++]);
    return {names.data<std::string>(), names.data<std::string>() + names.size()};
  }
  // A scalar input for each entry of an attribute.
  Strings scalars(const char* types_attribute) {
    Strings names;
    for (Value name : values(types_attribute)) {
      names.push_back(kernels::single_string(op_.constant(name), "a key"));
    }
    return names;
  }
  Request scalar_keys(const Attributes& attributes) {
    const Strings sparse = scalars(attributes.sparse_types);
    return request_of(op_, attributes, sparse, scalars(attributes.dense_types));
  }
  Request vector_keys(const Attributes& attributes) {
    const Strings sparse = vector();
    const Strings dense = vector();
    return request_of(op_, attributes, sparse, dense, vector());
  }

 private:
  Op op_;
  int next_;
};

Request attribute_keys(const Op& op, const Attributes& attributes, const std::string& prefix) {
  return request_of(op, attributes, attr_strings(op, prefix + "sparse_keys"),
                    attr_strings(op, prefix + "dense_keys"));
}

Values parse_example(const Op& op) {
  InputCursor inputs(op, 2);
  const Request request =
      op.node().op == "ParseExample" ? inputs.scalar_keys(kPlain) : inputs.vector_keys(kPlain);
  return parse_records(op, request, inputs.values(kPlain.dense_types));
}

Values parse_single_example(const Op& op) {
  return parse_records(op, attribute_keys(op, kPlain, ""), op.inputs(1));
}

Values parse_sequence_example(const Op& op) {
  Request lists = attribute_keys(op, kLists, "feature_list_");
  lists.optional = attr_strings(op, "feature_list_dense_missing_assumed_empty");
  return parse_records(op, attribute_keys(op, kContext, "context_"), op.inputs(2), lists, true);
}

Values parse_sequence_example_v2(const Op& op) {
  InputCursor inputs(op, 2);
  const Request context = inputs.vector_keys(kContext);
  Request lists = inputs.vector_keys(kLists);
  of_shape(op[8], {std::ssize(lists.dense_shapes)}, "feature_list_dense_missing_assumed_empty");
  const Shape optional = to_ints(op.constant(op[8]));
  for (size_t i = 0; i < optional.size(); ++i) {
    if (optional[i] != 0) lists.optional.push_back(lists.keys[lists.sparse + i].name);
  }
  return parse_records(op, context, op.inputs(9), lists, true);
}

Values parse_single_sequence_example(const Op& op) {
  InputCursor inputs(op, 1);
  const Strings optional = inputs.vector();
  const Request context = inputs.scalar_keys(kContext);
  Request lists = inputs.scalar_keys(kLists);
  lists.optional = optional;
  return parse_records(op, context, inputs.values(kContext.dense_types), lists);
}

// Appends the names of the outputs for `attributes`, and then of `more` that are ragged.
void name_outputs(std::vector<OutputDef>& outputs, const std::string& prefix,
                  const Attributes& attributes, bool with_lengths, const Strings& more = {}) {
  for (const char* name : {"sparse_indices", "sparse_values", "sparse_shapes"}) {
    outputs.push_back({prefix + name, attributes.sparse_types});
  }
  outputs.push_back({prefix + "dense_values", attributes.dense_types});
  if (with_lengths) outputs.push_back({prefix + "dense_lengths", attributes.dense_types});
  for (const std::string& name : more) outputs.push_back({prefix + name, attributes.ragged_types});
}

}  // namespace

void add_examples(OpTable& table) {
  const Strings ragged = {"ragged_values", "ragged_row_splits"};
  name_outputs(table.add("ParseExample", parse_example).output_defs, "", kPlain, false);
  name_outputs(table.add("ParseExampleV2", parse_example).output_defs, "", kPlain, false, ragged);
  name_outputs(table.add("ParseSingleExample", parse_single_example).output_defs, "", kPlain,
               false);

  auto& first = table.add("ParseSequenceExample", parse_sequence_example).output_defs;
  name_outputs(first, "context_", kContext, false);
  name_outputs(first, "feature_list_", kLists, true);
  auto& second = table.add("ParseSequenceExampleV2", parse_sequence_example_v2).output_defs;
  name_outputs(second, "context_", kContext, false, ragged);
  name_outputs(second, "feature_list_", kLists, true,
               {"ragged_values", "ragged_outer_splits", "ragged_inner_splits"});
  auto& lone = table.add("ParseSingleSequenceExample", parse_single_sequence_example).output_defs;
  name_outputs(lone, "context_", kContext, false);
  name_outputs(lone, "feature_list_", kLists, false);
}

}  // namespace headrace::lower
