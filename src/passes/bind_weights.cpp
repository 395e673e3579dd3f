#include "passes/bind_weights.h"

#include <set>

#include "ir/group.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;

// Constants that are smaller than this are told apart by their elements.
constexpr int64_t kFewestElements = 128;

/// The first operand of a While or Case that its graphs get unchanged. Operand i is their parameter
/// i - 1, since the first one is the condition or the index.
size_t first_invariant(const Node& node) {
  return node.prim == Prim::While ? 1 + node.states() : 1;
}

bool has_bodies(const Node& node) { return node.prim == Prim::While || node.prim == Prim::Case; }

/// For each parameter, how many elements its packed forms would have.
Shape packed_elements(const ir::Graph& graph) {
  Shape elements(graph.params().size());
  std::set<Id> forms;
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.prim == Prim::Dot || node.prim == Prim::Conv) {
      const Id form = ir::storage_of(graph, node.inputs[1]);
      const Node& source = graph[ir::source_of(graph, form)];
      // A broadcast over a batch adds no elements.
      if (source.prim == Prim::Param && forms.insert(form).second)
        elements[source.position()] += std::min(graph[form].typical_size(), source.typical_size());
    }
    if (!has_bodies(node)) continue;
    Shape most(node.inputs.size());
    for (const ir::GraphPtr& body : node.bodies()) {
      const Shape inner = packed_elements(*body);
      for (size_t i = first_invariant(node); i < most.size(); ++i)
        most[i] = std::max(most[i], inner[i - 1]);
    }
    for (size_t i = 0; i < most.size(); ++i) {
      const Node& operand = graph[node.inputs[i]];
      if (operand.prim == Prim::Param) elements[operand.position()] += most[i];
    }
  }
  return elements;
}

}  // namespace

std::vector<bool> product_weights(const ir::Graph& graph) {
  const Shape packed = packed_elements(graph);
  std::vector<bool> is_weight(packed.size());
  for (size_t p = 0; p < packed.size(); ++p) {
    const Node& param = graph[graph.params()[p]];
    is_weight[p] = (param.type.dtype == DType::F32 || param.type.dtype == DType::F64) &&
                   param.count.is_fixed() && packed[p] >= kFewestElements &&
                   packed[p] <= param.size();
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
    if (!ir::has_results(node.prim)) return {made};
    // A node without results cannot be told from one that is kept, so it stands for itself.
    ir::Values results;
    for (ir::Type& type : ir::result_types(changed)) {
      const Node result{
          .prim = Prim::Result, .type = std::move(type), .ints = {std::ssize(results)}};
      results.push_back(ir::rebuild(out, result, {made}));
    }
    return results.empty() ? ir::Values{made} : results;
  });
}

}  // namespace headrace::passes
