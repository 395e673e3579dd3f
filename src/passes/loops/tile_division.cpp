#include "passes/loops/tile_division.h"

#include "ir/nibbles.h"

#include <algorithm>

#include "ir/key.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;

/// How a bool over all the positions follows from the same bool over each tile's own.
enum class Quantifier : uint8_t { Same, Any, All, Unknown };

Quantifier quantifier_of(const ir::Graph& body, const Node& node, const Positions& positions,
                         const std::vector<Quantifier>& known) {
  using enum Quantifier;
  if (!ir::is_tensor_op(node.prim) || node.inputs.empty() || node.type.dtype != DType::Bool ||
      !node.count.is(1))
    return Unknown;
  if (node.prim == Prim::Reduce && positions.is_total(body, node))
    return node.fn == Fn::Or ? Any : node.fn == Fn::And ? All : Unknown;
  const Quantifier a = known[node.inputs.front()];
  const Quantifier b = known[node.inputs.back()];
  if (node.prim == Prim::Reshape) return a;
  if (node.prim != Prim::Map) return Unknown;
  if (node.fn == Fn::Not) return a == Any ? All : a == All ? Any : a;
  if (node.fn != Fn::And && node.fn != Fn::Or) return Unknown;
  if (a == Same || b == Same) return a == Same ? b : a;
  return a == b && a == (node.fn == Fn::And ? All : Any) ? a : Unknown;
}

std::vector<Quantifier> quantifiers_of(const ir::Graph& body, const Division& division) {
  std::vector<Quantifier> known(body.size(), Quantifier::Same);
  for (Id id = 0; id < body.size(); ++id) {
    if (division.varies[id]) known[id] = quantifier_of(body, body[id], division.positions, known);
  }
  return known;
}

/// For each result of a Case, whether it varies.
std::vector<bool> varying_results(const Node& branch, const std::vector<bool>& varies,
                                  const Positions& positions) {
  std::vector<bool> operands;
  for (Id input : std::span(branch.inputs).subspan(1)) operands.push_back(varies[input]);
  std::vector<bool> results(branch.bodies()[0]->results().size(), varies[branch.inputs[0]]);
  for (const ir::GraphPtr& arm : branch.bodies()) {
    const std::vector<bool> inner = varying_nodes(*arm, operands, positions);
    for (size_t r = 0; r < results.size(); ++r) results[r] = results[r] || inner[arm->results()[r]];
  }
  return results;
}

std::vector<bool> varying_in_loop(const Loop& loop, std::vector<bool> params,
                                  const Positions& positions) {
  while (true) {
    std::vector<bool> varies = varying_nodes(loop.body, params, positions);
    bool changed = false;
    for (size_t s = 0; s < loop.states; ++s) {
      if (varies[loop.next(s)] && !params[s]) params[s] = changed = true;
    }
    if (!changed) return varies;
  }
}

void find_totals(const Loop& loop, Division& division) {
  const ir::Graph& body = loop.body;
  std::vector<Id> roots = {body.results()[0]};
  for (size_t s = 0; s < loop.states; ++s) {
    if (!division.axes[s]) roots.push_back(loop.next(s));
  }
  for (Id root : roots) {
    for (Id id : division.needed_by(loop, root)) {
      const Node& node = body[id];
      if (!division.varies[id]) continue;
      if (node.prim == Prim::Param && division.axes[node.position()])
        blocked(body, division.varies, division.positions, root);
      if (division.positions.is_total(body, node) && std::ranges::count(division.totals, id) == 0)
        division.totals.push_back(id);
    }
  }
}

}  // namespace

bool Positions::is_many(const Extent& count) const {
  return !count.is(0) && (exact_quotient(count, extent) || count >= fewest);
}

std::optional<Axis> Positions::axis_in(const Extents& shape, int64_t begin) const {
  for (int64_t dimension = begin; dimension < std::ssize(shape); ++dimension) {
    if (shape[dimension].is(extent)) return Axis{extent / folds, strides_of(shape)[dimension]};
  }
  return std::nullopt;
}

// A product of many factors is left out: its parts can overflow where the whole does not.
bool Positions::is_total(const ir::Graph& graph, const Node& node) const {
  if (node.prim != Prim::Dot && (node.prim != Prim::Reduce || node.fn == Fn::Mul)) return false;
  if (ir::nibbles_of(node)) return false;  // Its weights cannot be cut along the depth.
  const Extents& shape = graph[node.inputs[0]].type.shape;
  const int combined = node.prim == Prim::Dot ? 1 : node.reduced_axes();
  return axis_in(shape, std::ssize(shape) - combined).has_value();
}

Axis Positions::axis_of_terms(const ir::Graph& graph, const Node& total, int input) const {
  const Extents& shape = graph[total.inputs[input]].type.shape;
  const int combined = total.prim == Prim::Dot ? 1 + input : total.reduced_axes();
  const std::optional<Axis> axis = axis_in(shape, std::ssize(shape) - combined);
  if (!axis) throw Obstacle{total.origin};
  return *axis;
}

std::vector<bool> varying_nodes(const ir::Graph& graph, const std::vector<bool>& params,
                                const Positions& positions) {
  std::vector<bool> varies(graph.size());
  std::map<Id, std::vector<bool>> of_branches;
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.prim == Prim::Param) {
      varies[id] = params[node.position()];
    } else if (node.prim == Prim::Result && of_branches.contains(node.inputs[0])) {
      varies[id] = of_branches[node.inputs[0]][node.position()];
    } else {
      // A sum over the positions is shared out even if no state goes into it.
      varies[id] = (node.prim == Prim::Reduce && positions.is_total(graph, node)) ||
                   std::ranges::any_of(node.inputs, [&](Id input) { return varies[input]; });
    }
    if (node.prim == Prim::Case) of_branches[id] = varying_results(node, varies, positions);
  }
  return varies;
}

void blocked(const ir::Graph& graph, const std::vector<bool>& varies, const Positions& positions,
             Id id) {
  // The node at which the positions meet explains more than the one that needed them apart.
  while (graph[id].prim != Prim::Reduce && graph[id].prim != Prim::Dot &&
         graph[id].prim != Prim::Extern) {
    const std::vector<Id>& inputs = graph[id].inputs;
    const auto input = std::ranges::find_if(inputs, [&](Id other) { return varies[other]; });
    if (input == inputs.end() || positions.is_many(graph[id].count)) break;
    id = *input;
  }
  throw Obstacle{graph[id].origin};
}

Division::Division(const Loop& loop, Positions shared)
    : positions(std::move(shared)), axes(loop.states) {
  const ir::Graph& body = loop.body;
  std::vector<bool> params(body.params().size());
  for (size_t s = 0; s < loop.states; ++s) {
    if (!loop.arguments[s].count().is(0)) axes[s] = positions.axis_in(loop.arguments[s].extents());
    params[s] = axes[s].has_value();
  }
  varies = varying_in_loop(loop, std::move(params), positions);
  for (size_t s = 0; s < loop.states; ++s)
    has_recurrence = has_recurrence || (!axes[s] && varies[body.params()[s]]);

  const std::vector<Quantifier> quantifiers = quantifiers_of(body, *this);
  const Id proceed = body.results()[0];
  has_exit = varies[proceed];
  if (has_exit && (has_recurrence || quantifiers[proceed] != Quantifier::Any))
    blocked(body, varies, positions, proceed);
  for (Id id = 0; id < body.size(); ++id) {
    if (body[id].prim != Prim::Check || !varies[id]) continue;
    has_banded_checks = true;
    const Id ok = body[id].inputs[0];
    if (varies[ok] && quantifiers[ok] != Quantifier::All) blocked(body, varies, positions, ok);
  }
  if (has_recurrence) find_totals(loop, *this);
}

std::vector<Id> Division::needed_by(const Loop& loop, Id root) const {
  return ir::nodes_beneath(loop.body, root, [&](Id id) {
    return varies[id] && positions.is_total(loop.body, loop.body[id]);
  });
}

ir::Value Tiling::part(ir::Value whole, const Axis& axis, ir::Value tile) const {
  ir::Graph& graph = whole.graph();
  const ir::Value covered =
      take(whole, {axis, ir::integer(graph, DType::I64, first), length * count});
  return ir::reshape(take(covered, {{length * count, axis.inner}, tile * length, length}),
                     narrowed(whole.extents(), axis, length));
}

}  // namespace headrace::passes
