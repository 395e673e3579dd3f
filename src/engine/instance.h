#pragma once

// One signature of a loaded model, ready to be called. It is what a `Model` points to.

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "engine/runner.h"
#include "engine/state/model_state.h"

namespace headrace::engine {

class LoadedModel;

class Instance {
 public:
  /// One for each of the blueprint's traces.
  using Runners = std::vector<std::unique_ptr<Runner>>;

  /// Throws if headrace cannot run the blueprint. It neither reads nor changes a variable.
  Instance(Blueprint blueprint, LoadedModel& model);

  LoadedModel& model() const { return *model_; }
  ModelState& state() const { return *state_; }
  const Blueprint& blueprint() const { return blueprint_; }
  const std::vector<std::string>& fallback_ops() const { return fallback_ops_; }
  /// The names of the variables that a call may write.
  const std::set<std::string>& written_variables() const { return written_; }
  /// The names of the variables and tables that a call can reach.
  const std::set<std::string>& used_state() const { return used_; }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options);
  /// As Model's functions of these names.
  void prepare(std::span<const Tensor> inputs);
  bool rows_are_independent(std::span<const Tensor> inputs, int64_t most_rows);

  /// Runners that have no plans yet.
  Runners new_runners() const;
  /// No call may be running.
  void swap_runners(Runners& runners) noexcept { runners_.swap(runners); }

 private:
  struct Trace {
    std::shared_ptr<const lower::Program> program;
    std::vector<ConstantPtr> feeds;
  };

  void find_written(const Trace& trace);

  LoadedModel* model_;
  ModelState* state_;
  Blueprint blueprint_;
  std::vector<std::string> fallback_ops_;
  std::set<std::string> written_;
  std::set<std::string> used_;
  std::vector<Trace> traces_;
  Runners runners_;
};

}  // namespace headrace::engine
