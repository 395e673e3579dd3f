#include <set>

#include "ir/build.h"

namespace headrace::ir {
namespace {

// The shape rules are the builder's, so the node is built again, on parameters.
void verify_node(const Graph& graph, Id id) {
  const Node& node = graph[id];
  for (Id input : node.inputs)
    require(input >= 0 && input < id, "it precedes its input %{}", input);
  if (node.prim == Prim::Param) {
    require(graph.params().at(node.position()) == id, "it is not in the list of parameters");
    return;
  }
  if (node.prim == Prim::Result) {
    require(result_types(graph[node.inputs.at(0)]).at(node.position()) == node.type,
            "it has the wrong type");
    return;
  }
  Graph scratch;
  Values inputs;
  for (Id input : node.inputs) {
    require(node.prim != Prim::Map || graph[input].type.shape.is(node.type.shape),
            "its operand %{} has another shape", input);
    inputs.push_back(scratch.add_param(graph[input].type));
  }
  const Value rebuilt = rebuild(scratch, node, inputs);
  require(!is_tensor_op(node.prim) || rebuilt.type() == node.type, "it has the wrong type");
  if (!is_nested(node.prim)) return;
  for (const GraphPtr& body : node.bodies()) verify(*body);
}

}  // namespace

void verify(const Graph& graph) {
  for (Id id = 0; id < graph.size(); ++id) {
    try {
      verify_node(graph, id);
    } catch (const std::exception& error) {
      fail(ErrorCode::Internal,
           "IR node %{} ({}) is malformed: {}. This is a bug in headrace; please report it", id,
           name_of(graph[id].prim), error.what());
    }
  }
  for (Id id : graph.results()) HR_ASSERT(id >= 0 && id < graph.size());
  std::set<int> params;
  std::set<int> results;
  for (const Alias& alias : graph.aliases()) {
    HR_ASSERT(params.insert(alias.param).second && results.insert(alias.result).second);
    HR_ASSERT(graph[graph.params().at(alias.param)].type ==
              graph[graph.results().at(alias.result)].type);
  }
}

}  // namespace headrace::ir
