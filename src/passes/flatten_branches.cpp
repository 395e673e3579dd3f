// Runs all the arms of a small branch, and selects among their results. An update in an arm that is
// not taken changes nothing, and a check there passes.
//
//   before:  if c: { check(i < n);  v[i] += 1;  k = k + 1 }
//   after:   check(!c || i < n);  v[c ? i : nowhere] += 1;  k = c ? k + 1 : k
//
// Precondition: the arms hold only checks and generated nodes, which are pure and cannot fail.
//
// AutoGraph writes `break` as such branches around a flag, which is false whenever a trip starts.
// Where induction shows that, the body takes the flag as a constant, so the exit is a plain test.

#include <algorithm>

#include "ir/group.h"
#include "passes/passes.h"
#include "passes/region.h"
#include "passes/rewrite.h"
#include "passes/updates.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

constexpr double kLanes = 8;

/// The parameter of which a result is an update in every arm, or -1.
int updated_param(const Node& branch, size_t result) {
  int param = -1;
  for (const ir::GraphPtr& arm : branch.bodies()) {
    const std::optional<Descent> descent = descent_of(*arm, arm->results()[result]);
    if (!descent || (param >= 0 && descent->param != param)) return -1;
    param = descent->param;
  }
  return param;
}

/// The instructions of some passes over a node's elements, or no value if it is not generated.
std::optional<double> passes_over(const Node& node, double passes) {
  if (!node.count.is_fixed() || !ir::is_generated(node.type.dtype)) return std::nullopt;
  return passes * std::ceil(static_cast<double>(node.size()) / kLanes);
}

class Flattener {
 public:
  explicit Flattener(const Node& branch) : branch_(branch) {
    const size_t results = branch.bodies()[0]->results().size();
    for (size_t r = 0; r < results; ++r) {
      const int param = updated_param(branch, r);
      updated_.push_back(std::ranges::count(updated_, param) == 0 ? param : -1);
    }
  }

  /// `graph` holds the branch.
  bool is_worthwhile(const ir::Graph& graph) const {
    const int64_t copied = copied_elements(graph);
    double total = 0;
    const auto add = [&](std::optional<double> cost) {
      total += cost.value_or(0);
      return cost && CostModel::favours_running_all_arms(total, copied);
    };
    for (const ir::GraphPtr& arm : branch_.bodies()) {
      const std::vector<bool> live = ir::live_nodes(*arm);
      for (Id id = 0; id < arm->size(); ++id) {
        if (live[id] && !ir::is_tensor_op((*arm)[id].prim) && (*arm)[id].prim != Prim::Check)
          return false;
      }
      const std::vector<bool> guarded = guarded_updates(*arm);
      for (Id id = 0; id < arm->size(); ++id) {
        if (live[id] && !add(instructions(*arm, (*arm)[id], guarded[id]))) return false;
      }
      for (size_t r = 0; r < updated_.size(); ++r) {
        if (updated_[r] < 0 && !add(passes_over((*arm)[arm->results()[r]], 1))) return false;
      }
    }
    return true;
  }

  Values build(ir::Graph& out, const Values& inputs) const {
    const ir::OriginPtr origin = out.origin();
    Values operands(inputs.begin() + 1, inputs.end());
    Values results(updated_.size());
    for (size_t a = 0; a < branch_.bodies().size(); ++a) {
      const Value taken = is_taken(inputs[0], a);
      const Values own = inline_arm(*branch_.bodies()[a], operands, taken);
      out.set_origin(origin);
      for (size_t r = 0; r < results.size(); ++r) {
        results[r] = a == 0 || updated_[r] >= 0 ? own[r] : chosen(taken, own[r], results[r]);
        // If a later arm is taken, this one has left the tensor as it was.
        if (updated_[r] >= 0)
          operands[updated_[r]] = ir::reshape(own[r], operands[updated_[r]].extents());
      }
    }
    return results;
  }

 private:
  /// A branch that may fail works on copies of the variables that it updates.
  int64_t copied_elements(const ir::Graph& graph) const {
    int64_t copied = 0;
    for (int param : branch_.effect ? updated_ : std::vector<int>()) {
      if (param < 0) continue;
      const Node& base = graph[ir::storage_of(graph, branch_.inputs[param + 1])];
      if (base.prim == Prim::Param &&
          std::ranges::count(graph.aliases(), base.position(), &ir::Alias::param) > 0)
        copied += base.typical_size();
    }
    return copied;
  }

  static std::optional<double> instructions(const ir::Graph& arm, const Node& node,
                                            bool is_guarded) {
    const auto is_generated = [&](Id id) { return ir::is_generated(arm[id].type.dtype); };
    switch (node.prim) {
      case Prim::Param:
      case Prim::Constant:
      case Prim::Size:
      case Prim::Reshape: return 0;
      case Prim::View: return is_generated(node.inputs[0]) ? std::optional(0.0) : std::nullopt;
      case Prim::Check: {
        // Its details are stored even when it passes.
        const auto is_costly = [&](Id id) {
          const Node& detail = arm[ir::storage_of(arm, id)];
          return detail.prim == Prim::View && !CostModel::is_tiny(detail.typical_size());
        };
        return std::ranges::any_of(node.inputs, is_costly) ? std::nullopt : std::optional(1.0);
      }
      default: break;
    }
    if (!std::ranges::all_of(node.inputs, is_generated)) return std::nullopt;
    if (is_guarded) return passes_over(arm[node.inputs[node.prim == Prim::Scatter ? 2 : 1]], 3);
    switch (node.prim) {
      case Prim::Map: return passes_over(node, ir::cost_of(node.fn));
      case Prim::Reduce: return passes_over(arm[node.inputs[0]], 2);
      case Prim::Random:
      case Prim::Dot:
      case Prim::Conv: return std::nullopt;
      case Prim::Scatter: {
        const std::optional<double> copy = passes_over(node, 1);
        const std::optional<double> updates = passes_over(arm[node.inputs[2]], kLanes);
        return copy && updates ? std::optional(*copy + *updates) : std::nullopt;
      }
      default: return passes_over(node, 1);
    }
  }

  /// The updates that lead from a parameter to a result, in place of a selection.
  std::vector<bool> guarded_updates(const ir::Graph& arm) const {
    std::vector<bool> guarded(arm.size());
    for (size_t r = 0; r < updated_.size(); ++r) {
      if (updated_[r] < 0) continue;
      for (Id id = arm.results()[r]; arm[id].prim != Prim::Param; id = arm[id].inputs[0])
        guarded[id] = arm[id].prim != Prim::Reshape;
    }
    return guarded;
  }

  Value is_taken(Value index, size_t arm) const {
    const size_t last = branch_.bodies().size() - 1;
    const Node& node = index.node();
    if (last == 1 && node.prim == Prim::Map && node.fn == Fn::Cast &&
        index.input(0).dtype() == DType::Bool)
      return arm == 1 ? index.input(0) : !index.input(0);
    return arm < last ? index == arm : index < 0 || index >= last;
  }

  // Flags are combined by logic, in which constants vanish.
  static Value chosen(Value taken, Value own, Value other) {
    if (own.dtype() != DType::Bool || own.is(other)) return ir::select(taken, own, other);
    return (taken && own) || (!taken && other);
  }

  /// An operand as an arm sees it. The arm knows the condition on which it is taken.
  static Value given(Value operand, Value taken) {
    if (!operand.is(taken) && !operand.is(!taken)) return operand;
    return ir::scalar(operand.graph(), DType::Bool, operand.is(taken) ? 1 : 0);
  }

  Values inline_arm(const ir::Graph& arm, const Values& operands, Value taken) const {
    ir::Graph& out = taken.graph();
    const std::vector<bool> live = ir::live_nodes(arm);
    const std::vector<bool> guarded = guarded_updates(arm);
    Values copies(arm.size());
    for (Id id = 0; id < arm.size(); ++id) {
      const Node& node = arm[id];
      if (!live[id]) continue;
      out.set_origin(node.origin);
      Values inputs;
      for (Id input : node.inputs) inputs.push_back(copies[input]);
      if (node.prim == Prim::Check) {
        inputs[0] = inputs[0] || !taken;
      } else if (guarded[id] && node.prim == Prim::Scatter) {
        inputs[1] = ir::select(taken, inputs[1], -1);
      } else if (guarded[id]) {
        const Extent count = inputs[1].extent(node.axis());
        inputs[1] = ir::select(taken, inputs[1],
                               ir::dynamic_slice(inputs[0], node.axis(), inputs[2], count));
      }
      copies[id] = node.prim == Prim::Param ? given(operands[node.position()], taken)
                                            : ir::rebuild(out, node, inputs);
    }
    Values results;
    for (Id id : arm.results()) results.push_back(copies[id]);
    return results;
  }

  const Node& branch_;
  std::vector<int> updated_;  ///< For each result, its `updated_param`.
};

/// A copy of a graph in which a bool is a constant.
ir::GraphPtr assuming(const ir::Graph& graph, Id flag, bool value) {
  return rewrite_with_copies(
      graph, ir::live_nodes(graph), [&](ir::Graph& out, Id id, const Values& copies) -> Values {
        const Node& node = graph[id];
        if (ir::has_results(node.prim) || std::ranges::count(node.inputs, flag) == 0) return {};
        Values inputs;
        for (Id input : node.inputs)
          inputs.push_back(input == flag ? ir::scalar(out, DType::Bool, value ? 1 : 0)
                                         : copies[input]);
        return {ir::rebuild(out, node, inputs)};
      });
}

/// Whether a loop ends when the node `flag` of its body is true.
bool ends_when(const ir::Graph& body, Id flag) {
  std::vector<std::optional<bool>> truth(body.size());
  truth[flag] = true;
  for (Id id = flag + 1; id < body.size(); ++id) {
    const Node& node = body[id];
    if (node.prim != Prim::Map) continue;
    const std::optional<bool> a = truth[node.inputs.front()];
    const std::optional<bool> b = truth[node.inputs.back()];
    if (node.fn == Fn::Not && a) truth[id] = !*a;
    if (node.fn == Fn::And && (a == false || b == false)) truth[id] = false;
  }
  return truth[body.results()[0]] == false;
}

/// A loop's body, in which the flags that end it are false.
ir::GraphPtr without_exit_flags(ir::GraphPtr body, const Node& loop, const Values& inputs) {
  for (int s = 0; s < loop.states(); ++s) {
    const Value initial = inputs[s + 1];
    const Id flag = body->params()[s];
    if (initial.type() == ir::Type{DType::Bool, {}} && ir::splat_of(initial) == 0 &&
        ends_when(*body, body->results()[s + 1]))
      body = assuming(*body, flag, false);
  }
  return body;
}

}  // namespace

ir::GraphPtr flatten_branches(const ir::GraphPtr& graph) {
  const auto applies = [](const Node& node) {
    return node.prim == Prim::Case || node.prim == Prim::While;
  };
  return rewrite_where(graph, applies, [&](ir::Graph& out, Id id, const Values& inputs) -> Values {
    Node node = (*graph)[id];
    auto& nested = std::get<ir::Bodies>(node.attr);
    for (ir::GraphPtr& body : nested.graphs) body = flatten_branches(body);
    const bool has_changed = nested.graphs != (*graph)[id].bodies();
    Values results;
    if (node.prim == Prim::While) {
      if (!has_changed) return {};
      const auto invariants = inputs.begin() + 1 + node.states();
      results = ir::while_loop(
          inputs[0], {inputs.begin() + 1, invariants}, {invariants, inputs.end()},
          without_exit_flags(nested.graphs[0], node, inputs), node.trips(), nested.carried);
    } else if (const Flattener flattener(node);
               is_settled(*graph, node) && flattener.is_worthwhile(*graph)) {
      results = flattener.build(out, inputs);
    } else if (has_changed) {
      results = ir::choose(inputs[0], {inputs.begin() + 1, inputs.end()}, nested.graphs,
                           nested.results, nested.definition);
    } else {
      return {};
    }
    // A rule that gives nothing keeps the old node, so one without results gives something unread.
    return results.empty() ? Values{inputs[0]} : results;
  });
}

}  // namespace headrace::passes
