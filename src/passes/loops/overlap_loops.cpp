// A loop too small to share out leaves threads idle. Where it records a row at each trip and a
// later loop reads a row at each trip, the second need only stay a few trips behind the first. The
// loops of such a chain move into an outer loop, which gives each a run of trips at a time. They
// are independent there, so the planner runs them side by side.
//
//   before:  for t < 100: a[t] = f(x[t]);   for t < 100: b[t] = g(a[t])
//   after:   for each round r: side by side { f on the trips of run r;  g on those of run r - 1 }
//
// Precondition: the loops have equal, known trips and no effects. Each writes only the row of its
// own trip, and all that a later loop needs of an earlier one is that row, through nodes whose sums
// do not depend on the number of rows. So no bit of the result changes. An open batch stays open,
// under a guard that it is small enough for the overlap to pay.

#include <algorithm>
#include <map>

#include "passes/loops/nest.h"
#include "passes/parts.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

constexpr int64_t kFewestTrips = 16;
// No open batch above this is considered.
constexpr int64_t kLargestBatch = 64;

// The order of any other sum could depend on the number of rows.
bool is_projection(const ir::Graph& graph, const Node& node) {
  return node.prim == Prim::Dot && graph[node.inputs[1]].known && node.type.shape[2].typical() > 1;
}

/// A While as `count_loops` leaves it, whose first state counts the trips from zero.
class Counted {
 public:
  Counted(const ir::Graph& graph, Id loop) : id(loop), node(graph[loop]), body(*node.bodies()[0]) {}

  static bool suits(const ir::Graph& graph, Id id, const CostModel& costs) {
    const Node& node = graph[id];
    if (node.prim != Prim::While || node.effect || node.trips() < kFewestTrips ||
        node.states() == 0 || !is_settled(graph, node))
      return false;
    const Counted loop(graph, id);
    const Node& next = loop.body[loop.next(0)];
    const auto is_number = [](const Node& x, double number) {
      ir::Graph scratch;
      return x.prim == Prim::Constant && x.type.shape.empty() &&
             ir::splat_of(ir::constant(scratch, x.constant())) == number;
    };
    return next.type == ir::Type{DType::I32, {}} && next.prim == Prim::Map && next.fn == Fn::Add &&
           next.inputs[0] == loop.param(0) && is_number(loop.body[next.inputs[1]], 1) &&
           is_number(graph[loop.argument(0)], 0) && is_number(graph[node.inputs[0]], 1) &&
           loop.has_only_plain_work() && costs.is_worth_a_thread(loop.trip(2));
  }

  size_t states() const { return node.states(); }
  size_t arguments() const { return node.inputs.size() - 1; }
  int64_t trips() const { return node.trips(); }
  Id argument(size_t position) const { return node.inputs[position + 1]; }
  Id param(size_t position) const { return body.params()[position]; }
  Id next(size_t state) const { return body.results()[state + 1]; }

  /// Whether each trip writes its own row of a state, and no other.
  bool records(size_t state) const {
    const Node& update = body[next(state)];
    return update.prim == Prim::DynamicUpdate && update.inputs[0] == param(state) &&
           is_own_row(update, body[update.inputs[1]]);
  }

  /// Whether each trip reads its own row of an invariant, and no other.
  bool reads_by_row(size_t position) const {
    if (position < states() || std::ranges::count(body.results(), param(position)) > 0)
      return false;
    for (Id user = 0; user < body.size(); ++user) {
      const Node& slice = body[user];
      if (std::ranges::count(slice.inputs, param(position)) > 0 &&
          (slice.prim != Prim::DynamicSlice || !is_own_row(slice, slice)))
        return false;
    }
    const Extents& shape = body[param(position)].type.shape;
    return !shape.empty() && shape[0].is(trips());
  }

  /// The products of a trip, if those with open rows have `batch` of them.
  Trip trip(int64_t batch) const {
    Trip products;
    for (const Node* dot : dots()) {
      const Extent& rows = dot->type.shape[1];
      products.push_back({body[dot->inputs[1]].size(),
                          static_cast<int64_t>(size_of(body[dot->inputs[1]].type.dtype)),
                          rows.is_fixed() ? rows.fixed() : batch});
    }
    return products;
  }

  /// Whether no product has more open rows than this, which may record a guard.
  bool has_batch_within(int64_t batch) const {
    return std::ranges::all_of(dots(), [&](const Node* dot) {
      return dot->type.shape[1].is_fixed() || dot->type.shape[1] <= batch;
    });
  }

  Id id;
  const Node& node;
  const ir::Graph& body;

 private:
  bool is_own_row(const Node& access, const Node& row) const {
    const Node& start = body[access.inputs.back()];
    return access.axis() == 0 && row.type.shape[0].is(1) &&
           body[access.inputs[0]].type.shape[0].is(trips()) && start.prim == Prim::Map &&
           start.fn == Fn::Cast && start.inputs[0] == param(0);
  }

  std::vector<const Node*> dots() const {
    std::vector<const Node*> found;
    for (Id inner = 0; inner < body.size(); ++inner) {
      if (body[inner].prim == Prim::Dot) found.push_back(&body[inner]);
    }
    return found;
  }

  /// Whether `trip` describes all the work that matters.
  bool has_only_plain_work() const {
    for (Id inner = 0; inner < body.size(); ++inner) {
      const Node& step = body[inner];
      if (!ir::is_tensor_op(step.prim) || step.prim == Prim::Conv ||
          (step.prim == Prim::Dot && !body[step.inputs[1]].count.is_fixed()))
        return false;
    }
    return true;
  }
};

/// Loops of which each needs the earlier ones only row by row.
class Chain {
 public:
  Chain(const ir::Graph& graph, const std::vector<bool>& live, Id first, const CostModel& costs)
      : graph_(graph),
        costs_(costs),
        live_(live),
        uses_(count_uses(graph, live)),
        waits_(graph.size()) {
    loops_.emplace_back(graph, first);
    waits_[first] = true;
    bool is_open = true;
    for (Id id = first + 1; id < graph.size(); ++id) {
      if (!live[id]) continue;
      waits_[id] = std::ranges::any_of(graph[id].inputs, [&](Id input) { return waits_[input]; });
      // What waits for the chain moves behind its last loop, and effects keep their order.
      is_open = is_open && !(waits_[id] && graph[id].effect);
      if (is_open && waits_[id] && can_follow(id)) loops_.emplace_back(graph, id);
    }
    while (loops_.size() > 1 && !pays()) loops_.pop_back();
  }

  size_t length() const { return loops_.size(); }

  ir::GraphPtr overlapped() {
    const auto out = std::make_shared<ir::Graph>();
    outside_.resize(graph_.size());
    for (Id id : graph_.params()) outside_[id] = out->add_param(graph_[id].type);
    const auto is_early = [&](Id id) { return id < loops_.back().id && !waits_[id]; };
    for (Id id = 0; id < graph_.size(); ++id) {
      if (live_[id] && is_early(id) && graph_[id].prim != Prim::Param)
        outside_[id] = copy_node(*out, graph_[id], outside_);
    }
    const Values last = outer_loop(*out);
    for (Id id = 0; id < graph_.size(); ++id) {
      if (!live_[id] || is_early(id) || graph_[id].prim == Prim::Param || first_state_.contains(id))
        continue;
      const std::optional<size_t> state = state_of(id);
      outside_[id] = state ? last[*state] : copy_node(*out, graph_[id], outside_);
    }
    for (Id id : graph_.results()) out->add_result(outside_[id]);
    for (const ir::Alias& alias : graph_.aliases()) out->add_alias(alias);
    return out;
  }

 private:
  bool pays() const {
    const auto pays_at = [&](int64_t batch) {
      std::vector<Trip> trips;
      trips.reserve(loops_.size());
      for (const Counted& loop : loops_) trips.push_back(loop.trip(batch));
      return costs_.favours_overlap(trips, loops_[0].trips());
    };
    int64_t largest = 0;
    while (largest < kLargestBatch && pays_at(largest + 1)) ++largest;
    return largest > 0 && std::ranges::all_of(loops_, [&](const Counted& loop) {
             return loop.has_batch_within(largest);
           });
  }

  bool can_follow(Id id) {
    if (!Counted::suits(graph_, id, costs_)) return false;
    const Counted loop(graph_, id);
    for (size_t p = 0; p < loop.arguments(); ++p) {
      const Id argument = loop.argument(p);
      if (waits_[argument] &&
          (!loop.reads_by_row(p) || !streams(argument, axis_of(graph_[argument].type.shape, 0))))
        return false;
    }
    return loop.trips() == loops_[0].trips();
  }

  /// Whether a position of the node's axis needs only that trip of the chain's loops.
  bool streams(Id id, const Axis& axis) {
    if (!waits_[id]) return true;
    if (const auto known = streams_.find({id, axis}); known != streams_.end()) return known->second;
    const Node& node = graph_[id];
    if (node.prim == Prim::Result) {
      const auto loop = std::ranges::find(loops_, node.inputs[0], &Counted::id);
      return loop != loops_.end() && loop->records(node.position()) &&
             axis == axis_of(node.type.shape, 0);
    }
    const std::optional<Reaches> reaches =
        ir::is_pointwise(node.prim) || node.prim == Prim::Concat || is_projection(graph_, node)
            ? aligned_reaches_of(graph_, node, axis)
            : std::nullopt;
    if (!reaches) return false;
    bool all = true;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::optional<Reach>& inner = (*reaches)[i];
      all = all && (inner ? streams(node.inputs[i], inner->axis) : !waits_[node.inputs[i]]);
    }
    return streams_[{id, axis}] = all;
  }

  /// Which of the outer loop's states a Result is, if it is one of the chain's.
  std::optional<size_t> state_of(Id id) const {
    const Node& node = graph_[id];
    if (node.prim != Prim::Result || !first_state_.contains(node.inputs[0])) return std::nullopt;
    return first_state_.at(node.inputs[0]) + node.position();
  }

  /// Whether a node is the projection of a loop's inputs, which that loop's thread does best
  /// itself.
  bool is_own_projection(Id id, const Axis& axis) const {
    const Node& node = graph_[id];
    const std::optional<Reaches> reaches = aligned_reaches_of(graph_, node, axis);
    if (!reaches || uses_[id] > 1) return false;
    return node.prim == Prim::Reshape ? is_own_projection(node.inputs[0], axis)
                                      : is_projection(graph_, node);
  }

  /// What one loop does in a round.
  struct Turn {
    Value first;  ///< In the round's graph, the trip of the first row that it is given.
    Nest nest;
    std::map<std::pair<Id, Axis>, Value> parts;
  };

  Value whole(Id id, Turn& turn) { return turn.nest.imported(round_.imported(outside_[id])); }

  /// `run_` positions of a node's axis, as they stand at the start of a round.
  Value part(Id id, const Axis& axis, Turn& turn) {
    if (const auto known = turn.parts.find({id, axis}); known != turn.parts.end())
      return known->second;
    const std::optional<size_t> state = state_of(id);
    if (state || (!waits_[id] && !is_own_projection(id, axis))) {
      const Value source = state ? state_[*state] : round_.imported(outside_[id]);
      return turn.nest.imported(take(source, {axis, turn.first, run_}));
    }
    const Node& node = graph_[id];
    const auto operand = [&](size_t i, const std::optional<Range>& inner) {
      return inner ? part(node.inputs[i], inner->axis, turn) : whole(node.inputs[i], turn);
    };
    // Aligned reaches only hand the first position on, so it may belong to the round's graph.
    return turn.parts[{id, axis}] =
               part_of_node(turn.nest.graph(), graph_, node, {axis, turn.first, run_}, operand);
  }

  /// The loop's body with two more parameters: the trip of the first row that it is given, and the
  /// trip at which to stop.
  static ir::GraphPtr resumable(const Counted& loop, const Values& arguments) {
    const auto body = std::make_shared<ir::Graph>();
    Values params;
    for (Value x : arguments) params.push_back(body->add_param(x.type()));
    const Value first = params[loop.arguments()];
    Values copies(loop.body.size());
    for (Id id = 0; id < loop.body.size(); ++id) {
      const Node& node = loop.body[id];
      const Node* source = node.inputs.empty() ? nullptr : &loop.body[node.inputs[0]];
      if (node.prim == Prim::Param) {
        copies[id] = params[node.position()];
      } else if (source != nullptr && source->prim == Prim::Param &&
                 params[source->position()].type() != source->type) {
        copies[id] = ir::dynamic_slice(copies[node.inputs[0]], 0, params[0] - first, 1);
      } else {
        copies[id] = copy_node(*body, node, copies);
      }
    }
    body->add_result(copies[loop.next(0)] < params.back());
    for (size_t s = 0; s < loop.states(); ++s) body->add_result(copies[loop.next(s)]);
    return body;
  }

  // A loop of one trip holds the turn together, so that one thread runs all of it. Gives its body.
  Turn turn_of(const Counted& loop, Value begin) {
    Turn turn{.first = ir::clamp(begin, 0, loop.trips() - run_)};
    ir::Graph& graph = turn.nest.graph();
    Values state;
    for (size_t s = 0; s < loop.states(); ++s)
      state.push_back(graph.add_param(loop.body[loop.param(s)].type));
    Values invariants;
    for (size_t p = loop.states(); p < loop.arguments(); ++p) {
      const Id id = loop.argument(p);
      invariants.push_back(loop.reads_by_row(p) ? part(id, axis_of(graph_[id].type.shape, 0), turn)
                                                : whole(id, turn));
    }
    invariants.push_back(turn.nest.imported(turn.first));
    invariants.push_back(turn.nest.imported(ir::minimum(begin + run_, loop.trips())));
    Values arguments = state;
    arguments.insert(arguments.end(), invariants.begin(), invariants.end());
    graph.set_origin(loop.node.origin);
    graph.add_result(ir::scalar(graph, DType::Bool, 0));
    for (Value next : ir::while_loop(state[0] < invariants.back(), state, invariants,
                                     resumable(loop, arguments)))
      graph.add_result(next);
    return turn;
  }

  Values outer_loop(ir::Graph& out) {
    run_ = CostModel::trips_in_round(loops_[0].trips());
    const int64_t rounds = ceil_div(loops_[0].trips(), run_) + std::ssize(loops_) - 1;
    Values initial = {ir::integer(out, DType::I32, 0)};
    for (const Counted& loop : loops_) {
      first_state_[loop.id] = initial.size();
      for (size_t s = 0; s < loop.states(); ++s) initial.push_back(outside_[loop.argument(s)]);
    }
    ir::Graph& round = round_.graph();
    for (Value x : initial) state_.push_back(round.add_param(x.type()));
    // All that the turns read is copied out before any of them starts.
    std::vector<Turn> turns;
    turns.reserve(loops_.size());
    for (const Counted& loop : loops_)
      turns.push_back(turn_of(loop, (state_[0] - std::ssize(turns)) * run_));
    round.add_result(state_[0] + 1 < rounds);
    round.add_result(state_[0] + 1);
    for (size_t i = 0; i < loops_.size(); ++i) {
      const auto first = state_.begin() + static_cast<ptrdiff_t>(first_state_[loops_[i].id]);
      round.set_origin(loops_[i].node.origin);
      for (Value next : ir::while_loop(ir::scalar(round, DType::Bool, 1),
                                       {first, first + loops_[i].node.states()},
                                       turns[i].nest.imports(), turns[i].nest.finished(), 1))
        round.add_result(next);
    }
    out.set_origin(loops_[0].node.origin);
    return ir::while_loop(ir::scalar(out, DType::Bool, 1), initial, round_.imports(),
                          round_.finished(), rounds);
  }

  const ir::Graph& graph_;
  const CostModel& costs_;
  const std::vector<bool>& live_;
  std::vector<int> uses_;
  std::vector<Counted> loops_;
  std::vector<bool> waits_;  ///< Whether a node depends on the first loop.
  std::map<std::pair<Id, Axis>, bool> streams_;

  int64_t run_ = 0;  ///< The trips in a round.
  Nest round_;
  std::map<Id, size_t> first_state_;
  Values outside_;
  Values state_;
};

}  // namespace

ir::GraphPtr overlap_loops(const ir::GraphPtr& graph, const CostModel& costs) {
  std::vector<bool> live;
  for (Id id = 0; id < graph->size(); ++id) {
    if (!Counted::suits(*graph, id, costs)) continue;
    if (live.empty()) live = ir::live_nodes(*graph);
    if (!live[id]) continue;
    if (Chain chain(*graph, live, id, costs); chain.length() > 1)
      return overlap_loops(chain.overlapped(), costs);
  }
  return graph;
}

}  // namespace headrace::passes
