#include "passes/loops/speculation.h"

#include <algorithm>
#include <map>

#include "ir/group.h"
#include "passes/loops/nest.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

// An exit wastes about one round, so a round is this share of the steps so far. The first steps run
// as they were written, since a round of fewer than four would not repay its copy of the state.
constexpr int64_t kRoundsInLoop = 8;
constexpr int64_t kFirstSteps = 4 * kRoundsInLoop;
constexpr int64_t kLongestRound = 128;

/// The nodes whose every element is known to be true, or false.
using Truths = std::map<Id, bool>;

std::optional<bool> truth_of(const ir::Graph& graph, const Node& node, const Truths& known) {
  const auto operand = [&](size_t i) {
    const auto found = known.find(node.inputs[i]);
    return found == known.end() ? std::nullopt : std::optional(found->second);
  };
  if (node.prim == Prim::Constant && node.type.dtype == DType::Bool && node.count.is(1))
    return node.constant()->tensor().data<bool>()[0];
  if (node.prim == Prim::View || node.prim == Prim::Reshape) return operand(0);
  if (node.prim != Prim::Map) return std::nullopt;
  const std::optional<bool> first = operand(0);
  // A branch's index is its condition as an integer.
  if (node.fn == Fn::Cast && graph[node.inputs[0]].type.dtype == DType::Bool) return first;
  if (node.type.dtype != DType::Bool) return std::nullopt;
  if (node.fn == Fn::Not && first) return !*first;
  if (node.fn == Fn::Select && first) return operand(*first ? 1 : 2);
  if (node.fn != Fn::And && node.fn != Fn::Or) return std::nullopt;
  const bool decisive = node.fn == Fn::Or;
  if (first == decisive || operand(1) == decisive) return decisive;
  return first && operand(1) ? first : std::nullopt;
}

Truths consequences(const ir::Graph& graph, Truths known) {
  for (Id id = 0; id < graph.size(); ++id) {
    if (const std::optional<bool> truth = truth_of(graph, graph[id], known))
      known.emplace(id, *truth);
  }
  return known;
}

/// The tests of totals that can end the loop, each with the answer that lets it go on.
Truths assumptions_of(const Loop& loop, const Positions& positions) {
  const ir::Graph& body = loop.body;
  const std::vector<bool> varies =
      varying_nodes(body, std::vector<bool>(body.params().size()), positions);
  const auto is_flag = [&](Id id) {
    return varies[id] && body[id].type.dtype == DType::Bool && body[id].count.is(1);
  };
  Truths assumptions;
  for (Id id = 0; id < body.size(); ++id) {
    if (!is_flag(id) || std::ranges::any_of(body[id].inputs, is_flag)) continue;
    for (bool answer : {false, true}) {
      const Truths known = consequences(body, {{id, answer}});
      const auto proceeds = known.find(body.results()[0]);
      if (proceeds != known.end() && !proceeds->second) assumptions.emplace(id, !answer);
    }
  }
  return assumptions;
}

/// The body as it is while the assumptions hold. A further result says whether one has failed.
ir::GraphPtr assuming(const ir::Graph& old, const Truths& assumptions) {
  const Truths known = consequences(old, assumptions);
  const auto body = std::make_shared<ir::Graph>();
  Values copies(old.size());
  for (Id id : old.params()) copies[id] = body->add_param(old[id].type);
  Value alarm = ir::scalar(*body, DType::Bool, 0);
  std::map<Id, Values> arms;
  for (Id id = 0; id < old.size(); ++id) {
    const Node& node = old[id];
    if (node.prim == Prim::Param) continue;
    body->set_origin(node.origin);
    const auto choice = node.inputs.empty() ? known.end() : known.find(node.inputs[0]);
    if (node.prim == Prim::Case && choice != known.end() && node.bodies().size() == 2) {
      Values operands;
      for (Id input : std::span(node.inputs).subspan(1)) operands.push_back(copies[input]);
      arms[id] = ir::inline_graph(*body, *node.bodies()[choice->second ? 1 : 0], operands);
    } else if (node.prim == Prim::Result && arms.contains(node.inputs[0])) {
      copies[id] = arms[node.inputs[0]][node.position()];
    } else if (node.prim == Prim::Map && node.fn == Fn::Select && choice != known.end()) {
      copies[id] = copies[node.inputs[choice->second ? 1 : 2]];
    } else {
      copies[id] = copy_node(*body, node, copies);
    }
    if (const auto assumed = assumptions.find(id); assumed != assumptions.end()) {
      const Value answer = ir::reshape(copies[id], {});
      alarm = alarm || (assumed->second ? !answer : answer);
      copies[id] = ir::full_like(copies[id], assumed->second ? 1 : 0);
    }
  }
  for (Id id : old.results()) body->add_result(copies[id]);
  body->add_result(alarm);
  return body;
}

bool is_harmless(const ir::Graph& graph, bool may_check) {
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto is_pure = [](const ir::GraphPtr& arm) { return is_harmless(*arm, false); };
    if (node.prim == Prim::Case ? !std::ranges::all_of(node.bodies(), is_pure)
                                : ir::has_results(node.prim) || (node.effect && !may_check))
      return false;
  }
  return true;
}

/// Adds a body's parameters to a new one, with `more` states after its own.
Values add_params(ir::Graph& body, const Loop& loop, const std::vector<DType>& more,
                  Values& added) {
  Values params;
  for (size_t p = 0; p <= loop.arguments.size(); ++p) {
    for (size_t i = 0; p == loop.states && i < more.size(); ++i)
      added.push_back(body.add_param({more[i], {}}));
    if (p < loop.arguments.size()) params.push_back(body.add_param(loop.arguments[p].type()));
  }
  return params;
}

/// The body of a round. Its further states are the step, the first step with an alarm, and whether
/// the loop goes on. Its last invariant is the round's length.
ir::GraphPtr round_body(const Loop& loop, const ir::Graph& calm) {
  if (!is_harmless(calm, true)) throw Obstacle{};
  ir::Graph body;
  Values added;
  const Values params = add_params(body, loop, {DType::I64, DType::I64, DType::Bool}, added);
  const Value length = body.add_param({DType::I64, {}});
  Values copies(calm.size());
  Value fails = ir::scalar(body, DType::Bool, 0);
  for (Id id = 0; id < calm.size(); ++id) {
    const Node& node = calm[id];
    if (node.prim == Prim::Check) {
      fails = fails || !ir::reduce_all(Fn::And, copies[node.inputs[0]]);
    } else {
      copies[id] =
          node.prim == Prim::Param ? params[node.position()] : copy_node(body, node, copies);
    }
  }
  const Value step = added[0];
  const Value proceeds = copies[calm.results()[0]];
  const Value rings = fails || copies[calm.results().back()];
  body.add_result(proceeds && step + 1 < length);
  for (size_t s = 0; s < loop.states; ++s) body.add_result(copies[calm.results()[s + 1]]);
  for (Value x : {step + 1, ir::select(rings, ir::minimum(added[1], step), added[1]), proceeds})
    body.add_result(x);
  return pruned(body);
}

/// The loop as it was written, for its first steps. A further state says whether it goes on.
Values run_first_steps(ir::Graph& out, const Loop& loop) {
  const auto body = std::make_shared<ir::Graph>();
  Values added;
  const Values params = add_params(*body, loop, {DType::Bool, DType::I64}, added);
  Values results = ir::inline_graph(*body, loop.body, params);
  results.insert(results.end(), {results[0], added[1] + 1});
  results[0] = results[0] && added[1] + 1 < kFirstSteps;
  for (Value x : results) body->add_result(x);
  const auto split = loop.arguments.begin() + static_cast<ptrdiff_t>(loop.states);
  Values state(loop.arguments.begin(), split);
  state.insert(state.end(), {loop.proceed, ir::integer(out, DType::I64, 0)});
  state = ir::while_loop(loop.proceed, state, {split, loop.arguments.end()}, body);
  state.pop_back();
  return state;
}

}  // namespace

Values speculate(ir::Graph& out, const Loop& loop, const Positions& positions,
                 const LoopBuilder& tile) {
  const Truths assumptions = assumptions_of(loop, positions);
  if (assumptions.empty()) throw Obstacle{};
  const ir::GraphPtr steps = round_body(loop, *pruned(*assuming(loop.body, assumptions)));
  const size_t states = loop.states;
  const Values invariants(loop.arguments.begin() + static_cast<ptrdiff_t>(states),
                          loop.arguments.end());

  Nest nest;
  ir::Graph& body = nest.graph();
  body.set_origin(out.origin());
  Values arguments;
  for (size_t s = 0; s < states; ++s) arguments.push_back(body.add_param(loop.arguments[s].type()));
  const Value truth =
      body.add_param({DType::Bool, {}});  // Whether the loop goes on, as it does here.
  const Value done = body.add_param({DType::I64, {}});
  const Value length = body.add_param({DType::I64, {}});
  const Value is_repeated = body.add_param({DType::Bool, {}});
  arguments.insert(arguments.end(), {ir::integer(body, DType::I64, 0), length, truth});
  for (Value x : invariants) arguments.push_back(nest.imported_as_stored(x));
  arguments.push_back(length);
  const Values last = tile(body, {*steps,
                                  length > 0,
                                  arguments,
                                  states + 3,
                                  -1,
                                  {},
                                  std::nullopt,
                                  std::vector<bool>(states + 3, true),
                                  steps});
  const Value first_alarm = last[states + 1];
  const Value stands = first_alarm == length;
  const Value goes_on = !stands || last[states + 2];
  body.add_result(goes_on && !(stands && is_repeated));
  for (size_t s = 0; s < states; ++s) body.add_result(ir::select(stands, last[s], arguments[s]));
  const Value longer = ir::minimum((done + length) / kRoundsInLoop, kLongestRound);
  for (Value x : {goes_on, done + length, ir::select(stands, longer, first_alarm), !stands})
    body.add_result(x);

  Values state = run_first_steps(out, loop);
  state.insert(state.end(), {ir::integer(out, DType::I64, kFirstSteps),
                             ir::integer(out, DType::I64, kFirstSteps / kRoundsInLoop),
                             ir::scalar(out, DType::Bool, 0)});
  state = ir::while_loop(state[states], state, nest.imports(), nest.pruned());
  const Value proceed = state[states];
  state.resize(states);
  return ir::while_loop(proceed, state, invariants, loop.shared_body);
}

}  // namespace headrace::passes
