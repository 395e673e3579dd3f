#pragma once

// The two bodies into which `tile_loops` splits a loop's body: one for a tile of positions, and one
// for the states that follow from totals over all the positions.

#include <optional>

#include "passes/loop.h"
#include "passes/parts.h"

namespace headrace::passes {

/// Thrown at the node that keeps a loop from being tiled.
struct Obstacle {
  ir::OriginPtr origin;
};

/// How the states of a loop divide along an axis of `extent` positions, which are at least
/// `fewest`. A state is banded, with a part for each tile; or whole, and the same in every tile; or
/// it follows from totals.
struct Division {
  Division(const Loop& loop, const Extent& positions, int64_t fewest);

  /// Whether no tile should repeat work on so many elements. It may record a guard.
  bool is_many(const Extent& count) const;

  Extent extent;
  int64_t many;                           ///< The fewest positions that `extent` may have.
  std::vector<std::optional<Axis>> axes;  ///< For each state.
  std::vector<bool> varies;               ///< For each node, whether no tile can compute it whole.
  /// The nodes that combine all positions, such as a sum, on behalf of a state.
  std::vector<ir::Id> totals;
  /// Whether any state is neither banded nor whole.
  bool has_recurrence = false;
};

/// Tiles of `length` positions. `first` is zero, but for a last, shorter tile.
struct Tiling {
  Extent first;
  Extent length;
  Extent count;

  /// One tile's part of a tensor.
  ir::Value part(ir::Value whole, const Axis& axis, ir::Value tile) const;
};

/// How many steps run before the tiles' terms of each total are combined.
struct Round {
  int64_t steps;
  /// Whether the loop may go on past those steps, so that its bodies must stop there.
  bool is_limit;
};

/// The type in which a total's terms are recorded, a row for each step of a round.
ir::Type record_type(const ir::Node& total, Round round);
/// How the terms from two tiles combine.
ir::Fn combiner_of(const ir::Node& total);

/// The body of one tile's loop. Its states are the loop's and, if there is a recurrence, the step
/// within the round and a record for each total. Its invariants are the loop's and the tile's
/// number. States that follow from totals are left unchanged.
ir::GraphPtr tile_body(const Loop& loop, const Division& division, const Tiling& tiling,
                       Round round);

/// The body of the loop that runs once, after the tiles. Its states are the step within the round,
/// the old loop's condition, and the states that are not banded. Its invariants are the loop's and
/// a record for each total, combined over the tiles.
ir::GraphPtr recurrence_body(const Loop& loop, const Division& division, Round round);

}  // namespace headrace::passes
