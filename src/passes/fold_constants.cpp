// Computes once what depends only on constants.
//
//   before:  y = x * (gamma / sqrt(variance + 0.001))      gamma and variance are weights
//   after:   y = x * scale
//
// Precondition: the node depends on no parameter and no effect, and computing it succeeds. Library
// code that fails is left to fail when it runs, since it may lie in a branch that is never taken.

#include <algorithm>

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
// The interpreter is slow, so heavier products run at each call.
constexpr double kMostMultiplications = 2e7;

bool is_view(const Node& node) { return node.prim == Prim::View || node.prim == Prim::Reshape; }

struct Fact {
  bool foldable = false;
  int64_t weight = 0;  ///< The elements of the constants beneath.
};

Fact fact_of(const ir::Graph& graph, const Node& node, const std::vector<Fact>& facts) {
  if (!node.known || ir::is_nested(node.prim)) return {};
  if (node.prim == Prim::Constant && node.constant()->versioned() != nullptr) return {};
  Fact fact{true, node.prim == Prim::Constant ? node.size() : 0};
  int64_t largest = node.size();
  for (Id input : node.inputs) {
    fact.foldable = fact.foldable && facts[input].foldable;
    fact.weight = std::min(fact.weight + facts[input].weight, kMaxElements);
    largest = std::max(largest, graph[input].size());
  }
  if (node.prim == Prim::Dot || node.prim == Prim::Conv) {
    const Node& right = graph[node.inputs[1]];
    const double terms =
        static_cast<double>(right.size()) / static_cast<double>(right.shape().back());
    if (terms * static_cast<double>(node.size()) > kMostMultiplications) return {};
  }
  const bool expands = largest > std::max(kAlwaysFolded, 2 * fact.weight);
  if (expands && !is_view(node) && node.prim != Prim::Result) return {};
  return fact;
}

class Folder {
 public:
  Folder(const ir::Graph& graph, PassContext& context)
      : graph_(graph), context_(context), facts_(graph.size()), folded_(graph.size()) {
    for (Id id = 0; id < graph.size(); ++id) facts_[id] = fact_of(graph, graph[id], facts_);
  }

  /// The graph with its constants folded, or null if there is nothing to fold.
  ir::GraphPtr run() {
    const std::vector<bool> wanted = needed([&](Id id) { return is_worth_folding(id); });
    bool changes = false;
    for (Id id = 0; id < graph_.size(); ++id) {
      if (wanted[id] && is_worth_folding(id)) folded_[id] = fold(id);
      changes = changes || folded_[id] != nullptr;
    }
    if (!changes) return nullptr;
    return rewrite(graph_, needed([&](Id id) { return folded_[id] != nullptr; }),
                   [&](ir::Graph& out, Id id, const ir::Values&) {
                     return folded_[id] ? ir::Values{ir::constant(out, folded_[id])} : ir::Values();
                   });
  }

 private:
  bool is_worth_folding(Id id) const {
    const Node& node = graph_[id];
    if (!facts_[id].foldable || node.prim == Prim::Constant || node.prim == Prim::Extern)
      return false;
    return !is_view(node) ||
           (node.size() <= kStoredView && node.size() <= graph_[ir::source_of(graph_, id)].size());
  }

  /// The nodes that the results and effects need, if those that `is_leaf` picks need nothing.
  std::vector<bool> needed(const std::function<bool(Id)>& is_leaf) const {
    std::vector<bool> live(graph_.size());
    for (Id id : graph_.results()) live[id] = true;
    for (Id id = graph_.size(); id-- > 0;) {
      if (graph_[id].effect) live[id] = true;
      if (!live[id] || is_leaf(id)) continue;
      for (Id input : graph_[id].inputs) live[input] = true;
    }
    return live;
  }

  /// The node's value, or null if computing it fails. It starts from the values folded so far, so
  /// that a long chain is computed once.
  ConstantPtr fold(Id root) const {
    ir::Graph steps;
    std::unordered_map<Id, Id> copies;
    const auto is_folded = [&](Id id) { return folded_[id] != nullptr; };
    for (Id id : ir::nodes_beneath(graph_, root, is_folded)) {
      if (is_folded(id)) {
        copies[id] = ir::constant(steps, folded_[id]).id();
        continue;
      }
      Node node = graph_[id];
      for (Id& input : node.inputs) input = copies.at(input);
      copies[id] = steps.add(std::move(node)).id();
    }
    steps.add_result({&steps, copies.at(root)});
    const auto make = [&] { return make_constant(reference::run(steps, {}, context_.workers)[0]); };
    try {
      if (graph_[root].size() <= kStoredView) return make();
      constexpr auto kFolded = DerivedConstants::Derivation::Folded;
      return context_.derived.find_or_make(steps, copies.at(root), kFolded, 0, make);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Cancelled || error.code() == ErrorCode::Internal) throw;
      return nullptr;
    }
  }

  const ir::Graph& graph_;
  PassContext& context_;
  std::vector<Fact> facts_;
  std::vector<ConstantPtr> folded_;
};

}  // namespace

ir::GraphPtr fold_constants(const ir::GraphPtr& graph, PassContext& context) {
  const ir::GraphPtr folded = Folder(*graph, context).run();
  return folded ? folded : graph;
}

}  // namespace headrace::passes
