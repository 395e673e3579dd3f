#include "engine/instance.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "codegen/codegen.h"
#include "engine/inputs.h"
#include "observe/events.h"
#include "observe/verbose.h"
#include "runtime/pool.h"

namespace headrace::engine {

using lower::State;

std::string asset_path(const std::string& folder, const std::string& name) {
  const std::filesystem::path relative = std::filesystem::path(name).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") {
    fail(ErrorCode::PermissionDenied, "the asset {} lies outside the model's folder",
         in_quotes(name));
  }
  return (std::filesystem::path(folder) / "assets" / relative).string();
}

Instance::Instance(Blueprint blueprint, Materials materials)
    : blueprint_(std::move(blueprint)),
      folder_owner_(std::move(materials.folder_owner)),
      fallback_(std::move(materials.fallback)),
      threads_(materials.threads) {
  require(threads_ >= 0, "the number of threads cannot be {}", threads_);
  observe::start_verbose_log(codegen::host_isa());
  resources_.folder = materials.folder;
  resources_.may_read_anywhere = materials.is_trusted;
  for (const auto& [name, value] : std::exchange(blueprint_.constants, {})) {
    fixed_feeds_[full_tensor_name(name)] = make_constant(value);
  }
  for (const formats::AssetFile& asset : blueprint_.assets) {
    fixed_feeds_[full_tensor_name(asset.tensor)] =
        make_constant(Tensor::scalar(asset_path(materials.folder, asset.filename)));
  }
  share_variables(materials.variables);
  for (const auto& [placeholder, name] : materials.handles) {
    fixed_feeds_[placeholder] = resources_.state(State::Role::Variable, name).constant;
  }

  // The program comes first, so that a model which cannot run is refused before it is read.
  lower::Selection selection = selection_of(blueprint_);
  const std::vector<ConstantPtr> feeds = add_fixed_feeds(selection);
  std::unique_ptr<lower::Program> program = lower::flatten(blueprint_.graph, selection);
  lower::require_runnable(*program);
  fallback_ops_.assign(program->fallback_ops.begin(), program->fallback_ops.end());
  for (size_t i = 0; i < blueprint_.inputs.size(); ++i) {
    TensorSpec& input = blueprint_.inputs[i];
    input.required = program->feed_is_used[i] && !blueprint_.defaults.contains(input.name);
  }

  runtime::Team team(threads_);
  if (blueprint_.saver && materials.checkpoint) {
    resources_.checkpoint = std::move(materials.checkpoint);
    run_once({.targets = {blueprint_.saver->restore_op}}, team);
    resources_.checkpoint = nullptr;
  }
  const auto set_states = [&] {
    for (const auto& [key, value] : materials.states) {
      resources_.state(key.first, key.second).state->buffer = {value};
    }
  };
  set_states();
  read_assets();
  if (!blueprint_.initializers.empty()) run_once({.targets = blueprint_.initializers}, team);
  set_states();

  find_written(*program, feeds);
  runner_ = std::make_unique<Runner>(std::move(program), feeds, resources_, store_,
                                     Runner::Mode::Compiled);
  freeze_unwritten();
}

void Instance::find_written(const lower::Program& program, std::span<const ConstantPtr> feeds) {
  written_ = program.written_variables;
  for (size_t i = 0; i < feeds.size(); ++i) {
    if (!program.feed_is_written[i] || !feeds[i] || feeds[i]->dtype() != DType::Resource) continue;
    const Tensor handles = feeds[i]->tensor();
    for (const ObjectPtr& object : objects_of(handles)) {
      if (const auto* state = dynamic_cast<const State*>(object.get()))
        written_.insert(state->name);
    }
  }
  for (Store::Shared& variable : store_.shared) {
    variable.is_written = written_.contains(variable.state->name);
  }
}

void Instance::share_variables(const std::map<std::string, Variable>& variables) {
  std::map<std::shared_ptr<Cell>, std::vector<std::string>> placeholders;
  for (const auto& [name, variable] : variables) placeholders[Cell::of(variable)].push_back(name);
  for (const auto& [cell, names] : placeholders) {
    const lower::Resources::Handle handle = resources_.state(State::Role::Variable, names[0]);
    handle.state->shared = static_cast<int>(store_.shared.size());
    // An initialiser may write any of them.
    store_.shared.push_back({cell, handle.state, /*is_written=*/true});
    for (const std::string& name : names) fixed_feeds_[full_tensor_name(name)] = handle.constant;
  }
}

std::vector<ConstantPtr> Instance::add_fixed_feeds(lower::Selection& selection) const {
  selection.fallback = fallback_;
  selection.may_write_files = resources_.may_read_anywhere;
  const std::vector<std::string> own = selection.feeds;
  std::vector<ConstantPtr> feeds(own.size());
  for (const auto& [name, value] : fixed_feeds_) {
    if (std::ranges::count(own, name) > 0) continue;
    selection.feeds.push_back(name);
    feeds.push_back(value);
  }
  return feeds;
}

void Instance::run_once(lower::Selection selection, Workers& workers) {
  // Restore and save ops are given their checkpoint directly, and ignore its name.
  if (blueprint_.saver && !blueprint_.saver->filename_tensor.empty()) {
    selection.feeds = {full_tensor_name(blueprint_.saver->filename_tensor)};
  }
  std::vector<ConstantPtr> feeds = add_fixed_feeds(selection);
  if (!feeds.empty() && !feeds[0])
    feeds[0] = make_constant(Tensor::scalar<std::string>("variables"));
  std::unique_ptr<lower::Program> program = lower::flatten(blueprint_.graph, selection);
  lower::require_runnable(*program);
  Runner(std::move(program), feeds, resources_, store_, Runner::Mode::Interpreted)
      .run({}, {}, workers);
}

// All but the largest are kept for `Model::serialize`, which cannot count on the folder.
void Instance::read_assets() {
  constexpr uintmax_t kMaxKeptBytes = 64 << 20;
  for (const formats::AssetFile& asset : blueprint_.assets) {
    const std::string path = asset_path(resources_.folder, asset.filename);
    std::error_code error;
    const std::string root = std::filesystem::weakly_canonical(resources_.folder, error).string();
    if (!std::filesystem::weakly_canonical(path, error).string().starts_with(root + "/")) continue;
    const uintmax_t size = std::filesystem::file_size(path, error);
    if (error) continue;
    if (size <= kMaxKeptBytes) {
      assets_[asset.filename] = read_file(path);
    } else {
      large_assets_.insert(asset.filename);
    }
  }
}

std::optional<std::string> Instance::asset(const std::string& name) const {
  if (const auto kept = assets_.find(name); kept != assets_.end()) return kept->second;
  if (!large_assets_.contains(name)) return std::nullopt;
  return read_file(asset_path(resources_.folder, name));
}

void Instance::freeze_unwritten() {
  std::map<std::pair<const void*, Shape>, ConstantPtr> constants;
  for (State* state : resources_.states()) {
    const Tensor& value = state->buffer.tensor;
    if (state->role != State::Role::Variable || !value.defined() ||
        written_.contains(state->name)) {
      continue;
    }
    ConstantPtr& constant = constants[{value.raw(), value.shape()}];
    if (!constant || constant->dtype() != value.dtype()) constant = make_constant(value);
    state->frozen = constant;
    state->buffer = {};
  }
}

void Instance::run(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                   const RunOptions& options) {
  if (outputs.size() != blueprint_.outputs.size()) {
    fail("{} has {} outputs, but there is room for {}", blueprint_.title, blueprint_.outputs.size(),
         outputs.size());
  }
  const observe::PhaseScope call(observe::Phase::Call);
  runtime::Team team(threads_, &options.interrupted);
  if (are_exact(blueprint_, inputs)) {
    runner_->run(inputs, outputs, team);
  } else {
    runner_->run(conformed(blueprint_, inputs), outputs, team);
  }
}

void Instance::reset_random() {
  const std::lock_guard lock(store_.mutex);
  const ForkDelay no_fork;
  for (State* state : resources_.states()) {
    if (state->role == State::Role::Private) state->buffer = {};
  }
}

std::vector<Instance::StateValue> Instance::state_values() {
  Transaction variables(store_);
  std::vector<StateValue> values;
  for (State* state : resources_.states()) {
    Tensor value = state->frozen ? state->frozen->tensor() : variables.value_of(*state);
    if (value.defined()) values.push_back({state, std::move(value)});
  }
  return values;
}

std::vector<formats::CheckpointItem> Instance::checkpoint() {
  const std::lock_guard lock(saving_);
  if (saving_.was_abandoned()) std::construct_at(&resources_.saved);  // It may be half written.
  if (blueprint_.saver) {
    runtime::Team team(threads_);
    resources_.saved.clear();
    run_once({.targets = {blueprint_.saver->save_tensor}, .saves_only = true}, team);
    return std::exchange(resources_.saved, {});
  }
  std::vector<formats::CheckpointItem> items;
  for (StateValue& variable : state_values()) {
    if (variable.state->role != State::Role::Variable) continue;
    items.push_back({variable.state->name, std::move(variable.value)});
  }
  return items;
}

}  // namespace headrace::engine
