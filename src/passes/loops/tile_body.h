#pragma once

// The two bodies into which `tile_loops` splits a loop's body: one for a tile of positions, and one
// for the states that follow from totals over all the positions.

#include "passes/loops/tile_division.h"

namespace headrace::passes {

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

/// The body of one tile's loop. Its states are, in order:
/// - the loop's, of which those that follow from totals are left unchanged;
/// - with a recurrence or an exit, the number of steps taken, as an int64;
/// - a record for each total;
/// - with banded checks, whether all have passed. The tile stops at the first that fails.
/// Its invariants are the tile's number, then with an exit the step that it must reach, and then
/// `invariants`.
struct TileBody {
  struct Invariant {
    int param;  ///< Of the old body.
    /// Set if it is a table of draws, of which the tile draws its own part before its first step.
    std::optional<Axis> axis;
  };
  ir::GraphPtr graph;
  std::vector<Invariant> invariants;
};
TileBody tile_body(const Loop& loop, const Division& division, const Tiling& tiling, Round round);

/// The body of the loop that runs once, after the tiles. Its states are the step within the round,
/// the old loop's condition, and the states that are not banded. Its invariants are a record for
/// each total, combined over the tiles, and then the loop's that it appends to `invariants`.
ir::GraphPtr recurrence_body(const Loop& loop, const Division& division, Round round,
                             std::vector<int>& invariants);

}  // namespace headrace::passes
