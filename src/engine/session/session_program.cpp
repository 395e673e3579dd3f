#include "engine/session/session_program.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace headrace::engine {
namespace {

using lower::OpNode;

// Whether the node does little for each element of its result, as the nodes of an initialiser do.
bool is_light(const OpNode& node) {
  static constexpr auto kFamilies = std::to_array<std::string_view>(
      {"basic", "casts", "checkpoints", "control", "joins", "lookup", "math", "random", "shapes",
       "slices", "strings", "variables"});
  return node.kind != OpNode::Kind::Loop && std::ranges::count(kFamilies, node.op->family) > 0 &&
         std::ranges::all_of(node.bodies, [](const lower::Block& body) {
           return std::ranges::all_of(body.nodes, is_light);
         });
}

bool uses_checkpoint(const OpNode& node) {
  return node.def->op == "SaveV2" || node.def->op.starts_with("Restore");
}

// The dtype of a fed tensor, where its own node declares one.
std::optional<DType> declared_dtype(const formats::GraphDef& graph, const TensorSpec& feed) {
  const auto makes_it = [&](const formats::NodeDef& def) {
    return def.op.starts_with("Placeholder") && def.name + ":0" == feed.tensor;
  };
  return std::ranges::any_of(graph.nodes, makes_it) ? feed.dtype : std::nullopt;
}

}  // namespace

SessionProgram::SessionProgram(std::shared_ptr<const formats::GraphDef> graph, const RunSpec& spec,
                               ModelState& state, lower::NodeNumbers& numbers)
    : state_(&state),
      feeds_(make_blueprint(graph, {.inputs = spec.feeds}).inputs),
      num_fetches_(spec.fetches.size()) {
  lower::Selection selection{.fetches = spec.fetches, .targets = spec.targets};
  for (TensorSpec& feed : feeds_) {
    if (std::ranges::count(selection.feeds, feed.tensor) > 0)
      fail("{} is fed twice", in_quotes(feed.name));
    selection.feeds.push_back(feed.tensor);
    feed.dtype = declared_dtype(*graph, feed);
  }
  feed_values_ = state.add_fixed_feeds(selection);
  program_ = lower::flatten_for_session(std::move(graph), selection, numbers);
  lower::require_runnable(*program_);
  state.note_uses(state_used_by(*program_));

  for (size_t i = 0; i < feeds_.size(); ++i) {
    writes_fed_variables_ =
        writes_fed_variables_ || (program_->feed_is_written[i] &&
                                  feeds_[i].dtype.value_or(DType::Resource) == DType::Resource);
  }
  const std::vector<OpNode>& nodes = program_->main.nodes;
  if (std::ranges::all_of(nodes, is_light)) {
    uses_checkpoints_ = std::ranges::any_of(nodes, uses_checkpoint);
    initialises_ = spec.fetches.empty();
  }
  runners_ = new_runners();
}

SessionProgram::Runners SessionProgram::new_runners() const {
  const auto make = [&](Runner::Mode mode) {
    DeclaredShapes declared;
    for (const TensorSpec& feed : feeds_) declared.push_back(feed.shape);
    return state_->new_runner(program_, feed_values_, std::move(declared), written_variables(),
                              mode);
  };
  return {uses_checkpoints_ || initialises_ ? make(Runner::Mode::Interpreted) : nullptr,
          make(Runner::Mode::Compiled)};
}

void SessionProgram::check(std::span<const Tensor> feeds, std::span<Tensor> fetches) const {
  require(feeds.size() == feeds_.size() && fetches.size() == num_fetches_,
          "the run has {} feeds and {} fetches, but was given {} and {}", feeds_.size(),
          num_fetches_, feeds.size(), fetches.size());
  for (size_t i = 0; i < feeds.size(); ++i) {
    const TensorSpec& spec = feeds_[i];
    if (!feeds[i].defined()) fail("the feed {} has no value", in_quotes(spec.name));
    if (spec.dtype && feeds[i].dtype() != *spec.dtype) {
      fail("the feed {} has dtype {}, but the graph takes {}", in_quotes(spec.name),
           feeds[i].dtype(), *spec.dtype);
    }
  }
}

void SessionProgram::run(std::span<const Tensor> feeds, std::span<Tensor> fetches,
                         Workers& workers) {
  if (!is_housekeeping()) {
    runners_.compiled->run(feeds, fetches, workers);
    return;
  }
  runners_.interpreted->run(feeds, fetches, workers);
  has_run_ = true;
}

}  // namespace headrace::engine
