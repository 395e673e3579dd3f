#include "passes/updates.h"

#include "ir/group.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;

bool is_update(const Node& node) {
  return node.prim == Prim::DynamicUpdate || node.prim == Prim::Scatter;
}

bool updates_state(const Node& loop, int state) {
  const ir::Graph& body = *loop.bodies()[0];
  const std::optional<Descent> descent = descent_of(body, body.results()[state + 1]);
  return descent && descent->param == state && descent->is_updated;
}

}  // namespace

std::optional<Descent> descent_of(const ir::Graph& graph, Id id) {
  for (bool is_updated = false;;) {
    const Node& node = graph[ir::storage_of(graph, id)];
    if (node.prim == Prim::Param) return Descent{node.position(), is_updated};
    if (is_update(node)) {
      is_updated = true;
      id = node.inputs[0];
      continue;
    }
    if (node.prim != Prim::Result) return std::nullopt;
    const Node& source = graph[node.inputs[0]];
    std::optional<Descent> inner;
    if (source.prim == Prim::Case) inner = descent_in_arms(source, node.position());
    if (source.prim == Prim::While && updates_state(source, node.position()))
      inner = Descent{node.position(), true};
    if (!inner) return std::nullopt;
    is_updated = is_updated || inner->is_updated;
    id = source.inputs[inner->param + 1];
  }
}

std::optional<Descent> descent_in_arms(const Node& branch, int result) {
  std::optional<Descent> best;
  for (const ir::GraphPtr& arm : branch.bodies()) {
    const std::optional<Descent> descent = descent_of(*arm, arm->results()[result]);
    if (descent && (!best || (descent->is_updated && !best->is_updated))) best = descent;
  }
  for (const ir::GraphPtr& arm : branch.bodies()) {
    if (best && !(*arm)[arm->results()[result]].count.is((*arm)[arm->params()[best->param]].count))
      return std::nullopt;
  }
  return best;
}

std::vector<Id> updated_by(const ir::Graph& graph, const Node& node) {
  std::vector<Id> bases;
  const auto add = [&](int input) { bases.push_back(ir::storage_of(graph, node.inputs[input])); };
  if (is_update(node)) add(0);
  for (int s = 0; node.prim == Prim::While && s < node.states(); ++s) {
    if (updates_state(node, s)) add(s + 1);
  }
  for (int r = 0; node.prim == Prim::Case && r < std::ssize(node.bodies()[0]->results()); ++r) {
    const std::optional<Descent> descent = descent_in_arms(node, r);
    if (descent && descent->is_updated) add(descent->param + 1);
  }
  return bases;
}

}  // namespace headrace::passes
