#include "passes/loops/loop.h"

#include "passes/rewrite.h"

namespace headrace::passes {

ir::GraphPtr rewrite_loops(const ir::GraphPtr& graph,
                           const std::function<ir::Values(ir::Graph& out, const Loop&)>& rule) {
  std::vector<bool> live;
  const auto is_loop = [](const ir::Node& node) { return node.prim == ir::Prim::While; };
  return rewrite_where(graph, is_loop, [&](ir::Graph& out, ir::Id id, const ir::Values& inputs) {
    if (live.empty()) live = ir::live_nodes(*graph);
    const ir::Node& node = (*graph)[id];
    const auto states = static_cast<size_t>(node.states());
    Loop loop{*node.bodies()[0],
              inputs[0],
              {inputs.begin() + 1, inputs.end()},
              states,
              node.trips(),
              node.nested().carried,
              ir::first_definition_in(node),
              std::vector<bool>(states),
              node.bodies()[0]};
    for (ir::Id user = id + 1; user < graph->size(); ++user) {
      const ir::Node& result = (*graph)[user];
      if (live[user] && result.prim == ir::Prim::Result && result.inputs[0] == id)
        loop.used[result.position()] = true;
    }
    return rule(out, loop);
  });
}

}  // namespace headrace::passes
