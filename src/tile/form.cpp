#include "tile/form.h"

#include <numeric>

#include "base/elements.h"

namespace headrace::tile {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;

// The first input of such a node is what its buffer already holds, so the kernel does not read it.
bool works_in_place(const Node& node) {
  return node.prim == Prim::DynamicUpdate || node.prim == Prim::Scatter;
}

}  // namespace

int64_t known_factor(const ir::Graph& graph, Id id) {
  const Node& node = graph[id];
  if (node.type != ir::Type{DType::I64, {}}) return 1;
  if (node.prim == Prim::Constant)
    return std::abs(to_ints(node.constant()->tensor())[0] % (int64_t{1} << 31));
  if (node.prim != Prim::Map || node.fn != ir::Fn::Mul ||
      graph[node.inputs[1]].prim != Prim::Constant)
    return 1;
  // Only powers of two survive a product that wraps.
  return std::gcd(known_factor(graph, node.inputs[1]), int64_t{64});
}

Form::Form(const ir::Graph& graph, const ir::Group& group) : graph_(graph), group_(group) {
  key_.add(static_cast<int64_t>(group.kind))
      .add_extent(group.row_length)
      .add(std::ssize(group.inputs));
  for (const ir::Group::Input& input : group.inputs) {
    const Node& node = graph[input.node];
    const InputFacts& facts = facts_.emplace_back(InputFacts{
        .is_constant = node.prim == Prim::Constant, .factor = known_factor(graph, input.node)});
    key_.add(node.type).add(facts.is_constant ? 1 : 0).add(facts.factor);
    numbers_[input.node] = parameters_++;
  }
  if (works_in_place(graph[group.anchor])) ++parameters_;
  Shape roles = {number(group.anchor), std::ssize(group.outputs)};
  for (Id id : group.outputs) roles.push_back(number(id));
  for (Id id : group.members) roles.push_back(number(id));
  key_.add(std::ssize(computed_));
  for (Id id : computed_) {
    const Node& node = graph[id];
    key_.add(node).add(std::ssize(node.inputs));
    for (size_t i = works_in_place(node) ? 1 : 0; i < node.inputs.size(); ++i)
      key_.add(numbers_.at(node.inputs[i]));
  }
  key_.add(roles);
}

Id Form::number(Id id) {
  if (const auto known = numbers_.find(id); known != numbers_.end()) return known->second;
  const Node& node = graph_[id];
  for (size_t i = works_in_place(node) ? 1 : 0; i < node.inputs.size(); ++i) number(node.inputs[i]);
  computed_.push_back(id);
  return numbers_[id] = parameters_ + static_cast<Id>(computed_.size()) - 1;
}

IsolatedGroup Form::isolated() const {
  const auto copy = std::make_shared<ir::Graph>();
  ir::Group group{
      .kind = group_.kind, .anchor = numbers_.at(group_.anchor), .row_length = group_.row_length};
  for (const ir::Group::Input& input : group_.inputs)
    group.inputs.push_back({copy->add_param(graph_[input.node].type).id(), false});
  if (works_in_place(graph_[group_.anchor])) copy->add_param(graph_[group_.anchor].type);
  for (Id id : computed_) {
    Node node = graph_[id];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      node.inputs[i] =
          i == 0 && works_in_place(node) ? parameters_ - 1 : numbers_.at(node.inputs[i]);
    }
    const Id added = copy->add(std::move(node)).id();
    HR_ASSERT(added == numbers_.at(id));
  }
  for (Id id : group_.outputs) group.outputs.push_back(numbers_.at(id));
  for (Id id : group_.members) group.members.push_back(numbers_.at(id));
  return {copy, std::move(group), facts_};
}

}  // namespace headrace::tile
