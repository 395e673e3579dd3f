#pragma once

// How the values of a loop's body divide among tiles of positions.

#include <optional>

#include "passes/loops/loop.h"
#include "passes/parts.h"

namespace headrace::passes {

/// Thrown at the node that keeps a loop from being tiled.
struct Obstacle {
  ir::OriginPtr origin;
};

/// The positions that tiles share out. With `folds` above 1 they are seen as that many equal runs,
/// and a tile takes the same range of each: a path and its antithetic twin then lie in one tile.
struct Positions {
  Extent extent;
  int64_t folds;
  int64_t fewest;  ///< The least that `extent` may be.

  /// Whether no tile should repeat work on so many elements. It may record a guard.
  bool is_many(const Extent& count) const;
  /// The axis of the first dimension from `begin` on that holds the positions, if there is one.
  std::optional<Axis> axis_in(const Extents& shape, int64_t begin = 0) const;
  /// Whether a node combines all the positions, as a sum does, in a way that tiles can share.
  bool is_total(const ir::Graph& graph, const ir::Node& node) const;
  /// The axis of a total's operand along which it combines them.
  Axis axis_of_terms(const ir::Graph& graph, const ir::Node& total, int input) const;
};

/// For each node, whether no tile can compute it whole, given that of each parameter.
std::vector<bool> varying_nodes(const ir::Graph& graph, const std::vector<bool>& params,
                                const Positions& positions);

/// Throws the Obstacle that best explains why a node is needed whole.
[[noreturn]] void blocked(const ir::Graph& graph, const std::vector<bool>& varies,
                          const Positions& positions, ir::Id id);

/// A state is banded, with a part for each tile; or whole, and the same in every tile; or it
/// follows from totals. Throws Obstacle if the totals reach anything else but checks and the exit.
struct Division {
  Division(const Loop& loop, Positions shared);

  /// What the next value of a state needs, down to the totals.
  std::vector<ir::Id> needed_by(const Loop& loop, ir::Id root) const;

  Positions positions;
  std::vector<std::optional<Axis>> axes;  ///< For each state.
  std::vector<bool> varies;               ///< For each node.
  /// The nodes that combine all positions, such as a sum, on behalf of a state.
  std::vector<ir::Id> totals;
  /// Whether any state is neither banded nor whole.
  bool has_recurrence = false;
  /// Whether the condition depends on the positions. It then holds just if it holds in some tile.
  bool has_exit = false;
  /// Whether a check depends on the positions. Each then passes just if it passes in every tile.
  bool has_banded_checks = false;
};

/// Tiles of `length` positions of each fold. `first` is zero, but for a last, shorter tile.
struct Tiling {
  Extent first;
  Extent length;
  Extent count;

  /// One tile's part of a tensor.
  ir::Value part(ir::Value whole, const Axis& axis, ir::Value tile) const;
};

}  // namespace headrace::passes
