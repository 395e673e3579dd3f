#include "engine/instance.h"

#include <utility>

#include "engine/inputs.h"
#include "engine/load/loaded_model.h"
#include "observe/events.h"
#include "runtime/pool.h"

namespace headrace::engine {

Instance::Instance(Blueprint blueprint, LoadedModel& model)
    : model_(&model), state_(&model.state()), blueprint_(std::move(blueprint)) {
  blueprint_.constants.clear();  // They are among the state's fixed feeds.
  std::set<std::string> fallback_ops;
  for (Blueprint& trace : traces_of(blueprint_)) {
    lower::Selection selection = selection_of(trace);
    std::vector<ConstantPtr> feeds = state_->add_fixed_feeds(selection);
    std::unique_ptr<lower::Program> program = lower::flatten(blueprint_.graph, selection);
    lower::require_runnable(*program);
    fallback_ops.insert(program->fallback_ops.begin(), program->fallback_ops.end());
    mark_required(trace, *program);
    used_.merge(state_used_by(*program));
    traces_.push_back({std::move(program), std::move(feeds)});
    find_written(traces_.back());
  }
  summarise_traces(blueprint_);
  fallback_ops_.assign(fallback_ops.begin(), fallback_ops.end());
  runners_ = new_runners();
}

void Instance::find_written(const Trace& trace) {
  const lower::Program& program = *trace.program;
  written_.insert(program.written_variables.begin(), program.written_variables.end());
  for (size_t i = 0; i < trace.feeds.size(); ++i) {
    const ConstantPtr& feed = trace.feeds[i];
    if (!program.feed_is_written[i] || !feed || feed->dtype() != DType::Resource) continue;
    const Tensor handles = feed->tensor();
    for (const ObjectPtr& object : objects_of(handles)) {
      if (const auto* state = dynamic_cast<const lower::State*>(object.get()))
        written_.insert(state->name);
    }
  }
}

Instance::Runners Instance::new_runners() const {
  Runners runners;
  runners.reserve(traces_.size());
  for (size_t t = 0; t < traces_.size(); ++t) {
    DeclaredShapes declared;
    for (const TensorSpec& input :
         (blueprint_.traces.empty() ? blueprint_ : blueprint_.traces[t]).inputs)
      declared.push_back(input.shape);
    runners.push_back(state_->new_runner(traces_[t].program, traces_[t].feeds, std::move(declared),
                                         written_, Runner::Mode::Compiled));
  }
  return runners;
}

void Instance::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                   const RunOptions& options) {
  if (outputs.size() != blueprint_.outputs.size()) {
    fail("{} has {} outputs, but there is room for {}", blueprint_.title, blueprint_.outputs.size(),
         outputs.size());
  }
  const observe::PhaseScope call(observe::Phase::Call);
  runtime::Team team(state_->threads(), &options.interrupted);
  const size_t t = blueprint_.traces.empty() ? 0 : choose_trace(blueprint_, inputs);
  const Blueprint& trace = blueprint_.traces.empty() ? blueprint_ : blueprint_.traces[t];
  const CallGate::Pass pass(state_->gate(), team);
  if (are_exact(trace, inputs)) {
    runners_[t]->run(inputs, outputs, team);
  } else {
    runners_[t]->run(conformed(trace, inputs, options.checks_shapes), outputs, team);
  }
}

void Instance::prepare(std::span<const Tensor> inputs) {
  runtime::Team team(state_->threads());
  const size_t t = blueprint_.traces.empty() ? 0 : choose_trace(blueprint_, inputs);
  const CallGate::Pass pass(state_->gate(), team);
  runners_[t]->prepare(conformed(traces_of(blueprint_)[t], inputs, true), team);
}

bool Instance::rows_are_independent(std::span<const Tensor> inputs, int64_t most_rows) {
  // Which trace of a function runs may itself depend on the number of rows.
  if (blueprint_.traces.size() > 1 || !written_.empty() ||
      !are_exact(traces_of(blueprint_)[0], inputs))
    return false;
  runtime::Team team(state_->threads());
  const CallGate::Pass pass(state_->gate(), team);
  return runners_[0]->rows_are_independent(inputs, most_rows, team);
}

}  // namespace headrace::engine
