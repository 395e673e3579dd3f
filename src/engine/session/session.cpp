#include "headrace/session.h"

#include "engine/load/object_saver.h"
#include "engine/session/session_core.h"
#include "observe/events.h"

namespace headrace {
namespace {

using engine::SessionCore;

std::shared_ptr<SessionCore> start(formats::MetaGraph meta, engine::ModelSetup setup,
                                   const SessionOptions& options) {
  engine::GrowingGraph graph;
  engine::Blueprint blueprint{.graph = graph.add(std::move(meta.graph)),
                              .saver = std::move(meta.saver),
                              .assets = std::move(meta.assets)};
  if (!meta.init_op.empty()) blueprint.initializers = {meta.init_op};
  setup.fallback = options.fallback;
  setup.threads = options.threads;
  return std::make_shared<SessionCore>(std::move(graph), blueprint, std::move(setup),
                                       options.freezes_variables);
}

}  // namespace

Session::Session(std::shared_ptr<SessionCore> core) : core_(std::move(core)) {}

Session::Session(const SessionOptions& options) : core_(start({}, {.is_trusted = true}, options)) {}

Session Session::load(const std::filesystem::path& path,
                      const std::optional<std::vector<std::string>>& tags,
                      const SessionOptions& options) {
  const observe::PhaseScope loading(observe::Phase::Load);
  const formats::ModelFile file = formats::identify_model(path.string());
  formats::SavedModel model = formats::read_model(file);
  formats::MetaGraph& meta = model.meta_graphs[formats::select_meta_graph(model, tags)];
  engine::ObjectNodes nodes(meta);
  engine::complete_saver(nodes);
  // As in TensorFlow, the variables of a model that lacks its checkpoint start without values.
  engine::ModelSetup setup{.folder = file.folder, .linked_folder = file.linked_folder};
  if (!file.checkpoint.empty() && meta.saver)
    setup.checkpoint = lower::checkpoint_source(file.checkpoint);
  return Session(start(std::move(meta), std::move(setup), options));
}

void Session::extend(std::string_view graph_def) const {
  const observe::PhaseScope loading(observe::Phase::Load);
  core_->extend(formats::parse_graph_def(graph_def));
}

Session::Callable Session::prepare(const RunSpec& spec) const {
  return {core_, core_->prepare(spec)};
}

std::vector<Tensor> Session::run(const NamedTensors& feeds, const std::vector<std::string>& fetches,
                                 const std::vector<std::string>& targets,
                                 const RunOptions& options) const {
  RunSpec spec{.fetches = fetches, .targets = targets};
  std::vector<Tensor> values;
  for (const auto& [name, value] : feeds) {
    spec.feeds.push_back(name);
    values.push_back(value);
  }
  std::vector<Tensor> results(fetches.size());
  prepare(spec).run(values, results, options);
  return results;
}

void Session::reset_random() const { core_->state().reset_random(); }

Session::Callable::Callable(std::shared_ptr<SessionCore> core,
                            std::shared_ptr<engine::SessionProgram> program)
    : core_(std::move(core)), program_(std::move(program)) {}

void Session::Callable::run(std::span<const Tensor> feeds, std::span<Tensor> fetches,
                            const RunOptions& options) const {
  core_->run(*program_, feeds, fetches, options);
}

std::vector<std::string> Session::Callable::fallback_ops() const {
  const std::set<std::string>& ops = program_->program().fallback_ops;
  return {ops.begin(), ops.end()};
}

}  // namespace headrace
