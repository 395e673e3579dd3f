#include "passes/rewrite.h"

#include <map>

#include "ir/group.h"

namespace headrace::passes {

using ir::Id;
using ir::Prim;
using ir::Values;

ir::GraphPtr rewrite_with_copies(const ir::Graph& graph, const std::vector<bool>& live,
                                 const Rule& rule) {
  auto out = std::make_shared<ir::Graph>();
  Values copies(graph.size());
  std::map<Id, Values> replaced;
  for (Id id : graph.params()) copies[id] = out->add_param(graph[id].type);
  for (Id id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (!live[id] || node.prim == Prim::Param) continue;
    if (node.prim == Prim::Result && replaced.contains(node.inputs[0])) {
      copies[id] = replaced[node.inputs[0]].at(node.position());
      continue;
    }
    out->set_origin(node.origin);
    Values made = rule(*out, id, copies);
    if (made.empty()) {
      copies[id] = copy_node(*out, node, copies);
    } else if (ir::has_results(node.prim)) {
      replaced[id] = std::move(made);
    } else {
      copies[id] = made[0];
    }
  }
  for (Id id : graph.results()) out->add_result(copies[id]);
  for (const ir::Alias& alias : graph.aliases()) out->add_alias(alias);
  return out;
}

ir::GraphPtr rewrite(const ir::Graph& graph, const std::vector<bool>& live, const Rule& rule) {
  Values inputs;
  return rewrite_with_copies(graph, live, [&](ir::Graph& out, Id id, const Values& copies) {
    inputs.clear();
    for (Id input : graph[id].inputs) inputs.push_back(copies[input]);
    return rule(out, id, inputs);
  });
}

ir::GraphPtr rewrite(const ir::Graph& graph, const Rule& rule) {
  return rewrite(graph, ir::live_nodes(graph), rule);
}

ir::GraphPtr rewrite_where(const ir::GraphPtr& graph,
                           const std::function<bool(const ir::Node&)>& applies, const Rule& rule) {
  Id first = 0;
  while (first < graph->size() && !applies((*graph)[first])) ++first;
  if (first == graph->size()) return graph;
  bool has_fired = false;
  const ir::GraphPtr result = rewrite(*graph, [&](ir::Graph& out, Id id, const Values& inputs) {
    Values made = applies((*graph)[id]) ? rule(out, id, inputs) : Values();
    has_fired = has_fired || !made.empty();
    return made;
  });
  return has_fired ? result : graph;
}

ir::GraphPtr rewrite_nested(const ir::GraphPtr& graph,
                            const std::function<ir::GraphPtr(const ir::GraphPtr&)>& pass) {
  const auto applies = [](const ir::Node& node) { return ir::is_nested(node.prim); };
  return rewrite_where(graph, applies, [&](ir::Graph& out, Id id, const Values& inputs) {
    ir::Node changed = (*graph)[id];
    for (ir::GraphPtr& body : std::get<ir::Bodies>(changed.attr).graphs) body = pass(body);
    if (changed.bodies() == (*graph)[id].bodies()) return Values();
    return results_of(ir::rebuild(out, changed, inputs));
  });
}

Values results_of(ir::Value made) {
  Values results;
  for (ir::Type& type : ir::result_types(made.node())) {
    const ir::Node result{
        .prim = Prim::Result, .type = std::move(type), .ints = {std::ssize(results)}};
    results.push_back(ir::rebuild(made.graph(), result, {made}));
  }
  // A node without results cannot be told from one that is kept, so it stands for itself.
  return results.empty() ? Values{made} : results;
}

ir::GraphPtr views_to(const ir::Graph& graph, Id id) {
  const auto views = std::make_shared<ir::Graph>();
  const std::function<ir::Value(Id)> copy = [&](Id node) {
    return node == ir::source_of(graph, node)
               ? views->add_param(graph[node].type)
               : ir::rebuild(*views, graph[node], {copy(graph[node].inputs[0])});
  };
  views->add_result(copy(id));
  return views;
}

std::vector<int> count_uses(const ir::Graph& graph, const std::vector<bool>& live) {
  std::vector<int> uses(graph.size());
  for (Id id : graph.results()) ++uses[id];
  for (Id id = 0; id < graph.size(); ++id) {
    for (Id input : graph[id].inputs) uses[input] += live[id] ? 1 : 0;
  }
  return uses;
}

ir::Value copy_node(ir::Graph& out, const ir::Node& node, const Values& copies) {
  Values inputs;
  for (Id input : node.inputs) inputs.push_back(copies[input]);
  out.set_origin(node.origin);
  return ir::rebuild(out, node, inputs);
}

}  // namespace headrace::passes
