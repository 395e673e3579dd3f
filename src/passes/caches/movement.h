#pragma once

// Follows an axis through the nodes that only move elements, as a cache of keys is moved between a
// loop's state and the product that reads it.

#include "passes/region.h"

namespace headrace::passes {

/// The operands whose elements a node moves, if that is all it does. Indices and offsets are not
/// among them. A cast counts as a move.
std::span<const ir::Id> moved_by(const ir::Node& node);

/// For each of those operands, the axis whose positions become those of the node's `axis`, one for
/// one. No value if some operand has no such axis.
std::optional<std::vector<Axis>> axes_before(const ir::Graph& graph, const ir::Node& node,
                                             const Axis& axis);

/// The dimension of `shape` that is exactly this axis, or -1.
int dimension_of(const Extents& shape, const Axis& axis);

/// Whether to read `operand` (0 or 1) is most of a product's work, as it is for one query and many
/// keys. The other operand is then no weight, so it can be sliced freely.
bool is_dominated_by(const ir::Graph& graph, const ir::Node& dot, int operand);

}  // namespace headrace::passes
