#include "engine/load/loaded_model.h"

#include <utility>

#include "base/text.h"
#include "observe/events.h"

namespace headrace::engine {

LoadedModel::LoadedModel(const Blueprint& blueprint, const ModelSetup& setup,
                         SignatureList signatures)
    : state_(blueprint, setup), signatures_(std::move(signatures)) {}

std::shared_ptr<Instance> LoadedModel::load(Blueprint blueprint, ModelSetup setup,
                                            SignatureList signatures) {
  const std::shared_ptr<LoadedModel> model(
      new LoadedModel(blueprint, setup, std::move(signatures)));
  // The programs come first, so that a model which cannot run is refused before it is read.
  model->first_ = std::make_unique<Instance>(std::move(blueprint), *model);
  model->state_.note_uses(model->first_->used_state());
  model->state_.restore(std::move(setup));
  model->state_.freeze_all_but(model->first_->written_variables());
  return {model, model->first_.get()};
}

std::shared_ptr<Instance> LoadedModel::signature(const std::string& name) {
  const auto listed = signatures_.find(name);
  if (listed == signatures_.end()) {
    std::vector<std::string> names;
    names.reserve(signatures_.size());
    for (const auto& entry : signatures_) names.push_back(entry.first);
    fail(ErrorCode::NotFound, "the model has no signature {}{}", in_quotes(name),
         names.empty() ? ", nor any other" : "; its signatures are " + quoted_list(names));
  }
  if (Instance* prepared = find_prepared(name)) return {shared_from_this(), prepared};

  // No lock is held meanwhile, since the fallback is the caller's code. Of several threads that
  // prepare one signature at once, all take the instance of the first to finish.
  const observe::PhaseScope loading(observe::Phase::Load);
  auto instance = std::make_unique<Instance>(listed->second(), *this);
  state_.note_uses(instance->used_state());
  allow_writes_of(*instance);
  const std::lock_guard lock(mutex_);
  return {shared_from_this(), others_.try_emplace(name, std::move(instance)).first->second.get()};
}

Instance* LoadedModel::find_prepared(const std::string& name) {
  if (first_->blueprint().signature == name) return first_.get();
  const std::lock_guard lock(mutex_);
  const auto found = others_.find(name);
  return found == others_.end() ? nullptr : found->second.get();
}

// Any plan may hold a frozen variable's value, or something that was folded or packed from it. So
// when one becomes a variable again, all the plans go, at a moment when no call is using them.
void LoadedModel::allow_writes_of(const Instance& writer) {
  if (!state_.has_frozen(writer.written_variables())) return;
  if (state_.gate().has_this_thread()) {
    fail(
        ErrorCode::FailedPrecondition,
        "{} writes variables, so it cannot first be asked for from inside a call of the same model",
        writer.blueprint().title);
  }
  // These end up with the old values and plans, and free them once the gate is open again.
  std::vector<ModelState::Thaw> thaws;
  std::vector<std::pair<Instance*, Instance::Runners>> replacements;

  const CallGate::Closure no_calls(state_.gate());
  thaws = state_.prepare_thaw(writer.written_variables());
  if (thaws.empty()) return;  // Another thread was quicker.
  replacements.emplace_back(first_.get(), Instance::Runners());
  {
    const std::lock_guard lock(mutex_);
    for (const auto& entry : others_) {
      replacements.emplace_back(entry.second.get(), Instance::Runners());
    }
  }
  for (auto& [instance, runners] : replacements) runners = instance->new_runners();

  // Nothing can fail from here on.
  const ForkDelay all_or_none;
  for (ModelState::Thaw& thaw : thaws) thaw.apply();
  for (auto& [instance, runners] : replacements) instance->swap_runners(runners);
}

}  // namespace headrace::engine
