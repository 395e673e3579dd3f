#include "passes/loops/tile_bands.h"

#include <algorithm>
#include <set>

#include "passes/fusion/fuse.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

/// Whether running a node several times does no more than running it once.
bool is_repeatable(const Node& node) {
  if (!node.effect || node.prim == Prim::Check) return true;
  if (node.prim == Prim::Extern) return false;
  return std::ranges::all_of(node.bodies(), [](const ir::GraphPtr& body) {
    for (Id id = 0; id < body->size(); ++id) {
      if (!is_repeatable((*body)[id])) return false;
    }
    return true;
  });
}

/// The elements that a kernel walks.
int64_t elements_of(const ir::Graph& graph, const ir::Group& group) {
  const Node& anchor = graph[group.anchor];
  if (group.kind == ir::Group::Kind::Update) return graph[anchor.inputs[1]].typical_size();
  if (group.kind == ir::Group::Kind::Scatter) return graph[anchor.inputs[2]].typical_size();
  int64_t most = 0;
  for (Id id : group.outputs) most = std::max(most, graph[id].typical_size());
  for (Id id : group.members) {
    if (graph[id].prim == Prim::Reduce)
      most = std::max(most, graph[graph[id].inputs[0]].typical_size());
  }
  return most;
}

}  // namespace

DType term_dtype(DType total) {
  return total == DType::F16 || total == DType::BF16 ? DType::F32 : total;
}

Bands::Bands(const ir::Graph& old, std::vector<bool> varies, const Positions& positions,
             const Tiling& tiling, Value tile, Argument argument)
    : old_(old),
      varies_(std::move(varies)),
      positions_(positions),
      tiling_(tiling),
      tile_(tile),
      argument_(std::move(argument)),
      out_(tile.graph()) {}

Value Bands::copy(const Node& node, const Values& inputs) {
  out_.set_origin(node.origin);
  return ir::rebuild(out_, node, inputs);
}

bool Bands::is_branch_result(const Node& node) const {
  return node.prim == Prim::Result && old_[node.inputs[0]].prim == Prim::Case;
}

Value Bands::whole(Id id) {
  if (const auto known = whole_.find(id); known != whole_.end()) return known->second;
  const Node& node = old_[id];
  if (varies_[id] || (is_branch_result(node) && positions_.axis_in(node.type.shape)))
    blocked(old_, varies_, positions_, id);
  if (node.prim == Prim::Param) return whole_[id] = argument_(node.position(), std::nullopt);
  if (is_branch_result(node)) return whole_[id] = branch(node.inputs[0])[node.position()];
  // Every tile would repeat work that cannot be done in part.
  const bool is_lazy = node.known || ir::is_pointwise(node.prim) || node.prim == Prim::Concat ||
                       node.prim == Prim::Pad || node.prim == Prim::DynamicSlice ||
                       node.prim == Prim::Gather || node.prim == Prim::Random;
  Values inputs;
  for (Id input : node.inputs) {
    if (!is_lazy && (positions_.is_many(old_[input].count) || positions_.is_many(node.count)))
      blocked(old_, varies_, positions_, id);
    inputs.push_back(whole(input));
  }
  return whole_[id] = copy(node, inputs);
}

Value Bands::banded(Id id, const Axis& axis) {
  if (const auto known = banded_.find({id, axis}); known != banded_.end()) return known->second;
  const Node& node = old_[id];
  Value made;
  if (node.prim == Prim::Param) {
    made = argument_(node.position(), axis);
  } else if (is_branch_result(node) && positions_.axis_in(node.type.shape) == axis) {
    made = branch(node.inputs[0])[node.position()];
  } else if ((!node.known || node.prim == Prim::View) && aligned_reaches_of(old_, node, axis)) {
    const auto operand = [&](size_t i, const std::optional<Range>& inner) {
      return inner ? banded(node.inputs[i], inner->axis) : whole(node.inputs[i]);
    };
    const Range range{axis, tile_ * tiling_.length + tiling_.first, tiling_.length};
    made = part_of_node(out_, old_, node, range, operand);
  }
  return banded_[{id, axis}] = made.defined() ? made : tiling_.part(whole(id), axis, tile_);
}

Value Bands::term_of(const Node& total) {
  Values inputs;
  for (int i = 0; i < std::ssize(total.inputs); ++i) {
    const Value terms = banded(total.inputs[i], positions_.axis_of_terms(old_, total, i));
    inputs.push_back(ir::cast(terms, term_dtype(total.type.dtype)));
  }
  return copy(total, inputs);
}

Value Bands::own_truth(Id id) {
  if (!varies_[id]) return whole(id);
  if (const auto known = truths_.find(id); known != truths_.end()) return known->second;
  const Node& node = old_[id];
  if (node.prim == Prim::Reduce) return truths_[id] = term_of(node);
  Values inputs;
  for (Id input : node.inputs) inputs.push_back(own_truth(input));
  return truths_[id] = copy(node, inputs);
}

void Bands::repeat_effects() {
  for (Id id = 0; id < old_.size(); ++id) {
    if (!old_[id].effect) continue;
    if (!is_repeatable(old_[id])) throw Obstacle{old_[id].origin};
    if (old_[id].prim == Prim::Case) {
      branch(id);
    } else {
      whole(id);
    }
  }
}

const Values& Bands::branch(Id id) {
  if (const auto known = branches_.find(id); known != branches_.end()) return known->second;
  const Node& node = old_[id];
  const Value index = whole(node.inputs[0]);
  std::vector<bool> varying;
  for (Id input : std::span(node.inputs).subspan(1)) varying.push_back(varies_[input]);

  // All the arms have the same parameters, so an operand that one asks for is added to each.
  std::vector<std::shared_ptr<ir::Graph>> arms;
  std::vector<std::vector<bool>> varies;
  for (const ir::GraphPtr& arm : node.bodies()) {
    arms.push_back(std::make_shared<ir::Graph>());
    varies.push_back(varying_nodes(*arm, varying, positions_));
  }
  Values operands;
  const auto passed = [&](size_t arm, Value x) {
    const auto at = std::ranges::find_if(operands, [&](Value other) { return other.is(x); });
    const auto position = static_cast<size_t>(at - operands.begin());
    if (position == operands.size()) {
      operands.push_back(x);
      for (const auto& graph : arms) graph->add_param(x.type());
    }
    return Value(arms[arm].get(), arms[arm]->params()[position]);
  };

  const std::vector<ir::Type> types = ir::result_types(node);
  std::vector<size_t> given;
  for (size_t r = 0; r < types.size(); ++r) {
    bool is_whole = true;
    for (size_t a = 0; a < arms.size(); ++a)
      is_whole = is_whole && !varies[a][node.bodies()[a]->results()[r]];
    if (is_whole || positions_.axis_in(types[r].shape)) given.push_back(r);
  }
  for (size_t a = 0; a < arms.size(); ++a) {
    const ir::Graph& arm = *node.bodies()[a];
    Bands inner(arm, varies[a], positions_, tiling_, passed(a, tile_),
                [&](int param, const std::optional<Axis>& axis) {
                  const Id input = node.inputs[param + 1];
                  return passed(a, axis ? banded(input, *axis) : whole(input));
                });
    inner.repeat_effects();
    for (size_t r : given) {
      const std::optional<Axis> axis = positions_.axis_in(types[r].shape);
      const Id result = arm.results()[r];
      arms[a]->add_result(axis ? inner.banded(result, *axis) : inner.whole(result));
    }
    inner.refuse_repeated_work();
  }
  out_.set_origin(node.origin);
  const Values made = ir::choose(index, operands, {arms.begin(), arms.end()});
  Values results(types.size());
  for (size_t i = 0; i < given.size(); ++i) results[given[i]] = made[i];
  return branches_[id] = std::move(results);
}

// A whole node is harmless if kernels compute just the elements that they read of it. Only fusion
// can tell whether they will.
void Bands::refuse_repeated_work() const {
  std::set<Id> whole;
  for (const auto& [id, value] : whole_) whole.insert(ir::storage_of(out_, value.id()));
  const std::vector<bool> runs = unfolded_nodes(out_);
  int64_t shared = 0;
  int64_t own = 0;
  const Node* largest = nullptr;
  for (const ir::Group& group : fuse(out_)) {
    const Node& anchor = out_[group.anchor];
    if (!runs[group.anchor]) continue;
    if (!whole.contains(group.anchor)) {
      own += elements_of(out_, group);
      continue;
    }
    const bool is_update = anchor.prim == Prim::DynamicUpdate || anchor.prim == Prim::Scatter;
    if (!is_update && !anchor.count.is(0) &&
        exact_quotient(anchor.count, positions_.extent / positions_.folds))
      throw Obstacle{anchor.origin};
    shared += elements_of(out_, group);
    if (largest == nullptr || anchor.typical_size() > largest->typical_size()) largest = &anchor;
  }
  if (largest != nullptr && !CostModel::may_repeat_in_tiles(shared, own))
    throw Obstacle{largest->origin};
}

}  // namespace headrace::passes
