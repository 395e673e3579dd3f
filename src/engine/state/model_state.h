#pragma once

// What the signatures of one load share: variables, tables, assets, and the compiler that keeps the
// packed and folded weights.

#include <map>
#include <memory>
#include <set>
#include <string>

#include "engine/blueprint.h"
#include "engine/call_gate.h"
#include "engine/load/unused_state.h"
#include "engine/precision_choice.h"
#include "engine/runner.h"

namespace headrace::engine {

/// Where the state of a model comes from, which files it may read, and how it is to run.
struct ModelSetup {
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
  /// What the load that a serialised model came from had left out.
  UnusedState::Causes lost_state;
  std::optional<Fallback> fallback;
  int threads = 0;
  Precision precision = Precision::Original;
  std::vector<std::string> keep = {};
};

/// Throws if the name leads out of the folder.
std::string asset_path(const std::string& folder, const std::string& name);

/// Thread-safe once `freeze_all_but` has returned.
class ModelState {
 public:
  /// Takes what holds for the whole model from the blueprint. The variables have no values yet.
  ModelState(const Blueprint& blueprint, const ModelSetup& setup);

  /// Says that calls can reach these variables and tables. Throws if one has been left out.
  void note_uses(const std::set<std::string>& used);
  /// Restores the variables, and runs the initialisers.
  void restore(ModelSetup setup);
  /// Lets the graph read and write any file from now on.
  void trust() { resources_.may_read_anywhere = true; }
  /// Turns all the other variables that have values into constants.
  void freeze_all_but(const std::set<std::string>& written);

  /// A frozen variable, and the value with which it is to be a variable again.
  struct Thaw {
    lower::State* state;
    StoredValue* stored;
    Tensor value;
    ConstantPtr former;

    void apply() noexcept;
  };
  bool has_frozen(const std::set<std::string>& variables);
  /// Changes nothing yet. The gate must be closed from now until the thaws have been applied.
  std::vector<Thaw> prepare_thaw(const std::set<std::string>& variables);
  /// Whoever runs a program or looks at a variable must hold a pass.
  CallGate& gate() { return gate_; }

  /// Adds the feeds that every program of the model has, and gives their values.
  std::vector<ConstantPtr> add_fixed_feeds(lower::Selection& selection) const;
  std::unique_ptr<Runner> new_runner(std::shared_ptr<const lower::Program> program,
                                     std::span<const ConstantPtr> feeds, DeclaredShapes declared,
                                     std::set<std::string> written, Runner::Mode mode);

  /// The tensors that are not inputs but are fed all the same: constants, handles, assets' paths.
  const std::map<std::string, ConstantPtr>& fixed_feeds() const { return fixed_feeds_; }
  std::set<std::string> variable_names() const;
  bool has_tables() const { return resources_.has_objects(); }
  /// An asset's contents, or no value if the model has no such file.
  std::optional<std::string> asset(const std::string& name) const;
  int threads() const { return threads_; }
  const PrecisionChoice& precision() const { return precision_; }
  /// The variables and tables that have been left out.
  UnusedState::Causes lost_state();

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
  void run_once(lower::Selection selection, Workers& workers);
  void share_variables(const std::map<std::string, Variable>& variables);
  void read_assets();
  bool is_old_asset_path(const Tensor& stored, const Tensor& initialised) const;

  std::shared_ptr<const formats::GraphDef> graph_;
  std::optional<formats::SaverDef> saver_;
  std::vector<std::string> initializers_;
  std::vector<formats::AssetFile> asset_files_;
  std::shared_ptr<void> folder_owner_;
  std::optional<Fallback> fallback_;
  int threads_;
  PrecisionChoice precision_;
  std::map<std::string, ConstantPtr> fixed_feeds_;
  std::map<std::string, std::string> assets_;
  std::set<std::string> large_assets_;
  /// No value if the model has variables that are fed to it, whose uses the graph does not show.
  std::optional<UnusedState> unused_;
  ForkSafe<> unused_mutex_;
  lower::Resources resources_;
  Store store_;
  Compiler compiler_;
  CallGate gate_;
  AbandonableMutex saving_;
};

}  // namespace headrace::engine
