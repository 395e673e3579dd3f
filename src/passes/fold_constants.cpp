// Computes once what depends only on constants.
//
//   before:  y = x * (gamma / sqrt(variance + 0.001))      gamma and variance are weights
//   after:   y = x * scale
//
// Products and library calls are folded whatever their size, since a call would store them anyway.
// Other work is folded unless it expands a fill or a broadcast. Heavy work runs as compiled code.
//
// Precondition: the node depends on no parameter and no effect, and computing it succeeds. Library
// code that fails is left to fail when it runs, since it may lie in a branch that is never taken.

#include <algorithm>
#include <map>

#include "ir/group.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "reference/interpreter.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;

constexpr int64_t kAlwaysFolded = 4096;
// A view this small is stored; a larger one costs nothing where it is read.
constexpr int64_t kStoredView = 16;

bool is_view(const Node& node) { return node.prim == Prim::View || node.prim == Prim::Reshape; }

bool is_contraction(const Node& node) { return node.prim == Prim::Dot || node.prim == Prim::Conv; }

struct Fact {
  bool is_computable = false;
  /// The elements of the tensors beneath that are stored in any case: constants, products and the
  /// results of library code.
  int64_t weight = 0;
  /// The most elements that are computed or read on the way from those.
  int64_t largest = 0;

  bool expands() const { return largest > std::max(kAlwaysFolded, 2 * weight); }
};

Fact fact_of(const ir::Graph& graph, const Node& node, const std::vector<Fact>& facts) {
  if (!node.known || ir::is_nested(node.prim)) return {};
  if (node.prim == Prim::Constant && node.constant()->versioned() != nullptr) return {};
  Fact fact{true, node.prim == Prim::Constant ? node.size() : 0, is_view(node) ? 0 : node.size()};
  for (Id input : node.inputs) {
    fact.is_computable = fact.is_computable && facts[input].is_computable;
    fact.weight = std::min(fact.weight + facts[input].weight, kMaxElements);
    fact.largest =
        std::max({fact.largest, facts[input].largest, is_view(node) ? 0 : graph[input].size()});
  }
  if (is_contraction(node) || node.prim == Prim::Result)
    return {fact.is_computable, std::max(fact.weight, node.size()), 0};
  return fact;
}

std::vector<bool> foldable_nodes(const ir::Graph& graph) {
  std::vector<Fact> facts(graph.size());
  std::vector<bool> foldable(graph.size());
  for (Id id = 0; id < graph.size(); ++id) {
    facts[id] = fact_of(graph, graph[id], facts);
    foldable[id] = facts[id].is_computable && !facts[id].expands();
  }
  return foldable;
}

/// The nodes that the results and effects need, if those that `is_leaf` picks need nothing.
std::vector<bool> needed(const ir::Graph& graph, const std::function<bool(Id)>& is_leaf) {
  std::vector<bool> live(graph.size());
  for (Id id : graph.results()) live[id] = true;
  for (Id id = graph.size(); id-- > 0;) {
    if (graph[id].effect) live[id] = true;
    if (!live[id] || is_leaf(id)) continue;
    for (Id input : graph[id].inputs) live[input] = true;
  }
  return live;
}

/// The work in `steps` that its constants' size does not bound.
double heavy_operations(const ir::Graph& steps) {
  double weight = 0;
  double operations = 0;
  for (Id id = 0; id < steps.size(); ++id) {
    const Node& node = steps[id];
    const auto size = static_cast<double>(node.size());
    if (node.prim == Prim::Constant) {
      weight += size;
    } else if (is_contraction(node)) {
      const Node& right = steps[node.inputs[1]];
      const int64_t batch = node.prim == Prim::Dot ? right.shape()[0] : 1;
      const int64_t sums = std::max<int64_t>(batch * right.shape().back(), 1);
      operations += size * static_cast<double>(right.size()) / static_cast<double>(sums);
    } else if (size > 2 * weight) {
      operations += size;
    }
  }
  return operations;
}

class Folder {
 public:
  Folder(const ir::Graph& graph, PassContext& context)
      : graph_(graph), context_(context), foldable_(foldable_nodes(graph)), folded_(graph.size()) {}

  /// The graph with its constants folded, or null if there is nothing to fold.
  ir::GraphPtr run() {
    const std::vector<bool> wanted = needed(graph_, [&](Id id) { return is_worth_folding(id); });
    const std::vector<bool> live = ir::live_nodes(graph_);
    const std::vector<int> uses = count_uses(graph_, live);
    bool changes = false;
    for (Id id = 0; id < graph_.size(); ++id) {
      // Costly work that several constants share is done once for them all.
      const bool is_shared =
          graph_[id].prim == Prim::Result ? live[id] : is_contraction(graph_[id]) && uses[id] > 1;
      if ((wanted[id] || is_shared) && is_worth_folding(id)) folded_[id] = fold(id);
      changes = changes || folded_[id] != nullptr;
    }
    if (!changes) return nullptr;
    return rewrite(graph_, needed(graph_, [&](Id id) { return folded_[id] != nullptr; }),
                   [&](ir::Graph& out, Id id, const ir::Values&) {
                     return folded_[id] ? ir::Values{ir::constant(out, folded_[id])} : ir::Values();
                   });
  }

 private:
  bool is_worth_folding(Id id) const {
    const Node& node = graph_[id];
    if (!foldable_[id] || node.prim == Prim::Constant || node.prim == Prim::Extern) return false;
    return !is_view(node) ||
           (node.size() <= kStoredView && node.size() <= graph_[ir::source_of(graph_, id)].size());
  }

  /// A graph that computes a node, or all the results of an Extern. It starts from the values
  /// folded so far, so that a long chain is computed once.
  std::shared_ptr<ir::Graph> steps_to(Id root) const {
    const auto steps = std::make_shared<ir::Graph>();
    std::unordered_map<Id, Id> copies;
    const auto is_folded = [&](Id id) { return folded_[id] != nullptr; };
    for (Id id : ir::nodes_beneath(graph_, root, is_folded)) {
      if (is_folded(id)) {
        copies[id] = ir::constant(*steps, folded_[id]).id();
        continue;
      }
      Node node = graph_[id];
      for (Id& input : node.inputs) input = copies.at(input);
      copies[id] = steps->add(std::move(node)).id();
    }
    if (graph_[root].prim != Prim::Extern) {
      steps->add_result({steps.get(), copies.at(root)});
      return steps;
    }
    for (const ir::Type& type : ir::result_types(graph_[root])) {
      steps->add_result(steps->add({.prim = Prim::Result,
                                    .type = type,
                                    .inputs = {copies.at(root)},
                                    .ints = {std::ssize(steps->results())}}));
    }
    return steps;
  }

  std::vector<Tensor> evaluate(const ir::Graph& steps) const {
    if (!CostModel::repays_compiling(heavy_operations(steps)))
      return reference::run(steps, {}, context_.workers);
    // The weights become arguments, so that layers of one shape share a kernel and none is packed.
    std::vector<Tensor> arguments;
    const ir::GraphPtr open = rewrite(steps, [&](ir::Graph& out, Id id, const ir::Values&) {
      if (steps[id].prim != Prim::Constant || steps[id].size() <= 1) return ir::Values();
      arguments.push_back(steps[id].constant()->tensor());
      return ir::Values{out.add_param(steps[id].type)};
    });
    return context_.compute(open, arguments);
  }

  /// The node's value, or null if it cannot be computed here.
  ConstantPtr fold(Id id) {
    const Node& node = graph_[id];
    const bool is_called = node.prim == Prim::Result;
    if (is_called && called_.contains(node.inputs[0]))
      return called_[node.inputs[0]].at(node.position());
    const std::shared_ptr<ir::Graph> steps = steps_to(is_called ? node.inputs[0] : id);
    if (!context_.compute && CostModel::repays_compiling(heavy_operations(*steps))) return nullptr;
    try {
      if (is_called) {
        std::vector<ConstantPtr>& results = called_[node.inputs[0]];
        results.resize(steps->results().size());
        std::ranges::transform(evaluate(*steps), results.begin(), make_constant);
        return results.at(node.position());
      }
      const auto make = [&] { return make_constant(evaluate(*steps)[0]); };
      if (node.size() <= kStoredView) return make();
      constexpr auto kFolded = DerivedConstants::Derivation::Folded;
      return context_.derived.find_or_make(*steps, steps->results()[0], kFolded, 0, make);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Cancelled || error.code() == ErrorCode::Internal) throw;
      return nullptr;
    }
  }

  const ir::Graph& graph_;
  PassContext& context_;
  std::vector<bool> foldable_;
  std::vector<ConstantPtr> folded_;
  /// The results of each Extern that has run.
  std::map<Id, std::vector<ConstantPtr>> called_;
};

}  // namespace

std::vector<bool> unfolded_nodes(const ir::Graph& graph) {
  const std::vector<bool> foldable = foldable_nodes(graph);
  std::vector<bool> runs = needed(graph, [&](Id id) { return foldable[id]; });
  for (Id id = 0; id < graph.size(); ++id) runs[id] = runs[id] && !foldable[id];
  return runs;
}

ir::GraphPtr fold_constants(const ir::GraphPtr& graph, PassContext& context) {
  const ir::GraphPtr folded = Folder(*graph, context).run();
  return folded ? folded : graph;
}

}  // namespace headrace::passes
