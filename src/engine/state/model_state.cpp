#include "engine/state/model_state.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "codegen/codegen.h"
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

ModelState::ModelState(const Blueprint& blueprint, const ModelSetup& setup)
    : graph_(blueprint.graph),
      saver_(blueprint.saver),
      initializers_(blueprint.initializers),
      asset_files_(blueprint.assets),
      folder_owner_(setup.folder_owner),
      fallback_(setup.fallback),
      threads_(setup.threads),
      precision_(setup.precision, setup.keep, *graph_) {
  compiler_.follow(precision_);
  require(threads_ >= 0, "the number of threads cannot be {}", threads_);
  observe::start_verbose_log(codegen::host_isa());
  resources_.folder = setup.folder;
  resources_.linked_folder = setup.linked_folder;
  resources_.follows_links = setup.follows_links;
  resources_.may_read_anywhere = setup.is_trusted;
  for (const auto& [name, value] : blueprint.constants) {
    fixed_feeds_[full_tensor_name(name)] = make_constant(value);
  }
  for (const formats::AssetFile& asset : asset_files_) {
    fixed_feeds_[full_tensor_name(asset.tensor)] =
        make_constant(Tensor::scalar(asset_path(setup.folder, asset.filename)));
  }
  share_variables(setup.variables);
  for (const auto& [placeholder, name] : setup.handles) {
    fixed_feeds_[placeholder] = resources_.state(State::Role::Variable, name).constant;
  }
  if (!setup.is_trusted && setup.handles.empty() && setup.variables.empty())
    unused_.emplace(setup.lost_state);
}

void ModelState::note_uses(const std::set<std::string>& used) {
  const std::lock_guard lock(unused_mutex_);
  if (unused_) unused_->note_uses(used);
}

UnusedState::Causes ModelState::lost_state() {
  const std::lock_guard lock(unused_mutex_);
  return unused_ ? unused_->lost() : UnusedState::Causes();
}

void ModelState::restore(ModelSetup setup) {
  runtime::Team team(threads_);
  if (saver_ && setup.checkpoint) {
    resources_.checkpoint = std::move(setup.checkpoint);
    run_once({.targets = {saver_->restore_op}}, team);
    resources_.checkpoint = nullptr;
  }
  const auto set_states = [&] {
    for (const auto& [key, value] : setup.states) {
      StoredValue& buffer = store_.own(*resources_.state(key.first, key.second).state);
      if (!is_old_asset_path(value, buffer.tensor)) buffer = {value};
    }
  };
  set_states();
  read_assets();
  if (!initializers_.empty()) run_once({.targets = initializers_}, team);
  set_states();
}

void ModelState::share_variables(const std::map<std::string, Variable>& variables) {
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

std::vector<ConstantPtr> ModelState::add_fixed_feeds(lower::Selection& selection) const {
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

void ModelState::run_once(lower::Selection selection, Workers& workers) {
  // Restore and save ops are given their checkpoint directly, and ignore its name.
  if (saver_ && !saver_->filename_tensor.empty()) {
    selection.feeds = {full_tensor_name(saver_->filename_tensor)};
  }
  std::vector<ConstantPtr> feeds = add_fixed_feeds(selection);
  if (!feeds.empty() && !feeds[0])
    feeds[0] = make_constant(Tensor::scalar<std::string>("variables"));
  std::unique_ptr<lower::Program> program = lower::flatten(graph_, selection);
  std::optional<std::string> problem;
  if (unused_) {
    const std::lock_guard lock(unused_mutex_);
    problem = unused_->leave_out(*program);
  }
  lower::require_runnable(*program);
  if (problem) fail(ErrorCode::Unimplemented, "{}", *problem);
  new_runner(std::move(program), feeds, {}, {}, Runner::Mode::Interpreted)->run({}, {}, workers);
}

std::unique_ptr<Runner> ModelState::new_runner(std::shared_ptr<const lower::Program> program,
                                               std::span<const ConstantPtr> feeds,
                                               DeclaredShapes declared,
                                               std::set<std::string> written, Runner::Mode mode) {
  return std::make_unique<Runner>(std::move(program), feeds, std::move(declared),
                                  std::move(written), resources_, store_, compiler_, mode);
}

// All but the largest are kept for `Model::serialize`, which cannot count on the folder.
void ModelState::read_assets() {
  constexpr uintmax_t kMaxKeptBytes = 64 << 20;
  for (const formats::AssetFile& asset : asset_files_) {
    std::string path;
    try {
      path = resources_.readable_path(asset_path(resources_.folder, asset.filename));
    } catch (const Error&) {
      continue;  // The op that reads it will say why it may not, if there is one.
    }
    std::error_code error;
    const uintmax_t size = std::filesystem::file_size(path, error);
    if (error) continue;
    if (size <= kMaxKeptBytes) {
      assets_[asset.filename] = read_file(path);
    } else {
      large_assets_.insert(asset.filename);
    }
  }
}

// TensorFlow 2 keeps each asset's path in a variable, which the initialiser sets. The value that a
// serialised model has for it names the folder that the model was first loaded from.
bool ModelState::is_old_asset_path(const Tensor& stored, const Tensor& initialised) const {
  const auto is_text = [](const Tensor& tensor) {
    return tensor.defined() && tensor.dtype() == DType::String && tensor.rank() == 0;
  };
  if (!is_text(stored) || !is_text(initialised)) return false;
  return std::ranges::any_of(asset_files_, [&](const formats::AssetFile& asset) {
    return *initialised.data<std::string>() == asset_path(resources_.folder, asset.filename) &&
           stored.data<std::string>()->ends_with(asset_path("/", asset.filename));
  });
}

std::optional<std::string> ModelState::asset(const std::string& name) const {
  if (const auto kept = assets_.find(name); kept != assets_.end()) return kept->second;
  if (!large_assets_.contains(name)) return std::nullopt;
  return read_file(resources_.readable_path(asset_path(resources_.folder, name)));
}

void ModelState::freeze_all_but(const std::set<std::string>& written) {
  for (Store::Shared& variable : store_.shared) {
    variable.is_written = written.contains(variable.state->name);
  }
  std::map<std::pair<const void*, Shape>, ConstantPtr> constants;
  for (State* state : resources_.states()) {
    const Tensor& value = store_.own(*state).tensor;
    if (state->role != State::Role::Variable || !value.defined() || written.contains(state->name)) {
      continue;
    }
    ConstantPtr& constant = constants[{value.raw(), value.shape()}];
    if (!constant || constant->dtype() != value.dtype()) constant = make_constant(value);
    state->frozen = constant;
    store_.own(*state) = {};
  }
}

std::set<std::string> ModelState::variable_names() const {
  std::set<std::string> names;
  for (const State* state : resources_.states()) {
    if (state->role == State::Role::Variable) names.insert(state->name);
  }
  return names;
}

bool ModelState::has_frozen(const std::set<std::string>& variables) {
  Workers alone;
  const CallGate::Pass pass(gate_, alone);
  return std::ranges::any_of(resources_.states(), [&](const State* state) {
    return state->frozen && variables.contains(state->name);
  });
}

std::vector<ModelState::Thaw> ModelState::prepare_thaw(const std::set<std::string>& variables) {
  std::vector<Thaw> thaws;
  for (State* state : resources_.states()) {
    if (!state->frozen || !variables.contains(state->name)) continue;
    thaws.push_back({state, &store_.own(*state), state->frozen->tensor(), nullptr});
  }
  return thaws;
}

void ModelState::Thaw::apply() noexcept {
  // Equal variables share one constant, so the first write must go to a copy.
  *stored = {.tensor = std::move(value), .is_writable = false};
  former = std::exchange(state->frozen, nullptr);
}

void ModelState::reset_random() {
  const std::lock_guard lock(store_.mutex);
  const ForkDelay no_fork;
  for (State* state : resources_.states()) {
    if (state->role == State::Role::Private) store_.own(*state) = {};
  }
}

std::vector<ModelState::StateValue> ModelState::state_values() {
  Workers alone;
  const CallGate::Pass pass(gate_, alone);
  Transaction variables(store_);
  std::vector<StateValue> values;
  for (State* state : resources_.states()) {
    Tensor value = state->frozen ? state->frozen->tensor() : variables.value_of(*state);
    if (value.defined()) values.push_back({state, std::move(value)});
  }
  return values;
}

std::vector<formats::CheckpointItem> ModelState::checkpoint() {
  Workers alone;
  const CallGate::Pass pass(gate_, alone);
  const std::lock_guard lock(saving_);
  if (saving_.was_abandoned()) std::construct_at(&resources_.saved);  // It may be half written.
  if (saver_) {
    runtime::Team team(threads_);
    resources_.saved.clear();
    run_once({.targets = {saver_->save_tensor}, .saves_only = true}, team);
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
