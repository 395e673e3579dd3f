#include "headrace/model.h"

#include <algorithm>
#include <new>
#include <stdexcept>

#include "base/text.h"
#include "engine/inputs.h"
#include "engine/load/archive.h"
#include "engine/load/freeze.h"
#include "engine/load/loaded_model.h"
#include "engine/load/object_saver.h"
#include "engine/load/saved_functions.h"
#include "observe/events.h"

namespace headrace {
namespace {

using engine::Blueprint;
using engine::Instance;
using engine::LoadedModel;

// A model's sizes reach the standard containers too, which have exceptions of their own.
template <class F>
auto within_memory(const F& step) {
  try {
    return step();
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::ResourceExhausted, "the model needs more memory than this process may use");
  } catch (const std::length_error&) {
    fail(ErrorCode::ResourceExhausted, "the model needs more memory than can be addressed");
  }
}

// The traces of the saved function that `options` asks for, or none if it asks for something else.
// The default name is replaced by the function's.
std::vector<formats::SignatureDef> add_chosen_function(engine::ObjectNodes& nodes,
                                                       LoadOptions& options) {
  const auto& signatures = nodes.meta().signatures;
  const bool is_default = options.signature == LoadOptions().signature;
  if (signatures.contains(options.signature) ||
      (is_default && (!signatures.empty() || options.outputs)))
    return {};
  std::vector<std::string> names = engine::function_names(nodes);
  if (is_default && std::ranges::count(names, options.signature) == 0) {
    if (names.size() == 1) options.signature = names[0];
    if (std::ranges::count(names, "__call__") > 0) options.signature = "__call__";
  }
  if (auto function = engine::add_function(nodes, options.signature))
    return std::move(function->traces);
  if (names.empty()) return {};
  for (const auto& [name, signature] : signatures) names.push_back(name);
  std::ranges::sort(names);
  fail(ErrorCode::NotFound, "the model has no signature {}; its signatures are {}",
       in_quotes(options.signature), quoted_list(names));
}

std::shared_ptr<Instance> load(const std::filesystem::path& path, LoadOptions options) {
  const observe::PhaseScope loading(observe::Phase::Load);
  const formats::ModelFile file = formats::identify_model(path.string());
  formats::SavedModel model = formats::read_model(file);
  formats::MetaGraph& meta = model.meta_graphs[formats::select_meta_graph(model, options.tags)];
  engine::ObjectNodes nodes(meta);
  engine::complete_saver(nodes);
  const std::vector<formats::SignatureDef> traces = add_chosen_function(nodes, options);
  auto graph = std::make_shared<const formats::GraphDef>(std::move(meta.graph));
  Blueprint blueprint = engine::make_blueprint(file, meta, std::move(graph), options, traces);
  engine::ModelSetup setup{.folder = file.folder,
                           .linked_folder = file.linked_folder,
                           .follows_links = options.follow_links,
                           .fallback = options.fallback,
                           .threads = options.threads,
                           .precision = options.precision,
                           .keep = options.keep};
  if (!file.checkpoint.empty() && meta.saver) {
    setup.checkpoint =
        lower::checkpoint_source(file.checkpoint, options.precision != Precision::Original);
  } else if (file.kind == formats::ModelKind::SavedModel &&
             std::ranges::any_of(blueprint.graph->nodes, lower::is_variable_op,
                                 &formats::NodeDef::op) &&
             meta.saver) {
    fail(ErrorCode::NotFound, "the model has variables, but {} is missing",
         in_quotes(file.folder + "/variables/variables.index"));
  }
  engine::SignatureList signatures = engine::list_signatures(file, meta, blueprint.graph);
  return LoadedModel::load(std::move(blueprint), std::move(setup), std::move(signatures));
}

}  // namespace

Model::Model(std::shared_ptr<Instance> instance) : instance_(std::move(instance)) {}

Model::Model(const std::filesystem::path& path, const LoadOptions& options)
    : instance_(within_memory([&] { return load(path, options); })) {}

Model Model::from_graph_def(std::string_view graph_def, const GraphOptions& options) {
  const observe::PhaseScope loading(observe::Phase::Load);
  auto graph = std::make_shared<const formats::GraphDef>(formats::parse_graph_def(graph_def));
  engine::ModelSetup setup{.is_trusted = true,
                           .variables = options.variables,
                           .fallback = options.fallback,
                           .threads = options.threads,
                           .precision = options.precision,
                           .keep = options.keep};
  for (const auto& [name, value] : options.own_variables) {
    require(value.defined(), "the variable {} has no value", in_quotes(name));
    setup.handles[engine::full_tensor_name(name)] = name;
    setup.states[{lower::State::Role::Variable, name}] = value.owner() ? value : value.clone();
  }
  return Model(
      LoadedModel::load(engine::make_blueprint(std::move(graph), options), std::move(setup)));
}

const std::vector<TensorSpec>& Model::inputs() const { return instance_->blueprint().inputs; }
const std::vector<TensorSpec>& Model::outputs() const { return instance_->blueprint().outputs; }
const std::vector<std::string>& Model::fallback_ops() const { return instance_->fallback_ops(); }

std::vector<std::string> Model::reduced_layers() const {
  return instance_->state().precision().reduced();
}

std::vector<std::string> Model::signature_names() const {
  const engine::SignatureList& signatures = instance_->model().signatures();
  std::vector<std::string> names;
  names.reserve(signatures.size());
  for (const auto& entry : signatures) names.push_back(entry.first);
  return names;
}

Model Model::signature(const std::string& name) const {
  return Model(within_memory([&] { return instance_->model().signature(name); }));
}

int Model::input_index(std::string_view key) const {
  return engine::find_input(instance_->blueprint(), key);
}

NamedTensors Model::run(const NamedTensors& inputs, const RunOptions& options) const {
  std::vector<Tensor> arguments(this->inputs().size());
  for (const auto& [key, tensor] : inputs) {
    const int index = input_index(key);
    const std::vector<TensorSpec>& specs = this->inputs();
    if (arguments[index].defined() &&
        std::ranges::count(specs, specs[index].tensor, &TensorSpec::tensor) == 1) {
      fail("input {} is given twice", in_quotes(key));
    }
    arguments[index] = tensor;
  }
  std::vector<Tensor> results(outputs().size());
  run(arguments, results, options);
  NamedTensors named;
  for (size_t i = 0; i < results.size(); ++i) named[outputs()[i].name] = std::move(results[i]);
  return named;
}

void Model::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                const RunOptions& options) const {
  within_memory([&] { instance_->run(inputs, outputs, options); });
}

void Model::prepare(std::span<const Tensor> inputs) const {
  within_memory([&] { instance_->prepare(inputs); });
}

bool Model::rows_are_independent(std::span<const Tensor> inputs, int64_t most_rows) const {
  return within_memory([&] { return instance_->rows_are_independent(inputs, most_rows); });
}

void Model::reset_random() const { instance_->state().reset_random(); }

void Model::save_checkpoint(const std::filesystem::path& prefix) const {
  const std::vector<formats::CheckpointItem> items = instance_->state().checkpoint();
  for (const formats::CheckpointItem& item : items) {
    if (item.tensor.defined()) continue;
    fail(ErrorCode::Unimplemented,
         "the checkpoint would lack {}, which was not loaded because headrace does not support its "
         "type or its ops",
         in_quotes(item.key));
  }
  formats::write_checkpoint(prefix.string(), items);
}

void Model::freeze(const std::filesystem::path& path) const {
  formats::write_graph_def(path.string(), engine::frozen_graph(*instance_));
}

std::string Model::serialize() const { return engine::archive(*instance_); }

Model Model::deserialize(std::string_view bytes, std::optional<Fallback> fallback) {
  return Model(engine::unarchive(bytes, std::move(fallback)));
}

}  // namespace headrace
