#pragma once

// One node while its rule runs. Most rules need only lower/op.h; those for lists, references and
// control flow deal in items, which they reach through this.

#include "lower/lowering.h"

namespace headrace::lower {

class Site {
 public:
  Site(Lowering& lowering, const OpNode& node, const Items& slots, Answers* answers)
      : lowering_(&lowering), node_(&node), slots_(&slots), answers_(answers) {}

  Lowering& lowering() const { return *lowering_; }
  const OpNode& node() const { return *node_; }
  Resources& resources() const { return *lowering_->context().resources; }

  /// An input as it is, which may be a reference. Absent if it was pruned.
  Item raw_input(int i) const;
  /// An input, or the value of the variable that it refers to.
  Item input(int i) const { return lowering_->dereferenced(raw_input(i)); }
  /// The state that an input names, by a handle or a reference.
  State& state_at(int i);
  /// A state that belongs to this node alone.
  Resources::Handle own_state(State::Role role) const;
  void write_variable(int input, Value value);

  /// Sets the outputs, for a rule that returns nothing.
  void give(Items outputs) { outputs_ = std::move(outputs); }
  /// The outputs, given what the rule returned.
  Items take_outputs(const Values& values);

  Tensor constant(Value value);
  Extents extents(Value value);
  std::optional<Tensor> if_known(Value value);
  Extents counts(Value value, std::string_view what);
  Values dynamic(const Values& inputs, const std::vector<FoundType>& results, Routine routine,
                 bool effect);
  Values between_stages(const Values& inputs, HostFn fn, bool effect);
  /// The results of the request that this node made in the last stage, if it is time for them.
  std::optional<Values> replay(Question question);
  /// Ends the stage. When the rule runs again, `replay(Question::Dynamic)` has the results.
  [[noreturn]] void await(Request request, Values inputs) const;

 private:
  /// The value in a form that follows from sizes alone. Ends the stage if it has none yet.
  Value demand(Value value);
  Tensor elements_of(Value demanded);
  /// Whether `counts` should find the value's elements while the plan runs.
  bool is_found_at_run_time(Value value) const;
  /// The size that an integer scalar holds.
  Extent found_count(Value scalar, std::string_view what);
  /// Runs code at once, if its inputs are known.
  std::optional<Values> run_now(const Values& inputs, const HostFn& fn);
  void record(Question question, Values values);

  Lowering* lowering_;
  const OpNode* node_;
  const Items* slots_;
  Answers* answers_;
  size_t next_answer_ = 0;
  Items outputs_;
  /// What was written through a reference at input 0.
  Value assigned_;
};

}  // namespace headrace::lower
