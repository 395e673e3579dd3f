#include "passes/attention/softmax.h"

#include <algorithm>

#include "passes/splats.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;

class Matcher {
 public:
  Matcher(const ir::Graph& graph, const Scores& scores, Extent columns)
      : graph_(graph), scores_(scores), columns_(std::move(columns)) {}

  /// The `s` of which a node is the softmax, or -1.
  Id logits_of(Id id) const {
    const bool divides = is_map(id, Fn::Div);
    if (!divides && !is_map(id, Fn::Mul)) return -1;
    const Id exponentials = operand(id, 0);
    Id total = row_value(operand(id, 1));
    if (!divides)
      total = is_map(total, Fn::Div) && splat_at(graph_, operand(total, 0)) == 1 ? operand(total, 1)
                                                                                 : -1;
    if (!is_map(exponentials, Fn::Exp) || !reduces(total, Fn::Add, exponentials)) return -1;
    const Id shifted = operand(exponentials, 0);
    if (!is_map(shifted, Fn::Sub)) return -1;
    const Id logits = operand(shifted, 0);
    return reduces(row_value(operand(shifted, 1)), Fn::Max, logits) ? logits : -1;
  }

  /// The only operand of a step that follows from the scores, if the step is linear in it.
  std::optional<size_t> linear_operand(Id id) const {
    const Node& node = graph_[id];
    const auto is_member = [&](Id input) { return scores_.has_member(input); };
    if (node.prim != Prim::Map || std::ranges::count_if(node.inputs, is_member) != 1)
      return std::nullopt;
    const auto i =
        static_cast<size_t>(std::ranges::find_if(node.inputs, is_member) - node.inputs.begin());
    const bool is_linear =
        node.fn == Fn::Mul || (node.fn == Fn::Div && i == 0) ||
        (node.fn == Fn::Select && i > 0 && splat_at(graph_, node.inputs[3 - i]) == 0);
    return is_linear ? std::optional(i) : std::nullopt;
  }

  /// Reshapes keep each element's place, so they are looked through.
  Id operand(Id id, size_t i) const {
    for (id = graph_[id].inputs[i]; graph_[id].prim == Prim::Reshape;) id = graph_[id].inputs[0];
    return id;
  }

 private:
  bool is_map(Id id, Fn fn) const {
    return id >= 0 && graph_[id].prim == Prim::Map && graph_[id].fn == fn;
  }

  bool reduces(Id id, Fn fn, Id terms) const {
    return id >= 0 && graph_[id].prim == Prim::Reduce && graph_[id].fn == fn &&
           operand(id, 0) == terms && scores_.count.is(graph_[id].count * columns_);
  }

  /// The node whose elements a view repeats along each row, in their own order, or -1.
  Id row_value(Id id) const {
    const Node& view = graph_[id];
    if (view.prim != Prim::View || !view.type.shape.back().is(columns_)) return -1;
    const Node& source = graph_[view.inputs[0]];
    const ir::ViewMap& map = view.view();
    int64_t previous = -1;
    for (size_t d = 0; d + 1 < view.type.shape.size(); ++d) {
      if (view.type.shape[d].is(1)) continue;
      if (map.axis[d] <= previous || map.step[d] != 1 ||
          !source.type.shape[map.axis[d]].is(view.type.shape[d]))
        return -1;
      previous = map.axis[d];
    }
    return map.axis.back() < 0 && view.count.is(source.count * columns_) ? operand(id, 0) : -1;
  }

  const ir::Graph& graph_;
  const Scores& scores_;
  Extent columns_;
};

}  // namespace

std::optional<SoftmaxProduct> softmax_product_of(const ir::Graph& graph, const Scores& scores,
                                                 int round) {
  if (std::ranges::count(scores.exits, round, &Scores::Exit::round) != 1) return std::nullopt;
  const Scores::Exit& exit = *std::ranges::find(scores.exits, round, &Scores::Exit::round);
  const Node& product = graph[exit.id];
  const DType dtype = product.type.dtype;
  const auto has_dtype = [&](Id input) { return graph[input].type.dtype == dtype; };
  if (product.prim != Prim::Dot || scores.sums_rows(exit) ||
      !scores.has_member(product.inputs[0]) || (dtype != DType::F32 && dtype != DType::F64) ||
      !std::ranges::all_of(product.inputs, has_dtype))
    return std::nullopt;

  SoftmaxProduct found{.product = exit.id, .columns = graph[product.inputs[0]].type.shape[2]};
  const Matcher matcher(graph, scores, found.columns);
  for (Id id = matcher.operand(exit.id, 0);;) {
    found.probabilities = id;
    found.logits = matcher.logits_of(id);
    if (found.logits >= 0) return found;
    const std::optional<size_t> linear = matcher.linear_operand(id);
    if (!linear) return std::nullopt;
    found.steps.insert(found.steps.begin(), {id, *linear});
    id = matcher.operand(id, *linear);
  }
}

}  // namespace headrace::passes
