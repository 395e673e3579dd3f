#pragma once

// What a session runs for one set of feeds, fetches and targets.

#include <atomic>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "engine/state/model_state.h"
#include "headrace/session.h"
#include "lower/graph/session_flatten.h"

namespace headrace::engine {

class SessionProgram {
 public:
  /// `graph` holds all that the spec needs. Throws if headrace cannot run it.
  SessionProgram(std::shared_ptr<const formats::GraphDef> graph, const RunSpec& spec,
                 ModelState& state, lower::NodeNumbers& numbers);

  const lower::Program& program() const { return *program_; }
  /// The names of the variables that a run may write.
  const std::set<std::string>& written_variables() const { return program_->written_variables; }
  /// Whether it may also write variables whose handles are fed.
  bool writes_fed_variables() const { return writes_fed_variables_; }
  /// Whether its next run would only initialise, restore or save. That is not worth compiling.
  bool is_housekeeping() const { return uses_checkpoints_ || (initialises_ && !has_run_); }

  /// Throws unless the tensors suit the spec.
  void check(std::span<const Tensor> feeds, std::span<Tensor> fetches) const;
  /// The caller holds a pass of the state's gate.
  void run(std::span<const Tensor> feeds, std::span<Tensor> fetches, Workers& workers);

  struct Runners {
    std::unique_ptr<Runner> interpreted;
    std::unique_ptr<Runner> compiled;
  };
  /// Runners that have no plans yet.
  Runners new_runners() const;
  /// No run may be under way.
  void swap_runners(Runners& runners) noexcept { std::swap(runners_, runners); }

  /// Set once the session has frozen its variables, and has seen to it that none of those which
  /// this program writes is among them.
  std::atomic<bool> is_settled = false;

 private:
  ModelState* state_;
  std::vector<TensorSpec> feeds_;
  size_t num_fetches_;
  std::vector<ConstantPtr> feed_values_;
  std::shared_ptr<const lower::Program> program_;
  bool writes_fed_variables_ = false;
  bool uses_checkpoints_ = false;
  bool initialises_ = false;
  std::atomic<bool> has_run_ = false;
  Runners runners_;
};

}  // namespace headrace::engine
