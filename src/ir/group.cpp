#include "ir/group.h"

#include <algorithm>

namespace headrace::ir {

Id storage_of(const Graph& graph, Id id) {
  while (graph[id].prim == Prim::Reshape) id = graph[id].inputs[0];
  return id;
}

Id source_of(const Graph& graph, Id id) {
  while (graph[id].prim == Prim::Reshape || graph[id].prim == Prim::View) id = graph[id].inputs[0];
  return id;
}

int definition_of(const Graph& graph, const Group& group) {
  int definition = graph[group.anchor].definition;
  for (Id id : group.members) definition = std::max(definition, graph[id].definition);
  return definition;
}

Extent input_presence(const Graph& graph, const Node& node) {
  std::span<const Id> inputs = node.inputs;
  switch (node.prim) {
    case Prim::Reduce:
    case Prim::Dot:
    case Prim::Gather:
    case Prim::Pad: inputs = inputs.first(1); break;
    case Prim::DynamicUpdate: inputs = inputs.subspan(1, 1); break;
    case Prim::Scatter: inputs = inputs.subspan(2, 1); break;
    case Prim::Concat: break;
    default: return 1;
  }
  Extent presence = 1;
  for (Id input : inputs) {
    for (const Extent& extent : graph[input].type.shape) {
      if (extent.may_be_zero() && !exact_quotient(node.count * presence, extent))
        presence *= extent;
    }
  }
  return presence;
}

bool is_versioned(const Graph& graph, Id id) {
  const Node& source = graph[source_of(graph, id)];
  return source.prim == Prim::Constant && source.constant()->versioned() != nullptr;
}

Strided strided_of(const Graph& graph, const Node& view) {
  const ViewMap& map = view.view();
  const Extents source = strides_of(graph[view.inputs[0]].type.shape);
  Strided result;
  for (size_t axis = 0; axis < source.size(); ++axis)
    result.offset += map.start[axis] * source[axis];
  for (size_t j = 0; j < map.axis.size(); ++j) {
    const Extent& extent = view.type.shape[j];
    if (extent.is(1)) continue;
    const Extent stride = map.axis[j] < 0 ? 0 : map.step[j] * source[map.axis[j]];
    if (!result.extents.empty() && result.strides.back().is(stride * extent)) {
      result.extents.back() *= extent;
      result.strides.back() = stride;
    } else {
      result.extents.push_back(extent);
      result.strides.push_back(stride);
    }
  }
  return result;
}

}  // namespace headrace::ir
