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
  resources_.linked_folder = materials.linked_folder;
  resources_.follows_links = materials.follows_links;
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

  // The programs come first, so that a model which cannot run is refused before it is read.
  if (!materials.is_trusted && materials.handles.empty() && materials.variables.empty())
    unused_.emplace();
  std::vector<std::pair<std::unique_ptr<lower::Program>, std::vector<ConstantPtr>>> programs;
  std::set<std::string> fallback_ops;
  for (Blueprint& trace : traces_of(blueprint_)) {
    lower::Selection selection = selection_of(trace);
    std::vector<ConstantPtr> feeds = add_fixed_feeds(selection);
    std::unique_ptr<lower::Program> program = lower::flatten(blueprint_.graph, selection);
    lower::require_runnable(*program);
    fallback_ops.insert(program->fallback_ops.begin(), program->fallback_ops.end());
    mark_required(trace, *program);
    if (unused_) unused_->note_uses(*program);
    programs.emplace_back(std::move(program), std::move(feeds));
  }
  summarise_traces(blueprint_);
  fallback_ops_.assign(fallback_ops.begin(), fallback_ops.end());

  runtime::Team team(threads_);
  if (blueprint_.saver && materials.checkpoint) {
    resources_.checkpoint = std::move(materials.checkpoint);
    run_once({.targets = {blueprint_.saver->restore_op}}, team);
    resources_.checkpoint = nullptr;
  }
  const auto set_states = [&] {
    for (const auto& [key, value] : materials.states) {
      lower::Buffer& buffer = resources_.state(key.first, key.second).state->buffer;
      if (!is_old_asset_path(value, buffer.tensor)) buffer = {value};
    }
  };
  set_states();
  read_assets();
  if (!blueprint_.initializers.empty()) run_once({.targets = blueprint_.initializers}, team);
  set_states();

  for (auto& [program, feeds] : programs) {
    find_written(*program, feeds);
    runners_.push_back(std::make_unique<Runner>(std::move(program), feeds, resources_, store_,
                                                Runner::Mode::Compiled));
  }
  freeze_unwritten();
}

void Instance::find_written(const lower::Program& program, std::span<const ConstantPtr> feeds) {
  written_.insert(program.written_variables.begin(), program.written_variables.end());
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
  const std::optional<std::string> problem = unused_ ? unused_->leave_out(*program) : std::nullopt;
  lower::require_runnable(*program);
  if (problem) fail(ErrorCode::Unimplemented, "{}", *problem);
  Runner(std::move(program), feeds, resources_, store_, Runner::Mode::Interpreted)
      .run({}, {}, workers);
}

// All but the largest are kept for `Model::serialize`, which cannot count on the folder.
void Instance::read_assets() {
  constexpr uintmax_t kMaxKeptBytes = 64 << 20;
  for (const formats::AssetFile& asset : blueprint_.assets) {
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
bool Instance::is_old_asset_path(const Tensor& stored, const Tensor& initialised) const {
  const auto is_text = [](const Tensor& tensor) {
    return tensor.defined() && tensor.dtype() == DType::String && tensor.rank() == 0;
  };
  if (!is_text(stored) || !is_text(initialised)) return false;
  return std::ranges::any_of(blueprint_.assets, [&](const formats::AssetFile& asset) {
    return *initialised.data<std::string>() == asset_path(resources_.folder, asset.filename) &&
           stored.data<std::string>()->ends_with(asset_path("/", asset.filename));
  });
}

std::optional<std::string> Instance::asset(const std::string& name) const {
  if (const auto kept = assets_.find(name); kept != assets_.end()) return kept->second;
  if (!large_assets_.contains(name)) return std::nullopt;
  return read_file(resources_.readable_path(asset_path(resources_.folder, name)));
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
  const size_t t = blueprint_.traces.empty() ? 0 : choose_trace(blueprint_, inputs);
  const Blueprint& trace = blueprint_.traces.empty() ? blueprint_ : blueprint_.traces[t];
  if (are_exact(trace, inputs)) {
    runners_[t]->run(inputs, outputs, team);
  } else {
    runners_[t]->run(conformed(trace, inputs), outputs, team);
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
