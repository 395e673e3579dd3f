#include "passes/independent_rows.h"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <set>
#include <string_view>
#include <tuple>

#include "base/sizes/symbols.h"
#include "passes/region.h"

namespace headrace::passes {
namespace {

using ir::Prim;

// The library routines that make row p of each result from row p of their first operand.
constexpr auto kRowWiseRoutines = std::to_array<std::string_view>({
    "LookupTableFind",
    "LookupTableFindV2",
    "ParseExample",
    "ParseExampleV2",
    "StringLength",
    "StringLower",
    "StringToHashBucket",
    "StringToHashBucketFast",
    "StringToHashBucketStrong",
    "StringToNumber",
    "StringUpper",
    "top_k",
});

/// tf.debugging's assertions are branches on a condition: one arm does nothing, and the other
/// checks that same condition, and so fails. This gives the condition of such a node.
std::optional<ir::Id> asserted_condition(const ir::Graph& graph, const ir::Node& node) {
  if (node.prim != Prim::Case || node.bodies().size() != 2 || node.bodies()[1]->has_effects())
    return std::nullopt;
  const ir::Node& index = graph[node.inputs[0]];
  if (index.fn != ir::Fn::Cast || graph[index.inputs[0]].type.dtype != DType::Bool)
    return std::nullopt;
  const ir::Graph& otherwise = *node.bodies()[0];
  for (ir::Id id = 0; id < otherwise.size(); ++id) {
    if (otherwise[id].prim != Prim::Check) continue;
    const ir::Node& checked = otherwise[otherwise[id].inputs[0]];
    if (checked.prim == Prim::Param && node.inputs[checked.position() + 1] == index.inputs[0])
      return index.inputs[0];
  }
  return std::nullopt;
}

/// Works back from the results. Each claim about a node becomes claims about its operands, and a
/// claim that comes round again in a loop holds by induction over the trips.
class Prover {
 public:
  explicit Prover(const Extent& rows) : rows_(rows), rows_atom_(rows.terms()[0].atoms[0]) {}

  bool prove(const ir::Graph& graph, std::span<const ir::Id> results) {
    const Scope& top = scopes_.emplace_back(Scope{&graph});
    if (!claim_effects(top)) return false;
    for (const ir::Id result : results) {
      if (!claim_leading_rows(top, result)) return false;
    }
    while (!pending_.empty()) {
      const Claim next = pending_.back();
      pending_.pop_back();
      if (!follow(next)) return false;
    }
    return true;
  }

 private:
  /// The top graph, or a graph inside the node `owner` of another scope.
  struct Scope {
    const ir::Graph* graph;
    const Scope* outer = nullptr;
    ir::Id owner = -1;
  };
  /// With an axis: position p of the node follows from row p alone. Without one: the node is the
  /// same whatever the rows are, and however many.
  struct Claim {
    const Scope* scope;
    ir::Id id;
    std::optional<Axis> axis;
    bool operator<(const Claim& other) const {
      return std::tie(scope, id, axis) < std::tie(other.scope, other.id, other.axis);
    }
  };

  bool counts_rows(const Extent& extent) const {
    std::set<int> symbols;
    if (!extent.is_fixed()) extent.symbols()->collect(extent, symbols);
    return symbols.contains(rows_atom_);
  }
  bool counts_rows(const Extents& extents) const {
    return std::ranges::any_of(extents, [&](const Extent& x) { return counts_rows(x); });
  }
  bool leads_with_rows(const Extents& shape) const {
    return !shape.empty() && shape[0].is(rows_) &&
           !counts_rows(Extents(shape.begin() + 1, shape.end()));
  }

  void claim(const Scope& scope, ir::Id id, const std::optional<Axis>& axis = {}) {
    if (claimed_.insert({&scope, id, axis}).second) pending_.push_back({&scope, id, axis});
  }
  bool claim_leading_rows(const Scope& scope, ir::Id id) {
    const Extents& shape = (*scope.graph)[id].type.shape;
    if (!leads_with_rows(shape)) return false;
    claim(scope, id, axis_of(shape, 0));
    return true;
  }

  bool claim_effects(const Scope& scope) {
    for (ir::Id id = 0; id < scope.graph->size(); ++id) {
      const ir::Node& node = (*scope.graph)[id];
      if (!node.effect) continue;
      const std::optional<ir::Id> condition =
          node.prim == Prim::Check ? node.inputs[0] : asserted_condition(*scope.graph, node);
      const bool holds = condition                   ? claim_condition(scope, *condition)
                         : node.prim == Prim::Extern ? claim_row_wise_call(scope, node)
                                                     : enter(scope, id) != nullptr;
      if (!holds) return false;
    }
    return true;
  }

  /// Claims that if all of a condition's elements are true for a batch, they are for each row.
  bool claim_condition(const Scope& scope, ir::Id condition) {
    std::set<ir::Id> seen;
    for (std::vector<ir::Id> open = {condition}; !open.empty();) {
      const ir::Id id = open.back();
      open.pop_back();
      if (!seen.insert(id).second) continue;
      const ir::Node& node = (*scope.graph)[id];
      const Extents& shape = node.type.shape;
      const auto holder = std::ranges::find_if(shape, [&](auto& x) { return counts_rows(x); });
      if (node.prim == Prim::Reshape || node.fn == ir::Fn::And) {
        if (node.prim == Prim::Scatter) return false;
        open.insert(open.end(), node.inputs.begin(), node.inputs.end());
      } else if (holder == shape.end()) {
        claim(scope, id);
      } else {
        const std::optional<Extent> within = exact_quotient(*holder, rows_);
        if (!within) return false;
        claim(scope, id, Axis{rows_, *within * strides_of(shape)[holder - shape.begin()]});
      }
    }
    return true;
  }

  bool claim_row_wise_call(const Scope& scope, const ir::Node& node) {
    const ir::Call& call = node.call();
    const auto is_known = [&](std::string_view name) { return name == call.routine.name(); };
    if (std::ranges::none_of(kRowWiseRoutines, is_known) || !is_settled(*scope.graph, node))
      return false;
    for (size_t i = 1; i < node.inputs.size(); ++i) claim(scope, node.inputs[i]);
    if (!counts_rows(ir::extents_in(node))) {
      claim(scope, node.inputs[0]);
      return true;
    }
    const auto has_rows = [&](const ir::Type& type) { return leads_with_rows(type.shape); };
    return std::ranges::all_of(call.results, has_rows) && claim_leading_rows(scope, node.inputs[0]);
  }

  /// The scopes of a loop or a branch, all of whose rows must take the same way through it. Null if
  /// nothing can be proved about it.
  const std::vector<const Scope*>* enter(const Scope& scope, ir::Id id) {
    const ir::Node& node = (*scope.graph)[id];
    if ((node.prim != Prim::While && node.prim != Prim::Case) || node.own_definition() >= 0)
      return nullptr;
    const auto [entry, is_new] = inner_scopes_.try_emplace({&scope, id});
    if (!is_new) return &entry->second;
    claim(scope, node.inputs[0]);
    for (const ir::GraphPtr& body : node.bodies()) {
      const Scope& inner = scopes_.emplace_back(Scope{body.get(), &scope, id});
      entry->second.push_back(&inner);
      if (node.prim == Prim::While) claim(inner, body->results()[0]);
      if (!claim_effects(inner)) return nullptr;
    }
    return &entry->second;
  }

  bool follow(const Claim& given) {
    const auto& [scope, id, axis] = given;
    const ir::Node& node = (*scope->graph)[id];
    if (!is_settled(ir::extents_in(node))) return false;
    if (axis ? !has_rows_once(node) : counts_rows(ir::extents_in(node))) return false;
    if (node.prim == Prim::Param) return follow_param(*scope, node, axis);
    if (node.prim == Prim::Result) return follow_result(*scope, node, axis);
    if (!axis) {
      for (const ir::Id input : node.inputs) claim(*scope, input);
      return true;
    }
    const std::optional<Reaches> reaches = aligned_reaches_of(*scope->graph, node, *axis);
    for (size_t i = 0; reaches && i < reaches->size(); ++i) {
      const std::optional<Reach>& reach = (*reaches)[i];
      claim(*scope, node.inputs[i], reach ? std::optional(reach->axis) : std::nullopt);
    }
    return reaches.has_value();
  }

  /// Whether the number of rows is a factor of the node's size, and has no other part in it.
  bool has_rows_once(const ir::Node& node) const {
    const std::optional<Extent> per_row = exact_quotient(node.count, rows_);
    const Extents extents = ir::extents_in(node);
    const Extents attributes(extents.begin() + std::ssize(node.type.shape), extents.end());
    return per_row && !counts_rows(*per_row) && !counts_rows(attributes);
  }

  bool follow_param(const Scope& scope, const ir::Node& param, const std::optional<Axis>& axis) {
    if (scope.outer == nullptr)
      return !axis || (leads_with_rows(param.type.shape) && *axis == axis_of(param.type.shape, 0));
    const ir::Node& owner = (*scope.outer->graph)[scope.owner];
    const int position = param.position();
    claim(*scope.outer, owner.inputs[position + 1], axis);
    if (owner.prim == Prim::While && position < owner.states())
      claim(scope, scope.graph->results()[position + 1], axis);
    return true;
  }

  bool follow_result(const Scope& scope, const ir::Node& result, const std::optional<Axis>& axis) {
    const ir::Node& source = (*scope.graph)[result.inputs[0]];
    if (source.prim == Prim::Extern) {
      if (axis) return *axis == axis_of(result.type.shape, 0) && claim_row_wise_call(scope, source);
      for (const ir::Id input : source.inputs) claim(scope, input);
      return true;
    }
    const std::vector<const Scope*>* bodies = enter(scope, result.inputs[0]);
    if (bodies == nullptr) return false;
    const bool is_loop = source.prim == Prim::While;
    const int position = result.position() + (is_loop ? 1 : 0);
    if (is_loop) claim(scope, source.inputs[position], axis);
    for (const Scope* body : *bodies) claim(*body, body->graph->results()[position], axis);
    return true;
  }

  Extent rows_;
  int rows_atom_;
  std::deque<Scope> scopes_;
  std::map<std::pair<const Scope*, ir::Id>, std::vector<const Scope*>> inner_scopes_;
  std::set<Claim> claimed_;
  std::vector<Claim> pending_;
};

}  // namespace

bool rows_are_independent(const ir::Graph& graph, std::span<const ir::Id> results,
                          const Extent& rows) {
  return Prover(rows).prove(graph, results);
}

}  // namespace headrace::passes
