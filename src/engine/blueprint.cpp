#include "engine/blueprint.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "base/text.h"
#include "lower/graph/functions.h"
#include "lower/graph/source_graph.h"

namespace headrace::engine {
namespace {

using formats::NodeDef;
using Names = std::vector<std::string>;
using NamedSignature = std::pair<const std::string, formats::SignatureDef>;

// Until this version an empty shape on a placeholder meant any shape.
constexpr int kLastVersionWithoutScalarPlaceholders = 21;

const formats::AttrValue* attr_of(const NodeDef& def, std::string_view name) {
  const auto found = def.attrs.find(name);
  return found == def.attrs.end() ? nullptr : &found->second;
}

// The dtype of an output, where the node's attributes leave no doubt.
std::optional<DType> dtype_of_output(const NodeDef& def, size_t index) {
  static constexpr auto kKeepsType =
      std::to_array<std::string_view>({"Identity",      "Add",
                                       "AddV2",         "AddN",
                                       "Sub",           "Mul",
                                       "RealDiv",       "Maximum",
                                       "Minimum",       "MatMul",
                                       "BatchMatMulV2", "BiasAdd",
                                       "Conv2D",        "DepthwiseConv2dNative",
                                       "Relu",          "Relu6",
                                       "Sigmoid",       "Tanh",
                                       "Softmax",       "LogSoftmax",
                                       "Reshape",       "Squeeze",
                                       "ExpandDims",    "Transpose",
                                       "ConcatV2",      "Pack",
                                       "StridedSlice",  "Slice",
                                       "Sum",           "Mean",
                                       "Max",           "MaxPool",
                                       "AvgPool",       "Pad",
                                       "Select",        "SelectV2",
                                       "StopGradient"});
  const std::string_view op = def.op;
  const bool has_dtype = op.starts_with("Placeholder") || op == "Const" || op == "ReadVariableOp" ||
                         op == "VariableV2";
  const std::string_view name = has_dtype                                ? "dtype"
                                : op == "Cast"                           ? "DstT"
                                : op.ends_with("PartitionedCall")        ? "Tout"
                                : std::ranges::count(kKeepsType, op) > 0 ? "T"
                                : op == "IdentityN"                      ? "T"
                                                                         : "";
  const formats::AttrValue* attr = attr_of(def, name);
  if (attr == nullptr || index >= attr->types.size()) return std::nullopt;
  return attr->types[index].dtype();
}

class TensorFinder {
 public:
  explicit TensorFinder(const formats::GraphDef& graph)
      : graph_(&graph), source_(graph.nodes, nullptr) {}

  const NodeDef& node_of(const std::string& name) const { return source_[edge_of(name).node]; }

  TensorSpec spec(const std::string& name, bool is_input) const {
    const lower::Edge edge = edge_of(name);
    const NodeDef& def = source_[edge.node];
    TensorSpec spec{name, dtype_of_output(def, edge.index), std::nullopt, full_tensor_name(name)};
    const bool is_placeholder = def.op.starts_with("Placeholder");
    // The shapes that were inferred when the graph was made need not hold for a tensor that is fed.
    if (is_input && !is_placeholder) return spec;
    const formats::AttrValue* shapes = attr_of(def, is_placeholder ? "shape" : "_output_shapes");
    if (shapes != nullptr && edge.index < std::ssize(shapes->shapes)) {
      spec.shape = shapes->shapes[edge.index];
    }
    if (def.op == "Placeholder" && spec.shape == Shape{} &&
        graph_->producer <= kLastVersionWithoutScalarPlaceholders) {
      spec.shape.reset();
    }
    return spec;
  }

  Names placeholders() const {
    Names names;
    for (const NodeDef& def : graph_->nodes) {
      if (lower::is_placeholder_op(def.op)) names.push_back(def.name);
    }
    return names;
  }

  // The nodes that nothing reads, but for those that have no output or that only serve savers.
  Names ends() const {
    std::unordered_set<std::string_view> read;
    for (const NodeDef& def : graph_->nodes) {
      for (std::string_view input : def.inputs) {
        if (input.starts_with('^')) input.remove_prefix(1);
        read.insert(input.substr(0, input.rfind(':')));
      }
    }
    Names names;
    Names sources;
    for (const NodeDef& def : graph_->nodes) {
      const std::string_view op = def.op;
      const lower::OpDef* known = lower::op_table().find(op);
      const bool is_effect = op == "NoOp" || op == "Assert" || op == "PrintV2" ||
                             op.starts_with("Save") || op.starts_with("InitializeTable") ||
                             op.starts_with("LookupTableImport") ||
                             (known != nullptr && !known->written_inputs.empty());
      const bool is_plumbing = op == "Exit" || op == "Switch" || op == "VarIsInitializedOp" ||
                               def.name == "save/control_dependency" ||
                               def.name == "save/Identity" || def.name.ends_with("/switch_t") ||
                               def.name.ends_with("/switch_f");
      if (read.contains(def.name) || is_effect || is_plumbing) continue;
      (def.inputs.empty() ? sources : names).push_back(def.name);
    }
    return names.empty() ? sources : names;
  }

 private:
  lower::Edge edge_of(const std::string& name) const {
    try {
      return source_.edge(name);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::NotFound) throw;
      fail(ErrorCode::NotFound, "{}; its placeholders are {}, and its ends are {}", error.what(),
           quoted_list(placeholders()), quoted_list(ends()));
    }
  }

  const formats::GraphDef* graph_;
  lower::SourceGraph source_;
};

constexpr auto kSparseParts = std::to_array({"indices", "values", "dense_shape"});

std::string part_key(const std::string& key, size_t part, bool is_sparse) {
  return key + "/" +
         (is_sparse && part < kSparseParts.size() ? kSparseParts.at(part) : std::to_string(part));
}

// What TensorFlow 2 calls the parts of a signature's argument: "s", "s_1", "s_2".
std::string flat_key(const std::string& key, size_t part) {
  return part == 0 ? key : fmt::format("{}_{}", key, part);
}

// A sparse or ragged tensor has a key for each of its components.
std::vector<TensorSpec> specs_of(const std::map<std::string, formats::TensorInfo>& infos,
                                 const TensorFinder& tensors, bool are_inputs) {
  std::vector<TensorSpec> specs;
  for (const auto& [key, info] : infos) {
    if (info.encoding == formats::TensorInfo::Encoding::Dense) {
      specs.push_back({key, info.type.dtype(), info.shape, full_tensor_name(info.name)});
      continue;
    }
    const bool is_sparse = info.encoding == formats::TensorInfo::Encoding::Sparse ||
                           info.composite_type == "SparseTensorSpec";
    for (size_t i = 0; i < info.components.size(); ++i) {
      const formats::TensorInfo& part = info.components[i];
      TensorSpec& spec = specs.emplace_back(tensors.spec(part.name, true));
      spec.name = part_key(key, i, is_sparse);
      if (!spec.dtype) spec.dtype = part.type.dtype();
      if (are_inputs && (i == 0 || !infos.contains(flat_key(key, i))))
        spec.alias = flat_key(key, i);
    }
  }
  return specs;
}

// TensorFlow 2 stores a signature's sparse or ragged argument as plain inputs, and does not say
// what they were. Inputs whose names, dtypes and ranks fit such an argument answer to its keys too.
void add_part_keys(std::vector<TensorSpec>& inputs) {
  std::map<std::string, TensorSpec*> by_key;
  for (TensorSpec& input : inputs) by_key[input.name] = &input;
  const auto is_index = [](const TensorSpec* spec, size_t rank) {
    return (spec->dtype == DType::I64 || spec->dtype == DType::I32) && spec->shape &&
           spec->shape->size() == rank;
  };
  for (const TensorSpec& first : inputs) {
    std::vector<TensorSpec*> parts;
    while (by_key.contains(flat_key(first.name, parts.size()))) {
      parts.push_back(by_key.at(flat_key(first.name, parts.size())));
    }
    if (parts.size() < 2) continue;
    // A sparse tensor's dense shape has a fixed length, which is the width of its indices.
    const bool is_sparse = parts.size() == kSparseParts.size() && is_index(parts[0], 2) &&
                           is_index(parts[2], 1) &&
                           parts[0]->shape->back() == parts[2]->shape->back() && parts[1]->shape &&
                           parts[1]->shape->size() == 1;
    const auto is_splits = [&](const TensorSpec* part) { return is_index(part, 1); };
    if (!is_sparse && !std::all_of(parts.begin() + 1, parts.end(), is_splits)) continue;
    for (size_t i = 0; i < parts.size(); ++i) parts[i]->alias = part_key(first.name, i, is_sparse);
  }
}

// Each name is one of the signature's keys, or else any tensor.
std::vector<TensorSpec> chosen(const Names& names, const std::vector<TensorSpec>& keyed,
                               const TensorFinder& tensors, bool are_inputs) {
  std::vector<TensorSpec> specs;
  for (const std::string& name : names) {
    auto found = std::ranges::find(keyed, name, &TensorSpec::name);
    if (found == keyed.end() && !name.empty())
      found = std::ranges::find(keyed, name, &TensorSpec::alias);
    try {
      specs.push_back(found != keyed.end() ? *found : tensors.spec(name, are_inputs));
    } catch (const Error&) {
      if (keyed.empty()) throw;
      Names keys;
      for (const TensorSpec& spec : keyed) keys.push_back(spec.name);
      fail(ErrorCode::NotFound, "{} is neither a tensor nor one of the signature's {}: {}",
           in_quotes(name), are_inputs ? "inputs" : "outputs", quoted_list(keys));
    }
  }
  return specs;
}

const NamedSignature* find_signature(const formats::MetaGraph& meta, const LoadOptions& options,
                                     bool is_saved_model) {
  if (const auto found = meta.signatures.find(options.signature); found != meta.signatures.end()) {
    return &*found;
  }
  if (options.signature == LoadOptions().signature) {
    if (meta.signatures.size() == 1) return &*meta.signatures.begin();
    if (const auto call = meta.signatures.find("__call__"); call != meta.signatures.end())
      return &*call;
    if (options.outputs || (!is_saved_model && meta.signatures.empty())) return nullptr;
  }
  Names names;
  for (const auto& [name, signature] : meta.signatures) names.push_back(name);
  if (names.empty()) {
    fail(ErrorCode::NotFound,
         "the model has no signature {}, nor any other; name the tensors to compute with `outputs`",
         in_quotes(options.signature));
  }
  fail(ErrorCode::NotFound, "the model has no signature {}; its signatures are {}",
       in_quotes(options.signature), quoted_list(names));
}

void find_defaults(Blueprint& blueprint, const TensorFinder& tensors) {
  for (const TensorSpec& input : blueprint.inputs) {
    const NodeDef& def = tensors.node_of(input.tensor);
    if (def.op != "PlaceholderWithDefault" || def.inputs.empty()) continue;
    const NodeDef& source = tensors.node_of(def.inputs[0]);
    const formats::AttrValue* value = source.op == "Const" ? attr_of(source, "value") : nullptr;
    if (value != nullptr && !value->tensors.empty() && value->tensors[0].stored) {
      blueprint.defaults.try_emplace(input.name, value->tensors[0].expanded());
    }
  }
}

// Without a `signature`, it is for the graph's placeholders and ends.
Blueprint signature_blueprint(const formats::ModelFile& file, const formats::MetaGraph& meta,
                              std::shared_ptr<const formats::GraphDef> graph,
                              const LoadOptions& options, const NamedSignature* signature) {
  const TensorFinder tensors(*graph);
  Blueprint blueprint{.graph = std::move(graph), .saver = meta.saver, .assets = meta.assets};
  if (!meta.init_op.empty()) blueprint.initializers = {meta.init_op};
  // A frozen graph fills its tables with the node that tf.tables_initializer makes.
  if (file.kind != formats::ModelKind::SavedModel && meta.init_op.empty() &&
      std::ranges::count(blueprint.graph->nodes, "init_all_tables", &NodeDef::name) > 0) {
    blueprint.initializers = {"init_all_tables"};
  }
  if (signature != nullptr) {
    blueprint.title = "signature " + in_quotes(signature->first);
    blueprint.inputs = specs_of(signature->second.inputs, tensors, true);
    if (!meta.object_graph.objects.empty()) add_part_keys(blueprint.inputs);
    blueprint.outputs = specs_of(signature->second.outputs, tensors, false);
    for (const auto& [key, value] : signature->second.defaults) {
      if (value.stored) blueprint.defaults[key] = value.expanded();
    }
  } else {
    Names placeholders = tensors.placeholders();
    std::erase_if(placeholders, [&](const std::string& name) {
      const auto is_it = [&](std::string_view other) {
        return full_tensor_name(other) == name + ":0";
      };
      return (meta.saver && is_it(meta.saver->filename_tensor)) ||
             std::ranges::any_of(meta.assets, is_it, &formats::AssetFile::tensor);
    });
    if (!options.inputs) blueprint.inputs = chosen(placeholders, {}, tensors, true);
    if (!options.outputs) blueprint.outputs = chosen(tensors.ends(), {}, tensors, false);
    require(options.outputs || !blueprint.outputs.empty(), "the graph has no tensor to compute");
  }
  if (options.inputs) blueprint.inputs = chosen(*options.inputs, blueprint.inputs, tensors, true);
  if (options.outputs)
    blueprint.outputs = chosen(*options.outputs, blueprint.outputs, tensors, false);
  // A signature may name an op that has no output, such as a training step.
  std::erase_if(blueprint.outputs, [&](const TensorSpec& output) {
    const std::string& op = tensors.node_of(output.tensor).op;
    const bool is_target = op == "NoOp" || op.starts_with("ResourceApply") ||
                           (op.starts_with("Assign") && op.ends_with("VariableOp"));
    if (is_target) blueprint.targets.push_back(output.tensor);
    return is_target;
  });
  find_defaults(blueprint, tensors);
  return blueprint;
}

// Keeps of each spec what also holds for the other.
void generalise(std::vector<TensorSpec>& specs, const std::vector<TensorSpec>& others) {
  require(specs.size() == others.size(), "the function's traces differ in their number of tensors");
  for (size_t i = 0; i < specs.size(); ++i) {
    TensorSpec& spec = specs[i];
    const TensorSpec& other = others[i];
    spec.required = spec.required || other.required;
    if (spec.dtype != other.dtype) spec.dtype.reset();
    if (!spec.shape || !other.shape || spec.shape->size() != other.shape->size()) {
      spec.shape.reset();
      continue;
    }
    for (size_t axis = 0; axis < spec.shape->size(); ++axis) {
      if ((*spec.shape)[axis] != (*other.shape)[axis]) (*spec.shape)[axis] = -1;
    }
  }
}

}  // namespace

std::string full_tensor_name(std::string_view name) {
  return std::string(name) + (name.find(':') == std::string_view::npos ? ":0" : "");
}

std::span<Blueprint> traces_of(Blueprint& blueprint) {
  return blueprint.traces.empty() ? std::span(&blueprint, 1) : std::span(blueprint.traces);
}

void mark_required(Blueprint& blueprint, const lower::Program& program) {
  for (size_t i = 0; i < blueprint.inputs.size(); ++i) {
    TensorSpec& input = blueprint.inputs[i];
    input.required = program.feed_is_used[i] && !blueprint.defaults.contains(input.name);
  }
}

void summarise_traces(Blueprint& blueprint) {
  if (blueprint.traces.empty()) return;
  blueprint.inputs = blueprint.traces[0].inputs;
  blueprint.outputs = blueprint.traces[0].outputs;
  for (const Blueprint& trace : blueprint.traces) {
    generalise(blueprint.inputs, trace.inputs);
    generalise(blueprint.outputs, trace.outputs);
  }
}

Blueprint make_blueprint(const formats::ModelFile& file, const formats::MetaGraph& meta,
                         std::shared_ptr<const formats::GraphDef> graph, const LoadOptions& options,
                         std::span<const formats::SignatureDef> traces) {
  if (traces.empty()) {
    const bool is_saved_model = file.kind == formats::ModelKind::SavedModel;
    const NamedSignature* signature = find_signature(meta, options, is_saved_model);
    Blueprint blueprint = signature_blueprint(file, meta, std::move(graph), options, signature);
    if (signature != nullptr && !options.inputs && !options.outputs) {
      blueprint.signature = signature->first;
    }
    return blueprint;
  }
  std::vector<Blueprint> blueprints;
  for (const formats::SignatureDef& trace : traces) {
    const NamedSignature signature{options.signature, trace};
    blueprints.push_back(signature_blueprint(file, meta, graph, options, &signature));
  }
  Blueprint blueprint = blueprints[0];
  if (blueprints.size() > 1) blueprint.traces = std::move(blueprints);
  return blueprint;
}

Blueprint make_blueprint(std::shared_ptr<const formats::GraphDef> graph,
                         const GraphOptions& options) {
  const TensorFinder tensors(*graph);
  Blueprint blueprint{.graph = std::move(graph),
                      .inputs = chosen(options.inputs, {}, tensors, true),
                      .outputs = chosen(options.outputs, {}, tensors, false),
                      .targets = options.targets,
                      .initializers = options.initializers};
  const auto rename = [](std::vector<TensorSpec>& specs, const Names& keys) {
    require(keys.empty() || keys.size() == specs.size(), "there are {} keys for {} tensors",
            keys.size(), specs.size());
    for (size_t i = 0; i < keys.size(); ++i) specs[i].name = keys[i];
  };
  rename(blueprint.inputs, options.input_keys);
  rename(blueprint.outputs, options.output_keys);
  for (const auto& [name, value] : options.constants) {
    require(value.defined(), "the constant for {} has no value", in_quotes(name));
    blueprint.constants[name] = value.owner() ? value : value.clone();
  }
  return blueprint;
}

SignatureList list_signatures(const formats::ModelFile& file, const formats::MetaGraph& meta,
                              const std::shared_ptr<const formats::GraphDef>& graph) {
  const auto kept =
      std::make_shared<formats::MetaGraph>(formats::MetaGraph{.signatures = meta.signatures,
                                                              .saver = meta.saver,
                                                              .init_op = meta.init_op,
                                                              .assets = meta.assets});
  // A blueprint depends on whether there are objects, but not on what they are.
  if (!meta.object_graph.objects.empty()) kept->object_graph.objects.emplace_back();
  SignatureList signatures;
  for (const NamedSignature& signature : meta.signatures) {
    signatures[signature.first] = [file, kept, graph, name = signature.first] {
      return make_blueprint(file, *kept, graph, {.signature = name});
    };
  }
  return signatures;
}

lower::Selection selection_of(const Blueprint& blueprint) {
  lower::Selection selection{.targets = blueprint.targets};
  for (const TensorSpec& input : blueprint.inputs) selection.feeds.push_back(input.tensor);
  for (const TensorSpec& output : blueprint.outputs) selection.fetches.push_back(output.tensor);
  return selection;
}

}  // namespace headrace::engine
