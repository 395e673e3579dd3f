#pragma once

// A loaded model: a blueprint, its variables and tables, and the runner of its program.

#include <map>
#include <memory>
#include <set>
#include <string>

#include "base/heap.h"
#include "engine/blueprint.h"
#include "engine/runner.h"
#include "engine/unused_state.h"

namespace headrace::engine {

/// What a blueprint is loaded with.
struct Materials {
  /// Empty for a model without a checkpoint.
  lower::TensorSource checkpoint;
  /// The folder that holds `assets`, and the only one that the graph may read.
  std::string folder;
  /// Where the links in that folder may lead: see lower::Resources.
  std::string linked_folder;
  bool follows_links = false;
  /// Kept for as long as the model, if the folder is a temporary one.
  std::shared_ptr<void> folder_owner;
  /// For a graph that the caller made: it may read and write what TensorFlow would.
  bool is_trusted = false;
  /// By placeholder.
  std::map<std::string, Variable> variables;
  /// Placeholders that stand for variables of the model's own, and the names of those.
  std::map<std::string, std::string> handles;
  /// Values that replace those of the checkpoint, by a state's role and name.
  std::map<std::pair<lower::State::Role, std::string>, Tensor> states;
  std::optional<Fallback> fallback;
  int threads = 0;
};

/// Throws if the name leads out of the folder.
std::string asset_path(const std::string& folder, const std::string& name);

class Instance {
 public:
  /// Restores the variables, runs the initialisers, and freezes what the program never writes.
  Instance(Blueprint blueprint, Materials materials);

  const Blueprint& blueprint() const { return blueprint_; }
  const std::vector<std::string>& fallback_ops() const { return fallback_ops_; }
  /// The tensors that are not inputs but are fed all the same: constants, handles, assets' paths.
  const std::map<std::string, ConstantPtr>& fixed_feeds() const { return fixed_feeds_; }
  /// The names of the variables that a call may write.
  const std::set<std::string>& written_variables() const { return written_; }
  bool has_tables() const { return resources_.has_objects(); }
  /// An asset's contents, or no value if the model has no such file.
  std::optional<std::string> asset(const std::string& name) const;
  int threads() const { return threads_; }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options);
  void reset_random();

  /// What TensorFlow would save, under its keys. State that was left out at load has no tensor.
  std::vector<formats::CheckpointItem> checkpoint();
  struct StateValue {
    const lower::State* state;
    Tensor value;
  };
  /// The states that have values, all from one moment.
  std::vector<StateValue> state_values();

 private:
  /// Adds the feeds that every program of the model has, and gives their values.
  std::vector<ConstantPtr> add_fixed_feeds(lower::Selection& selection) const;
  void run_once(lower::Selection selection, Workers& workers);
  void share_variables(const std::map<std::string, Variable>& variables);
  void find_written(const lower::Program& program, std::span<const ConstantPtr> feeds);
  void read_assets();
  bool is_old_asset_path(const Tensor& stored, const Tensor& initialised) const;
  void freeze_unwritten();

  MemoryReturner memory_returner_;  ///< Stays first, so that it is destroyed last.
  Blueprint blueprint_;
  std::shared_ptr<void> folder_owner_;
  std::optional<Fallback> fallback_;
  int threads_;
  std::map<std::string, ConstantPtr> fixed_feeds_;
  std::map<std::string, std::string> assets_;
  std::set<std::string> large_assets_;
  std::vector<std::string> fallback_ops_;
  std::set<std::string> written_;
  /// No value if the model has variables that are fed to it, whose uses the graph does not show.
  std::optional<UnusedState> unused_;
  lower::Resources resources_;
  Store store_;
  AbandonableMutex saving_;
  /// One for each of the blueprint's traces.
  std::vector<std::unique_ptr<Runner>> runners_;
};

}  // namespace headrace::engine
