#include "engine/stages/stage_weights.h"

#include <algorithm>

#include "base/versioned.h"
#include "passes/bind_weights.h"
#include "passes/convolutions/noise.h"
#include "passes/passes.h"

namespace headrace::engine {
namespace {

bool has_convolution(const ir::Graph& graph) {
  for (ir::Id id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.prim == ir::Prim::Conv) return true;
    if (!ir::is_nested(node.prim)) continue;
    for (const ir::GraphPtr& body : node.bodies()) {
      if (has_convolution(*body)) return true;
    }
  }
  return false;
}

}  // namespace

ir::GraphPtr StageWeights::bind(const ir::GraphPtr& graph, const lower::Stage& stage,
                                const std::set<std::string>& written, Transaction& variables,
                                Compiler& compiler) {
  const std::vector<bool> is_weight = passes::product_weights(*graph);
  // Only Winograd's method asks what kind of numbers the weights are.
  const bool values_matter = has_convolution(*graph);
  const std::vector<lower::Source>& arguments = stage.arguments;
  std::map<int, ConstantPtr> weights;
  for (int p = 0; p < std::ssize(arguments); ++p) {
    lower::State* variable = arguments[p].variable;
    if (!is_weight[p] || arguments[p].kind != lower::Source::Kind::Variable ||
        variable->role != lower::State::Role::Variable || written.contains(variable->name) ||
        std::ranges::count(stage.writes, variable, &lower::Stage::Write::variable) > 0)
      continue;
    const Tensor& value = variables.value_of(*variable);
    const bool looks_learnt = values_matter && passes::looks_learnt(value);
    if (values_matter) claims_.emplace_back(variable, looks_learnt);
    weights[p] = compiler.weight_for(variable->index, value, looks_learnt);
    variables_.resize(std::max<size_t>(variables_.size(), variable->index + 1));
    variables_[variable->index] = variable;
  }
  if (!weights.empty()) passes::log_firing("bind_weights");
  return passes::bind_weights(graph, weights);
}

bool StageWeights::admit(Transaction& variables) const {
  for (const Claim& claim : claims_) {
    const std::optional<uint64_t> version = variables.version_of(*claim.variable);
    if (version && claim.confirmed == *version + 1) continue;
    if (passes::looks_learnt(variables.value_of(*claim.variable)) != claim.looks_learnt)
      return false;
    if (version) claim.confirmed = *version + 1;
  }
  return true;
}

StageWeights::Addresses StageWeights::resolve(const Executable& executable, Transaction& variables,
                                              Workers& workers) const {
  const std::span<const ConstantPtr> weights = executable.weights();
  Addresses result;
  result.addresses.reserve(weights.size());
  result.held.reserve(weights.size());
  for (const ConstantPtr& weight : weights) {
    const Versioned& recipe = *weight->versioned();
    lower::State& variable = *variables_[recipe.variable()];
    const Tensor& value = variables.value_of(variable);
    if (recipe.is_derived())
      result.held.push_back(recipe.at(value, variables.version_of(variable), workers));
    result.addresses.push_back(recipe.is_derived() ? result.held.back()->raw() : value.raw());
  }
  return result;
}

}  // namespace headrace::engine
