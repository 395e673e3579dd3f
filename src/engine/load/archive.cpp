// An archive is a GraphDef whose nodes are records: one for the model, and one for each input,
// output, tensor and asset. A record of a trace, or of another signature of the model, claims the
// inputs, outputs and defaults after it.

#include "engine/load/archive.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "engine/load/attrs.h"
#include "engine/load/loaded_model.h"
#include "lower/graph/functions.h"

namespace headrace::engine {
namespace {

using formats::AttrValue;
using formats::NodeDef;
using lower::State;

constexpr std::string_view kMagic = "headrace model 1\n";

AttrValue texts_attr(std::vector<std::string> texts) {
  return {.is_list = true, .strings = std::move(texts)};
}

const AttrValue& field(const NodeDef& record, std::string_view name) {
  const auto found = record.attrs.find(name);
  if (found == record.attrs.end()) fail(ErrorCode::DataLoss, "the serialised model is damaged");
  return found->second;
}

std::string text(const NodeDef& record, std::string_view name) {
  return std::string(lower::string_attr(record.attrs, name));
}

class Writer {
 public:
  NodeDef& add(std::string kind, std::string name) {
    return records_.nodes.emplace_back(NodeDef{.name = std::move(name), .op = std::move(kind)});
  }

  void add_spec(std::string kind, const TensorSpec& spec) {
    NodeDef& record = add(std::move(kind), spec.name);
    record.attrs = {{"tensor", text_attr(spec.tensor)}, {"shape", shape_attr(spec.shape)}};
    if (spec.dtype) record.attrs["dtype"] = type_attr(*spec.dtype);
    if (!spec.alias.empty()) record.attrs["alias"] = text_attr(spec.alias);
  }

  void add_keys(const Blueprint& blueprint) {
    for (const TensorSpec& spec : blueprint.inputs) add_spec("input", spec);
    for (const TensorSpec& spec : blueprint.outputs) add_spec("output", spec);
    for (const auto& [key, value] : blueprint.defaults) add_tensor("default", key, value);
  }

  /// A signature that is malformed is stored as its error, which the copy raises in its turn.
  void add_signature(const std::string& name, const std::function<Blueprint()>& make) {
    Blueprint blueprint;
    try {
      blueprint = make();
    } catch (const Error& error) {
      add("bad signature", name).attrs = {{"problem", text_attr(error.what())},
                                          {"code", {.ints = {static_cast<int64_t>(error.code())}}}};
      return;
    }
    add("signature", name).attrs = {{"title", text_attr(blueprint.title)},
                                    {"targets", texts_attr(blueprint.targets)}};
    add_keys(blueprint);
  }

  /// Tensors that share their elements are stored once.
  NodeDef& add_tensor(std::string kind, std::string name, const Tensor& value) {
    if (value.dtype() == DType::Resource || value.dtype() == DType::Variant) {
      fail(ErrorCode::Unimplemented, "{} is a {}, which cannot be serialised", in_quotes(name),
           value.dtype());
    }
    const auto [entry, is_new] =
        stored_.try_emplace({value.raw(), value.dtype(), value.shape()}, stored_.size());
    if (is_new) {
      add("tensor", "").attrs["value"] = tensor_attr(value);
      kept_.push_back(value);
    }
    NodeDef& record = add(std::move(kind), std::move(name));
    record.attrs["tensor"] = {.ints = {entry->second}};
    return record;
  }

  std::string bytes() const { return std::string(kMagic) + formats::serialize(records_); }

 private:
  formats::GraphDef records_;
  std::map<std::tuple<const void*, DType, Shape>, int64_t> stored_;
  /// Keeps the addresses in `stored_` from being given to other tensors.
  std::vector<Tensor> kept_;
};

/// A folder that is removed with the last model that uses it, by the process that made it.
class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code error;
    path_ = (std::filesystem::temp_directory_path(error) / "headrace-XXXXXX").string();
    if (error || mkdtemp(path_.data()) == nullptr) {
      fail(ErrorCode::PermissionDenied, "cannot create a temporary folder for the model's assets");
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    if (getpid() == creator_) std::filesystem::remove_all(path_, ignored);
  }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  pid_t creator_ = getpid();
};

class Reader {
 public:
  void read(const NodeDef& record) {
    const std::string& kind = record.op;
    Blueprint& keyed = *keyed_;
    if (kind == "model") {
      read_model(record);
    } else if (kind == "trace") {
      keyed_ = &blueprint_.traces.emplace_back(
          Blueprint{.title = record.name, .targets = field(record, "targets").strings});
    } else if (kind == "signature") {
      keyed_ = &signatures_.emplace_back(Blueprint{.title = text(record, "title"),
                                                   .signature = record.name,
                                                   .targets = field(record, "targets").strings});
    } else if (kind == "bad signature") {
      read_bad_signature(record);
    } else if (kind == "lost") {
      setup_.lost_state[record.name] = text(record, "cause");
    } else if (kind == "input" || kind == "output") {
      TensorSpec spec{record.name, std::nullopt, field(record, "shape").shapes.at(0),
                      text(record, "tensor")};
      if (record.attrs.contains("dtype")) spec.dtype = field(record, "dtype").types.at(0).dtype();
      spec.alias = text(record, "alias");
      (kind == "input" ? keyed.inputs : keyed.outputs).push_back(std::move(spec));
    } else if (kind == "tensor") {
      tensors_.push_back(field(record, "value").tensors.at(0).expanded());
    } else if (kind == "default") {
      keyed.defaults[record.name] = tensor(record);
    } else if (kind == "constant") {
      blueprint_.constants[record.name] = tensor(record);
    } else if (kind == "variable" || kind == "random") {
      const State::Role role = kind == "random" ? State::Role::Private : State::Role::Variable;
      setup_.states[{role, record.name}] = tensor(record);
    } else if (kind == "handle") {
      setup_.handles[record.name] = text(record, "variable");
    } else if (kind == "entry") {
      entries_[{record.name, text(record, "slice")}] = tensor(record);
    } else if (kind == "asset") {
      read_asset(record);
    }
  }

  std::shared_ptr<Instance> finish(std::optional<Fallback> fallback) {
    if (!blueprint_.graph) fail(ErrorCode::DataLoss, "the serialised model is damaged");
    if (!entries_.empty()) {
      setup_.checkpoint = [this](std::span<const std::string> keys,
                                 std::span<const std::string> slices, Workers&) {
        std::vector<ConstantPtr> constants;
        for (size_t i = 0; i < keys.size(); ++i) {
          const auto found = entries_.find({keys[i], slices[i]});
          // No graph reads the description of its own objects, which a save op need not write.
          const bool is_missing = found == entries_.end();
          require(!is_missing || keys[i] == formats::kObjectGraphKey,
                  "the serialised model lacks {}", in_quotes(keys[i]));
          constants.push_back(
              make_constant(is_missing ? Tensor::scalar(std::string()) : found->second));
        }
        return constants;
      };
    }
    setup_.fallback = std::move(fallback);
    for (Blueprint& signature : signatures_) {
      signature.graph = blueprint_.graph;
      signature.saver = blueprint_.saver;
      signature.initializers = blueprint_.initializers;
      signature.assets = blueprint_.assets;
      listed_[*signature.signature] = [signature] { return signature; };
    }
    return LoadedModel::load(std::move(blueprint_), std::move(setup_), std::move(listed_));
  }

 private:
  const Tensor& tensor(const NodeDef& record) const {
    return tensors_.at(field(record, "tensor").ints.at(0));
  }

  void read_model(const NodeDef& record) {
    blueprint_.graph = std::make_shared<const formats::GraphDef>(
        formats::parse_graph_def(lower::string_attr(record.attrs, "graph")));
    blueprint_.title = record.name;
    if (record.attrs.contains("signature")) blueprint_.signature = text(record, "signature");
    blueprint_.targets = field(record, "targets").strings;
    blueprint_.initializers = field(record, "initializers").strings;
    setup_.threads = static_cast<int>(field(record, "threads").ints.at(0));
    if (record.attrs.contains("precision")) {
      setup_.precision = parse_precision(text(record, "precision"));
      setup_.keep = field(record, "keep").strings;
    }
    if (const std::vector<std::string>& saver = field(record, "saver").strings; !saver.empty()) {
      blueprint_.saver = {saver.at(0), saver.at(1), saver.at(2)};
    }
  }

  void read_bad_signature(const NodeDef& record) {
    const auto code = static_cast<ErrorCode>(field(record, "code").ints.at(0));
    listed_[record.name] = [code, problem = text(record, "problem")]() -> Blueprint {
      fail(code, "{}", problem);
    };
  }

  void read_asset(const NodeDef& record) {
    if (setup_.folder.empty()) {
      const auto folder = std::make_shared<TemporaryFolder>();
      setup_.folder = folder->path();
      setup_.folder_owner = folder;
    }
    blueprint_.assets.push_back({text(record, "tensor"), record.name});
    if (!record.attrs.contains("contents")) return;
    const std::filesystem::path path = asset_path(setup_.folder, record.name);
    make_folders(path.parent_path().string());
    write_file(path.string(), lower::string_attr(record.attrs, "contents"));
  }

  Blueprint blueprint_;
  std::vector<Blueprint> signatures_;
  /// The blueprint that the next inputs, outputs and defaults belong to.
  Blueprint* keyed_ = &blueprint_;
  SignatureList listed_;
  ModelSetup setup_;
  std::vector<Tensor> tensors_;
  std::map<std::pair<std::string, std::string>, Tensor> entries_;
};

}  // namespace

std::string archive(Instance& instance) {
  const Blueprint& blueprint = instance.blueprint();
  ModelState& shared = instance.state();
  std::vector<std::string> saver;
  if (const auto& def = blueprint.saver)
    saver = {def->filename_tensor, def->save_tensor, def->restore_op};
  Writer writer;
  NodeDef& model = writer.add("model", blueprint.title);
  model.attrs = {{"graph", text_attr(formats::serialize(*blueprint.graph))},
                 {"targets", texts_attr(blueprint.targets)},
                 {"initializers", texts_attr(blueprint.initializers)},
                 {"saver", texts_attr(saver)},
                 {"threads", {.ints = {shared.threads()}}}};
  if (blueprint.signature) model.attrs["signature"] = text_attr(*blueprint.signature);
  if (const PrecisionChoice& choice = shared.precision();
      choice.precision() != Precision::Original) {
    model.attrs["precision"] = text_attr(std::string(name_of(choice.precision())));
    model.attrs["keep"] = texts_attr(choice.keep());
  }
  writer.add_keys(blueprint);
  for (const Blueprint& trace : blueprint.traces) {
    writer.add("trace", trace.title).attrs["targets"] = texts_attr(trace.targets);
    writer.add_keys(trace);
  }
  for (const auto& [name, make] : instance.model().signatures()) writer.add_signature(name, make);
  for (const auto& [placeholder, constant] : shared.fixed_feeds()) {
    const auto is_it = [&](const formats::AssetFile& asset) {
      return full_tensor_name(asset.tensor) == placeholder;
    };
    if (std::ranges::any_of(blueprint.assets, is_it)) continue;
    const Tensor value = constant->tensor();
    const bool is_handle = value.dtype() == DType::Resource && value.size() > 0;
    if (const auto* state =
            is_handle ? dynamic_cast<const State*>(objects_of(value)[0].get()) : nullptr) {
      writer.add("handle", placeholder).attrs["variable"] = text_attr(state->name);
    } else {
      writer.add_tensor("constant", placeholder, value);
    }
  }
  for (const auto& [state, value] : shared.state_values()) {
    writer.add_tensor(state->role == State::Role::Private ? "random" : "variable", state->name,
                      value);
  }
  // The contents of a table can be had only through the graph's save ops.
  if (blueprint.saver && shared.has_tables()) {
    for (const formats::CheckpointItem& item : shared.checkpoint()) {
      if (!item.tensor.defined()) continue;
      writer.add_tensor("entry", item.key, item.tensor).attrs["slice"] = text_attr(item.slice_spec);
    }
  }
  for (const auto& [key, cause] : shared.lost_state()) {
    writer.add("lost", key).attrs["cause"] = text_attr(cause);
  }
  for (const formats::AssetFile& asset : blueprint.assets) {
    NodeDef& record = writer.add("asset", asset.filename);
    record.attrs["tensor"] = text_attr(asset.tensor);
    if (const std::optional<std::string> contents = shared.asset(asset.filename)) {
      record.attrs["contents"] = text_attr(*contents);
    }
  }
  return writer.bytes();
}

std::shared_ptr<Instance> unarchive(std::string_view bytes, std::optional<Fallback> fallback) {
  if (!bytes.starts_with(kMagic)) fail(ErrorCode::DataLoss, "the bytes are not a serialised model");
  Reader reader;
  try {
    for (const NodeDef& record : formats::parse_graph_def(bytes.substr(kMagic.size())).nodes)
      reader.read(record);
  } catch (const std::out_of_range&) {
    fail(ErrorCode::DataLoss, "the serialised model is damaged");
  }
  return reader.finish(std::move(fallback));
}

}  // namespace headrace::engine
