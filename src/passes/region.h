#pragma once

// Which region of each operand a region of a node needs. Every pass that tiles or narrows asks
// here, and builds what it has chosen with passes/parts.h.
//
//   y = conv3x3(x, stride 2, padding 1):  row p of y needs 3 rows of x from 2 * p - 1 on

#include <optional>

#include "ir/graph.h"

namespace headrace::passes {

/// The middle axis of a tensor seen as [rest, extent, inner]. Unlike an axis number, it survives a
/// reshape.
struct Axis {
  Extent extent;
  Extent inner;
  // Axes compare by the form of their extents, which records no guard.
  bool operator==(const Axis& other) const {
    return extent.is(other.extent) && inner.is(other.inner);
  }
  std::strong_ordering operator<=>(const Axis& other) const {
    const std::strong_ordering order = compare_forms(extent, other.extent);
    return order != 0 ? order : compare_forms(inner, other.inner);
  }
};

Axis axis_of(const Extents& shape, int dimension);
/// The dimension of `shape` within which the axis lies, or -1 if it spans several.
int dimension_holding(const Extents& shape, const Axis& axis);
/// The shape of `count` positions of an axis: `shape` with one dimension shorter, if one holds it.
Extents narrowed(const Extents& shape, const Axis& axis, const Extent& count);

/// Position p of a node needs `span` positions of an operand's `axis`, from `p * step + offset` on.
/// Those that lie outside the operand are padding.
struct Reach {
  Axis axis;
  int64_t step = 1;
  Extent offset = 0;
  int64_t span = 1;

  /// Whether position p needs the operand's position p, and no other.
  bool is_in_place() const { return step == 1 && offset.is(0) && span == 1; }
  /// The same, where the operand also has as many positions as the node's axis.
  bool is_aligned_with(const Axis& own) const {
    return is_in_place() && axis.extent.is(own.extent);
  }
  /// How many of the operand's positions `count` neighbouring ones need.
  Extent positions_for(const Extent& count) const { return (count - 1) * step + span; }
};

/// For each operand, its reach, or none if every position needs all of it.
using Reaches = std::vector<std::optional<Reach>>;

/// No value if the node mixes the axis's positions, has no operands, or has extents that are not
/// settled. It records no guard.
std::optional<Reaches> reaches_of(const ir::Graph& graph, const ir::Node& node, const Axis& axis);
/// The same, but with no value unless each reach is aligned with the axis.
std::optional<Reaches> aligned_reaches_of(const ir::Graph& graph, const ir::Node& node,
                                          const Axis& axis);

/// Whether the sizes of a call decide every extent, and none is zero in only some calls. Only such
/// extents may be compared and divided freely.
bool is_settled(const Extents& extents);
/// The same for a node, its operands and its nested graphs.
bool is_settled(const ir::Graph& graph, const ir::Node& node);
bool is_settled(const ir::Graph& graph);

}  // namespace headrace::passes
