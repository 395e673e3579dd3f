#include "passes/caches/movement.h"

#include "passes/cost_model.h"

namespace headrace::passes {

using ir::Prim;

std::span<const ir::Id> moved_by(const ir::Node& node) {
  const std::span<const ir::Id> inputs = node.inputs;
  switch (node.prim) {
    case Prim::Reshape:
    case Prim::View:
    case Prim::Gather:
    case Prim::DynamicSlice: return inputs.first(1);
    case Prim::DynamicUpdate: return inputs.first(2);
    case Prim::Concat: return inputs;
    default: return inputs.first(node.prim == Prim::Map && node.fn == ir::Fn::Cast ? 1 : 0);
  }
}

std::optional<std::vector<Axis>> axes_before(const ir::Graph& graph, const ir::Node& node,
                                             const Axis& axis) {
  const size_t moved = moved_by(node).size();
  const std::optional<Reaches> reaches =
      moved > 0 ? aligned_reaches_of(graph, node, axis) : std::nullopt;
  if (!reaches) return std::nullopt;
  std::vector<Axis> axes;
  for (size_t i = 0; i < reaches->size(); ++i) {
    const std::optional<Reach>& reach = (*reaches)[i];
    if (reach.has_value() != (i < moved)) return std::nullopt;
    if (reach) axes.push_back(reach->axis);
  }
  return axes;
}

int dimension_of(const Extents& shape, const Axis& axis) {
  for (int dimension = 0; dimension < std::ssize(shape); ++dimension) {
    if (axis_of(shape, dimension) == axis) return dimension;
  }
  return -1;
}

bool is_dominated_by(const ir::Graph& graph, const ir::Node& dot, int operand) {
  const ir::Node& other = graph[dot.inputs[1 - operand]];
  // A sum of 16-bit floats that was made in parts would be rounded once for each.
  return size_of(dot.type.dtype) >= 4 && !other.known && is_settled(graph, dot) &&
         CostModel::is_small_part(std::max(other.typical_size(), dot.typical_size()),
                                  graph[dot.inputs[operand]].typical_size());
}

}  // namespace headrace::passes
