#pragma once

// A loaded model: a blueprint, its variables and tables, and the runner of its program.

#include <map>
#include <memory>
#include <string>

#include "engine/blueprint.h"
#include "engine/runner.h"

namespace headrace::engine {

/// What a blueprint is loaded with.
struct Materials {
  /// Empty for a model without a checkpoint.
  lower::TensorSource checkpoint;
  /// The folder that holds `assets`, and the only one that the graph may read.
  std::string folder;
  /// For a graph that the caller made: it may read and write what TensorFlow would.
  bool is_trusted = false;
  /// By placeholder.
  std::map<std::string, Variable> variables;
  /// Values that replace those of the checkpoint, by a state's role and name.
  std::map<std::pair<lower::State::Role, std::string>, Tensor> states;
  std::optional<Fallback> fallback;
  int threads = 0;
};

class Instance {
 public:
  /// Restores the variables, runs the initialisers, and freezes what the program never writes.
  Instance(Blueprint blueprint, Materials materials);

  const Blueprint& blueprint() const { return blueprint_; }
  const lower::Program& program() const { return runner_->program(); }
  const std::vector<std::string>& fallback_ops() const { return fallback_ops_; }
  const std::map<std::string, Variable>& bound_variables() const { return variables_; }
  /// The contents of the assets, by file name.
  const std::map<std::string, std::string>& assets() const { return assets_; }
  int threads() const { return threads_; }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options);
  void reset_random();

  /// What TensorFlow would save, under its keys.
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
  void share_variables();
  void read_assets();
  void freeze_unwritten();

  Blueprint blueprint_;
  std::map<std::string, Variable> variables_;
  std::optional<Fallback> fallback_;
  int threads_;
  std::map<std::string, ConstantPtr> fixed_feeds_;
  std::map<std::string, std::string> assets_;
  std::vector<std::string> fallback_ops_;
  lower::Resources resources_;
  Store store_;
  std::mutex saving_;
  std::unique_ptr<Runner> runner_;
};

}  // namespace headrace::engine
