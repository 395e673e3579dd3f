#include "headrace/model.h"

#include <algorithm>
#include <new>
#include <stdexcept>

#include "base/text.h"
#include "engine/archive.h"
#include "engine/freeze.h"
#include "engine/inputs.h"
#include "engine/instance.h"
#include "engine/saved_functions.h"
#include "observe/events.h"

namespace headrace {
namespace {

using engine::Blueprint;
using engine::Instance;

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

std::shared_ptr<const formats::GraphDef> take_graph(formats::MetaGraph& meta) {
  return std::make_shared<const formats::GraphDef>(std::move(meta.graph));
}

std::shared_ptr<Instance> load(const std::filesystem::path& path, const LoadOptions& options) {
  const observe::PhaseScope loading(observe::Phase::Load);
  const formats::ModelFile file = formats::identify_model(path.string());
  formats::SavedModel model = formats::read_model(file);
  formats::MetaGraph& meta = model.meta_graphs[formats::select_meta_graph(model, options.tags)];
  const bool is_default = options.signature == LoadOptions().signature;
  if (is_default ? meta.signatures.empty() && !options.outputs
                 : !meta.signatures.contains(options.signature)) {
    engine::add_function_signatures(file, meta);
  }
  Blueprint blueprint = engine::make_blueprint(file, meta, take_graph(meta), options);
  engine::Materials materials{
      .folder = file.folder, .fallback = options.fallback, .threads = options.threads};
  if (!file.checkpoint.empty() && meta.saver) {
    materials.checkpoint = lower::checkpoint_source(file.checkpoint);
  } else if (file.kind == formats::ModelKind::SavedModel &&
             std::ranges::any_of(blueprint.graph->nodes, lower::is_variable_op,
                                 &formats::NodeDef::op) &&
             meta.saver) {
    fail(ErrorCode::NotFound, "the model has variables, but {} is missing",
         in_quotes(file.folder + "/variables/variables.index"));
  }
  return std::make_shared<Instance>(std::move(blueprint), std::move(materials));
}

SignatureInfo describe(const formats::ModelFile& file, const formats::MetaGraph& meta,
                       const std::shared_ptr<const formats::GraphDef>& graph,
                       const LoadOptions& options) {
  const Blueprint blueprint = engine::make_blueprint(file, meta, graph, options);
  SignatureInfo info{.inputs = blueprint.inputs, .outputs = blueprint.outputs};
  try {
    const std::unique_ptr<lower::Program> program =
        lower::flatten(graph, engine::selection_of(blueprint));
    for (size_t i = 0; i < info.inputs.size(); ++i) {
      TensorSpec& input = info.inputs[i];
      input.required = program->feed_is_used[i] && !blueprint.defaults.contains(input.name);
    }
    lower::Selection loading{.targets = blueprint.initializers};
    if (meta.saver && !file.checkpoint.empty()) loading.targets.push_back(meta.saver->restore_op);
    std::set<std::string> unsupported = lower::flatten(graph, loading)->unsupported_ops;
    unsupported.insert(program->unsupported_ops.begin(), program->unsupported_ops.end());
    info.unsupported_ops.assign(unsupported.begin(), unsupported.end());
    if (unsupported.empty() && meta.assets.empty()) lower::require_runnable(*program);
  } catch (const Error& error) {
    info.problem = error.what();
  }
  return info;
}

}  // namespace

Model::Model(std::shared_ptr<Instance> instance) : instance_(std::move(instance)) {}

Model::Model(const std::filesystem::path& path, const LoadOptions& options)
    : instance_(within_memory([&] { return load(path, options); })) {}

Model Model::from_graph_def(std::string_view graph_def, const GraphOptions& options) {
  const observe::PhaseScope loading(observe::Phase::Load);
  auto graph = std::make_shared<const formats::GraphDef>(formats::parse_graph_def(graph_def));
  engine::Materials materials{.is_trusted = true,
                              .variables = options.variables,
                              .fallback = options.fallback,
                              .threads = options.threads};
  for (const auto& [name, value] : options.own_variables) {
    require(value.defined(), "the variable {} has no value", in_quotes(name));
    materials.handles[engine::full_tensor_name(name)] = name;
    materials.states[{lower::State::Role::Variable, name}] = value.owner() ? value : value.clone();
  }
  return Model(std::make_shared<Instance>(engine::make_blueprint(std::move(graph), options),
                                          std::move(materials)));
}

const std::vector<TensorSpec>& Model::inputs() const { return instance_->blueprint().inputs; }
const std::vector<TensorSpec>& Model::outputs() const { return instance_->blueprint().outputs; }
const std::vector<std::string>& Model::fallback_ops() const { return instance_->fallback_ops(); }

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

void Model::reset_random() const { instance_->reset_random(); }

void Model::save_checkpoint(const std::filesystem::path& prefix) const {
  formats::write_checkpoint(prefix.string(), instance_->checkpoint());
}

void Model::freeze(const std::filesystem::path& path) const {
  formats::write_graph_def(path.string(), engine::frozen_graph(*instance_));
}

std::string Model::serialize() const { return engine::archive(*instance_); }

Model Model::deserialize(std::string_view bytes, std::optional<Fallback> fallback) {
  return Model(engine::unarchive(bytes, std::move(fallback)));
}

ModelInfo inspect(const std::filesystem::path& path, const LoadOptions& options) {
  const formats::ModelFile file = formats::identify_model(path.string());
  ModelInfo info{.is_saved_model = file.kind == formats::ModelKind::SavedModel};
  for (formats::MetaGraph& meta : formats::read_model(file).meta_graphs) {
    GraphInfo& graph_info = info.graphs.emplace_back(GraphInfo{.tags = meta.tags});
    if (meta.signatures.empty()) engine::add_function_signatures(file, meta);
    const std::shared_ptr<const formats::GraphDef> graph = take_graph(meta);
    if (!info.is_saved_model && meta.signatures.empty()) {
      graph_info.signatures.push_back(
          describe(file, meta, graph, {.inputs = options.inputs, .outputs = options.outputs}));
    }
    for (const auto& [name, definition] : meta.signatures) {
      SignatureInfo& signature = graph_info.signatures.emplace_back();
      try {
        signature = describe(file, meta, graph, {.signature = name});
      } catch (const Error& error) {
        signature.problem = error.what();
      }
      signature.name = name;
      signature.method = definition.method;
    }
  }
  return info;
}

}  // namespace headrace
