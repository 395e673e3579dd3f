#pragma once

// The state of one stage's lowering: its scratch graph, its variables and its effects.

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "lower/stages/extract.h"
#include "lower/stages/stage.h"

namespace headrace::lower {

/// Thrown through a rule that cannot go on in this stage. It is not an error.
struct Blocked {
  /// The value that the rule asked for, or else the work that it needs done and its inputs.
  Value demanded;
  std::optional<Request> request;
  Values inputs;
};

/// Thrown out of a loop or a branch that is to be lowered afresh once these operands are known.
struct Specialise {
  Values operands;
};

struct Answer {
  Question question;
  Values values;
};
using Answers = std::vector<Answer>;

class Lowering {
 public:
  explicit Lowering(const StageContext& context) : context_(&context) {}

  const StageContext& context() const { return *context_; }
  ir::Graph& graph() { return graph_; }
  Ranges& ranges() { return ranges_; }
  /// The number that the next definition of sizes will get.
  int next_definition() const {
    return context_->symbols != nullptr ? context_->symbols->next_definition() : 0;
  }
  /// Whether a node inside a loop or a branch is being lowered.
  bool is_nested() const { return depth_ > 0; }

  /// The value of a state, which is Absent if it has none.
  Item read(State& state);
  void write(State& state, Item item);
  /// The variable that a handle points to. Throws unless it is one.
  static State& state_in(const Tensor& handle);
  /// The value of the variable for a reference, and any other item as it is.
  Item dereferenced(const Item& item);
  /// `read`, which throws if there is no value.
  Item read_initialized(State& state);

  /// A point to go back to. The graph only grows, but its effects and the writes can be dropped.
  struct Mark {
    ir::Id node;
    size_t writes;
  };
  Mark mark() const { return {graph_.size(), journal_.size()}; }
  std::vector<State*> written_since(const Mark& mark) const;
  /// The effects since `mark` that nobody has taken yet, without checks that cannot fail.
  std::vector<ir::Id> take_effects(const Mark& mark);
  void undo_writes(const Mark& mark);
  /// Drops the effects and the writes.
  void undo(const Mark& mark);

  /// Lowers a node whose inputs are in `slots`, and puts its outputs there. Only a node outside
  /// loops and branches has `answers`: those from earlier stages, to which it adds.
  void run_node(const OpNode& node, Items& slots, Answers* answers);
  /// Lowers the body of a loop or a branch in place, and gives its results.
  Items run_block(const Block& block, Items arguments);

  /// Throws Specialise if `values` depend on nothing but small integer operands of the outermost
  /// loop or branch.
  void specialise_on(const Values& values) const;

  /// The results of an equal call that finds sizes, if one has been made and is still in effect.
  std::optional<Values> earlier_call(const Routine& routine, const Values& inputs) const;
  void remember_call(Routine routine, Values inputs, Values results);

  /// The counters of the loops that are being lowered, by their parameters, as extents.
  std::unordered_map<ir::Id, Extent> counters;
  /// How often `sizes_in` has relied on one of them.
  int counter_reads = 0;
  /// As `read_as_sizes`, with the counters.
  std::optional<Extents> sizes_in(Value value);

  /// The variables that were read before any write, each with the parameter that stands for it.
  struct Original {
    State* state;
    Item item;
  };
  const std::map<int, Original>& originals() const { return originals_; }

  /// For lower/control/trips.cpp, which would otherwise step through one loop many times.
  struct Simulation {
    ir::GraphPtr graph;
    int64_t trips = -1;
    std::vector<Interval> ranges;
  };
  std::unordered_map<std::string, Simulation> simulations;

  /// For lower/control/loop.cpp: the assumptions on which a loop last settled, by its body.
  struct LoopGuess {
    /// For each tensor that it carries: the state that holds it, if any, and whether it varies.
    std::vector<std::pair<State*, bool>> varies;
    // As in TripCount.
    int64_t bound;
    bool is_exact;
    std::vector<Interval> ranges;
  };
  std::unordered_map<const Block*, LoopGuess> loop_guesses;

 private:
  void apply_rule(const OpNode& node, Items& slots, Answers* answers);

  struct SizeCall {
    ir::Id end;  ///< The size of the graph after the call.
    Routine routine;
    Values inputs;
    Values results;
  };
  void forget_calls_since(const Mark& mark);

  const StageContext* context_;
  std::vector<SizeCall> size_calls_;
  ir::Graph graph_;
  Ranges ranges_;
  std::map<int, Original> originals_;
  std::unordered_map<const State*, Item> written_;
  std::vector<std::pair<State*, std::optional<Item>>> journal_;
  std::unordered_set<ir::Id> taken_;
  std::unordered_set<ir::Id> outer_operands_;
  int depth_ = 0;
  int64_t nested_nodes_ = 0;
};

/// Whether an error may come from lowering something that would never have run.
bool may_be_deferred(const Error& error);
/// TensorFlow's reading of any tensor as a condition: a bool scalar.
Value truth_of(Value condition);

}  // namespace headrace::lower
