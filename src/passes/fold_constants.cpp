#include <algorithm>

#include "base/hash.h"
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

uint64_t recipe_of(const ir::Graph& graph, Id id, std::unordered_map<Id, uint64_t>& known) {
  if (const auto found = known.find(id); found != known.end()) return found->second;
  uint64_t hash = ir::shallow_hash(graph[id]);
  for (Id input : graph[id].inputs) hash = hash_mix(hash, recipe_of(graph, input, known));
  return known[id] = hash;
}

struct Fact {
  bool foldable = false;
  int64_t weight = 0;   ///< The elements of the constants beneath.
  uint64_t recipe = 0;  ///< Zero if library code is involved, which has no identity.
};

Fact fact_of(const ir::Graph& graph, const Node& node, const std::vector<Fact>& facts) {
  if (!node.known) return {};
  Fact fact{true, node.prim == Prim::Constant ? node.size() : 0, ir::shallow_hash(node)};
  int64_t largest = node.size();
  for (Id input : node.inputs) {
    fact.foldable = fact.foldable && facts[input].foldable;
    fact.weight = std::min(fact.weight + facts[input].weight, kMaxElements);
    fact.recipe = fact.recipe == 0 || facts[input].recipe == 0
                      ? 0
                      : hash_mix(fact.recipe, facts[input].recipe);
    largest = std::max(largest, graph[input].size());
  }
  if (node.prim == Prim::Extern) fact.recipe = 0;
  if (node.prim == Prim::Dot || node.prim == Prim::Conv) {
    const Node& right = graph[node.inputs[1]];
    const double terms =
        static_cast<double>(right.size()) / static_cast<double>(right.type.shape.back());
    if (terms * static_cast<double>(node.size()) > kMostMultiplications) return {};
  }
  if (node.prim >= Prim::While && node.prim != Prim::Result) return {};
  const bool expands = largest > std::max(kAlwaysFolded, 2 * fact.weight);
  if (expands && !is_view(node) && node.prim != Prim::Result) return {};
  return fact;
}

}  // namespace

uint64_t recipe_of(const ir::Graph& graph, Id id) {
  std::unordered_map<Id, uint64_t> known;
  return recipe_of(graph, id, known);
}

ir::GraphPtr fold_constants(const ir::GraphPtr& source, Context& context) {
  const ir::Graph& graph = *source;
  std::vector<Fact> facts(graph.size());
  for (Id id = 0; id < graph.size(); ++id) facts[id] = fact_of(graph, graph[id], facts);
  const auto is_folded = [&](Id id) {
    const Node& node = graph[id];
    if (!facts[id].foldable || node.prim == Prim::Constant || node.prim == Prim::Extern)
      return false;
    return !is_view(node) ||
           (node.size() <= kStoredView && node.size() <= graph[ir::source_of(graph, id)].size());
  };

  std::vector<bool> live(graph.size());
  for (Id id : graph.results()) live[id] = true;
  bool changes = false;
  for (Id id = graph.size(); id-- > 0;) {
    if (graph[id].effect) live[id] = true;
    if (!live[id]) continue;
    if (is_folded(id)) {
      changes = true;
    } else {
      for (Id input : graph[id].inputs) live[input] = true;
    }
  }
  if (!changes) return source;
  return rewrite(graph, live, [&](ir::Graph& out, Id id, const ir::Values&) -> ir::Values {
    if (!is_folded(id)) return {};
    const auto make = [&] { return make_constant(reference::value_of(graph, id)); };
    const bool shared = facts[id].recipe != 0 && graph[id].size() > kStoredView;
    return {
        ir::constant(out, shared ? context.derived.find_or_make(facts[id].recipe, make) : make())};
  });
}

}  // namespace headrace::passes
