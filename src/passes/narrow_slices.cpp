// Computes only the part of a tensor that is read. A classifier reads one token of its last layer,
// for example, so the other tokens' products are dead.
//
//   before:  y = relu(x[128, 768] @ w);  z = y[0:1]
//   after:   z = relu(x[0:1] @ w)
//
// Precondition: every user of a narrowed node reads the same part, and the node is one for which
// passes/region.h shows that it needs the same part of its operands. Any other user needs it whole.

#include "passes/parts.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;

struct Part {
  Axis axis;
  Extent start;
  int64_t count;
  bool operator==(const Part& other) const {
    return axis == other.axis && start.is(other.start) && count == other.count;
  }
};

/// What a node's users read of it: one part, if they all read the same.
struct Demand {
  bool is_read = false;
  std::optional<Part> part;

  void add(const std::optional<Part>& wanted) {
    part = !is_read || part == wanted ? wanted : std::nullopt;
    is_read = true;
  }
};

// The last token of a sequence of open length is a DynamicSlice, whose start is a size.
std::optional<Part> part_at_open_start(const ir::Graph& graph, const Node& slice) {
  const Node& start = graph[slice.inputs[1]];
  const Extents& source = graph[slice.inputs[0]].type.shape;
  const Extent& count = slice.type.shape[slice.axis()];
  if (start.prim != Prim::Size || start.size_value().depends_on_data() || !count.is_fixed() ||
      2 * count.fixed() > source[slice.axis()].typical())
    return std::nullopt;
  return Part{axis_of(source, slice.axis()), start.size_value(), count.fixed()};
}

// The source axis of which a view reads at most half, and that part of it.
std::optional<std::pair<int, Part>> part_read_by(const ir::Graph& graph, const Node& view) {
  const Extents& source = graph[view.inputs[0]].type.shape;
  const ir::ViewMap& map = view.view();
  for (int axis = 0; axis < std::ssize(source); ++axis) {
    Extent low = map.start[axis];
    Extent high = low;
    for (size_t j = 0; j < map.axis.size(); ++j) {
      if (map.axis[j] == axis)
        (map.step[j] < 0 ? low : high) += map.step[j] * (view.type.shape[j] - 1);
    }
    if (!low.is_fixed() || !high.is_fixed()) continue;
    const int64_t count = high.fixed() - low.fixed() + 1;
    if (2 * count <= source[axis].typical())
      return std::pair(axis, Part{axis_of(source, axis), low.fixed(), count});
  }
  return std::nullopt;
}

std::optional<Part> along(const std::optional<Reach>& reach, const Part& part) {
  return reach ? std::optional(Part{reach->axis, part.start, part.count}) : std::nullopt;
}

}  // namespace

ir::GraphPtr narrow_slices(const ir::GraphPtr& source) {
  const ir::Graph& graph = *source;
  std::vector<Demand> demands(graph.size());
  for (Id id : graph.results()) demands[id].add(std::nullopt);
  bool pays = false;
  for (Id id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    std::optional<Part>& part = demands[id].part;
    if (!demands[id].is_read && !node.effect) continue;
    const std::optional<Reaches> reaches =
        part && !node.known ? aligned_reaches_of(graph, node, part->axis) : std::nullopt;
    if (part && reaches) {
      pays = pays || node.prim == Prim::Dot;
      for (size_t i = 0; i < node.inputs.size(); ++i)
        demands[node.inputs[i]].add(along((*reaches)[i], *part));
      continue;
    }
    part.reset();
    if (node.prim == Prim::DynamicSlice) {
      demands[node.inputs[0]].add(part_at_open_start(graph, node));
      demands[node.inputs[1]].add(std::nullopt);
      continue;
    }
    const auto read = node.prim == Prim::View ? part_read_by(graph, node) : std::nullopt;
    for (Id input : node.inputs)
      demands[input].add(read ? std::optional(read->second) : std::nullopt);
  }
  if (!pays) return source;

  // A node with a part in `demands` is replaced by that part alone.
  return rewrite(graph, [&](ir::Graph& out, Id id, const ir::Values& inputs) -> ir::Values {
    const Node& node = graph[id];
    if (const std::optional<Part>& part = demands[id].part) {
      const Range range{part->axis, ir::integer(out, DType::I64, part->start), part->count};
      return {
          part_of_node(out, graph, node, range, [&](size_t i, const std::optional<Range>& inner) {
            return inner && !demands[node.inputs[i]].part ? take(inputs[i], *inner) : inputs[i];
          })};
    }
    if (node.prim == Prim::DynamicSlice && demands[node.inputs[0]].part) return {inputs[0]};
    if (node.prim != Prim::View || !demands[node.inputs[0]].part) return {};
    const auto read = part_read_by(graph, node);
    HR_ASSERT(read.has_value());
    ir::ViewMap map = node.view();
    map.start[read->first] -= read->second.start.fixed();
    return {ir::view(inputs[0], node.type.shape, std::move(map))};
  });
}

}  // namespace headrace::passes
