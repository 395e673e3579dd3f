#include "passes/bind_weights.h"

#include "ir/group.h"
#include "ir/key.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;

// Fewer weights than this take less time to copy than to look up.
constexpr int64_t kFewestElements = 128;

/// The first operand of a While or Case that its graphs get unchanged. Operand i is their parameter
/// i - 1, since the first one is the condition or the index.
size_t first_invariant(const Node& node) {
  return node.prim == Prim::While ? 1 + node.states() : 1;
}

bool has_bodies(const Node& node) { return node.prim == Prim::While || node.prim == Prim::Case; }

/// The elements of each packed form of a weight, by the views that lead to it. Products that read
/// one form share it, even if one lies in a loop and the other before it.
using Forms = std::map<std::string, int64_t>;

std::string key_of_views(const ir::Graph& graph, Id id) {
  ir::Key key;
  for (; graph[id].prim != Prim::Param; id = graph[id].inputs[0]) key.add(graph[id]);
  return key.bytes();
}

/// A product reads narrow weights through a cast.
Id source_past_casts(const ir::Graph& graph, Id id) {
  const Node& source = graph[ir::source_of(graph, id)];
  const bool is_cast = source.prim == Prim::Map && source.fn == ir::Fn::Cast;
  return is_cast ? source_past_casts(graph, source.inputs[0]) : ir::source_of(graph, id);
}

/// The forms in which products read each parameter.
std::vector<Forms> packed_forms(const ir::Graph& graph) {
  std::vector<Forms> forms(graph.params().size());
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.prim == Prim::Dot || node.prim == Prim::Conv) {
      const Id form = ir::storage_of(graph, node.inputs[1]);
      const Node& source = graph[source_past_casts(graph, form)];
      // A broadcast over a batch adds no elements.
      if (source.prim == Prim::Param) {
        forms[source.position()][key_of_views(graph, form)] =
            std::min(graph[form].typical_size(), source.typical_size());
      }
    }
    if (!has_bodies(node)) continue;
    for (const ir::GraphPtr& body : node.bodies()) {
      std::vector<Forms> inner = packed_forms(*body);
      for (size_t i = first_invariant(node); i < node.inputs.size(); ++i) {
        const Node& operand = graph[node.inputs[i]];
        if (operand.prim == Prim::Param) forms[operand.position()].merge(inner[i - 1]);
      }
    }
  }
  return forms;
}

}  // namespace

std::vector<bool> product_weights(const ir::Graph& graph) {
  const std::vector<Forms> forms = packed_forms(graph);
  std::vector<bool> is_weight(forms.size());
  for (size_t p = 0; p < forms.size(); ++p) {
    int64_t packed = 0;
    for (const auto& [views, elements] : forms[p]) packed += elements;
    const Node& param = graph[graph.params()[p]];
    is_weight[p] = (is_float(param.type.dtype) || param.type.dtype == DType::I8) &&
                   param.count.is_fixed() && packed >= kFewestElements && packed <= param.size();
  }
  return is_weight;
}

ir::GraphPtr bind_weights(const ir::GraphPtr& graph, const std::map<int, ConstantPtr>& weights) {
  if (weights.empty()) return graph;
  return rewrite(*graph, [&](ir::Graph& out, Id id, ir::Values inputs) -> ir::Values {
    const Node& node = (*graph)[id];
    std::map<int, ConstantPtr> passed_on;
    bool reads_weights = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].prim() != Prim::Param) continue;
      const auto weight = weights.find(inputs[i].node().position());
      if (weight == weights.end()) continue;
      inputs[i] = ir::constant(out, weight->second);
      reads_weights = true;
      if (has_bodies(node) && i >= first_invariant(node))
        passed_on[static_cast<int>(i) - 1] = weight->second;
    }
    if (!reads_weights) return {};
    Node changed = node;
    if (has_bodies(node)) {
      for (ir::GraphPtr& body : std::get<ir::Bodies>(changed.attr).graphs)
        body = bind_weights(body, passed_on);
    }
    const ir::Value made = ir::rebuild(out, changed, inputs);
    return ir::has_results(node.prim) ? results_of(made) : ir::Values{made};
  });
}

}  // namespace headrace::passes
