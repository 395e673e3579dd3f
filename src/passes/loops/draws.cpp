#include "passes/loops/draws.h"

#include <algorithm>

#include "ir/group.h"
#include "passes/parts.h"

namespace headrace::passes {
namespace {

using ir::Prim;
using ir::Value;

// A search gives up after this many nodes, which also bounds the work that is moved.
constexpr int kMostVisits = 48;
// A tile takes a run of each part, and more parts would make those too short.
constexpr int64_t kMostParts = 4;

bool is_cheap(Value x) {
  const Prim prim = x.prim();
  if (!ir::is_generated(x.dtype())) return false;
  // Any other Concat would keep the loop that it enters from being tiled.
  if (prim == Prim::Concat) return equal_parts(x.graph(), x.node(), x.extent(x.node().axis())) > 1;
  return prim == Prim::Map || prim == Prim::View || prim == Prim::Reshape;
}

std::optional<Axis> find_draws(Value x, const Axis& axis, int& visits) {
  if (x.prim() == Prim::Random) return axis;
  if (++visits > kMostVisits || !is_cheap(x)) return std::nullopt;
  const Reaches reaches = aligned_reaches_of(x.graph(), x.node(), axis).value_or(Reaches());
  for (int input = 0; input < std::ssize(reaches); ++input) {
    const std::optional<Reach>& reach = reaches[input];
    if (!reach) continue;
    if (auto found = find_draws(x.input(input), reach->axis, visits)) return found;
  }
  return std::nullopt;
}

int64_t find_equal_parts(Value x, const Extent& extent, int& visits) {
  if (++visits > kMostVisits || !is_cheap(x)) return 1;
  int64_t parts = equal_parts(x.graph(), x.node(), extent);
  for (int input = 0; parts == 1 && input < std::ssize(x.node().inputs); ++input)
    parts = find_equal_parts(x.input(input), extent, visits);
  return parts;
}

}  // namespace

std::optional<Axis> axis_of_draws(Value table, const Axis& axis) {
  int visits = 0;
  return find_draws(table, axis, visits);
}

int64_t equal_parts(const ir::Graph& graph, const ir::Node& node, const Extent& extent) {
  if (node.prim != Prim::Concat || !node.type.shape[node.axis()].is(extent)) return 1;
  const auto is_alike = [&](ir::Id part) { return graph[part].type == graph[node.inputs[0]].type; };
  const int64_t parts = std::ssize(node.inputs);
  return parts <= kMostParts && std::ranges::all_of(node.inputs, is_alike) ? parts : 1;
}

int64_t equal_parts_beneath(Value table, const Extent& extent) {
  int visits = 0;
  return find_equal_parts(table, extent, visits);
}

Value DrawCutter::part(Value table, const Axis& axis) {
  if (const auto known = parts_.find({table.id(), axis}); known != parts_.end())
    return known->second;
  ir::Graph& out = nest_.graph();
  const auto operand = [&](size_t input, const std::optional<Range>& range) {
    const Value x = table.input(static_cast<int>(input));
    return range ? part(x, range->axis) : nest_.imported(x);
  };
  Value made;
  if (table.prim() == Prim::Random) {
    const ir::Values words = {operand(0, {}), operand(1, {}), operand(2, {})};
    out.set_origin(table.node().origin);
    made = take_(ir::rebuild(out, table.node(), words), axis);
  } else if (axis_of_draws(table, axis)) {
    // Aligned reaches pass the first position on without looking at it.
    made = part_of_node(out, table.graph(), table.node(), {axis, {}, count_}, operand);
  } else {
    made = take_(nest_.imported(table), axis);
  }
  return parts_[{table.id(), axis}] = made;
}

}  // namespace headrace::passes
