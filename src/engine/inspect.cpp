// Describes a model's signatures, and what would keep each from loading.

#include "engine/blueprint.h"
#include "engine/load/object_saver.h"
#include "engine/load/saved_functions.h"
#include "engine/load/unused_state.h"
#include "headrace/model.h"

namespace headrace {
namespace {

using engine::Blueprint;

SignatureInfo describe(const formats::ModelFile& file, const formats::MetaGraph& meta,
                       const std::shared_ptr<const formats::GraphDef>& graph,
                       const LoadOptions& options,
                       std::span<const formats::SignatureDef> traces = {}) {
  Blueprint blueprint = engine::make_blueprint(file, meta, graph, options, traces);
  SignatureInfo info;
  try {
    std::vector<std::unique_ptr<lower::Program>> programs;
    std::set<std::string> unsupported;
    engine::UnusedState unused;
    for (Blueprint& trace : engine::traces_of(blueprint)) {
      const lower::Program& program =
          *programs.emplace_back(lower::flatten(graph, engine::selection_of(trace)));
      engine::mark_required(trace, program);
      unused.note_uses(engine::state_used_by(program));
      unsupported.insert(program.unsupported_ops.begin(), program.unsupported_ops.end());
    }
    engine::summarise_traces(blueprint);
    lower::Selection selection{.targets = blueprint.initializers};
    if (meta.saver && !file.checkpoint.empty()) selection.targets.push_back(meta.saver->restore_op);
    const std::unique_ptr<lower::Program> loading = lower::flatten(graph, selection);
    const std::optional<std::string> problem = unused.leave_out(*loading);
    unsupported.insert(loading->unsupported_ops.begin(), loading->unsupported_ops.end());
    info.unsupported_ops.assign(unsupported.begin(), unsupported.end());
    if (unsupported.empty()) info.problem = problem.value_or("");
    for (const auto& program : programs) {
      if (unsupported.empty() && meta.assets.empty()) lower::require_runnable(*program);
    }
  } catch (const Error& error) {
    info.problem = error.what();
  }
  info.inputs = blueprint.inputs;
  info.outputs = blueprint.outputs;
  return info;
}

/// A signature or a saved function that `inspect` lists.
struct Listed {
  engine::SavedFunction function;
  std::string method;
  std::string problem;
};

std::map<std::string, Listed> list_signatures(formats::MetaGraph& meta, const std::string& wanted) {
  constexpr size_t kMostListed = 128;
  std::map<std::string, Listed> listed;
  for (const auto& [name, signature] : meta.signatures) listed[name].method = signature.method;
  engine::ObjectNodes nodes(meta);
  engine::complete_saver(nodes);
  const auto add = [&](const std::string& name) {
    if (listed.contains(name)) return;
    try {
      if (auto function = engine::add_function(nodes, name))
        listed[name].function = *std::move(function);
    } catch (const Error& error) {
      listed[name].problem = error.what();
    }
  };
  if (meta.signatures.empty()) {
    for (const std::string& name : engine::function_names(nodes)) {
      if (listed.size() >= kMostListed) break;
      add(name);
      for (const std::string& trace : engine::trace_names(nodes, name)) add(trace);
    }
  }
  if (wanted != LoadOptions().signature) add(wanted);
  return listed;
}

}  // namespace

ModelInfo inspect(const std::filesystem::path& path, const LoadOptions& options) {
  const formats::ModelFile file = formats::identify_model(path.string());
  ModelInfo info{.is_saved_model = file.kind == formats::ModelKind::SavedModel};
  for (formats::MetaGraph& meta : formats::read_model(file).meta_graphs) {
    GraphInfo& graph_info = info.graphs.emplace_back(GraphInfo{.tags = meta.tags});
    const std::map<std::string, Listed> listed = list_signatures(meta, options.signature);
    const auto graph = std::make_shared<const formats::GraphDef>(std::move(meta.graph));
    if (!info.is_saved_model && listed.empty()) {
      graph_info.signatures.push_back(
          describe(file, meta, graph, {.inputs = options.inputs, .outputs = options.outputs}));
    }
    for (const auto& [name, entry] : listed) {
      SignatureInfo& signature = graph_info.signatures.emplace_back();
      try {
        signature.problem = entry.problem;
        if (entry.problem.empty())
          signature = describe(file, meta, graph, {.signature = name}, entry.function.traces);
      } catch (const Error& error) {
        signature.problem = error.what();
      }
      signature.name = name;
      signature.method = entry.method;
      signature.arguments = entry.function.arguments;
    }
  }
  return info;
}

}  // namespace headrace
