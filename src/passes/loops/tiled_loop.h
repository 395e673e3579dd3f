#pragma once

// Builds the loops that take the place of one that `tile_loops` has chosen to tile.

#include "passes/cost_model.h"
#include "passes/loops/tile_body.h"

namespace headrace::passes {

class TiledLoop {
 public:
  /// Tiles have `length` positions of each fold. Throws Obstacle if the loop cannot be tiled so.
  TiledLoop(const Loop& loop, Positions positions, int64_t length, const CostModel& costs);

  /// The last value of each state.
  ir::Values build(ir::Graph& out) const;

 private:
  /// Where the tiles of one tiling stand, if they do not all stop at the same step.
  struct Progress {
    ir::Value steps;  ///< For each tile.
    ir::Value goal;   ///< The step that the loop is known to reach.
  };
  /// What the tiles of one tiling give.
  struct Tiles {
    /// Those that `comes_from_tiles`. Banded ones are [rest, positions, inner]. With an exit, whole
    /// ones have a row for each tile.
    ir::Values states;
    ir::Value steps;     ///< With an exit: for each tile.
    ir::Values records;  ///< As [tile, step, ...].
    ir::Value passed;    ///< Whether their banded checks did.
  };
  struct Outcome {
    ir::Values state;
    ir::Value passed;
    ir::Value proceed = {};  ///< Whether another round follows. Undefined without a recurrence.
  };

  Round choose_round(const Extent& tiles, int64_t most_terms) const;
  bool comes_from_tiles(size_t state) const;
  int64_t trips_in_round() const { return round_.is_limit ? -1 : loop_.trips; }
  ir::Values states_of(const ir::Values& arguments) const;

  Tiles run_tiles(size_t which, ir::Value proceed, const ir::Values& arguments,
                  const Progress& progress) const;
  ir::Value joined_state(size_t state, const std::vector<Tiles>& tiles) const;
  Outcome run_round(ir::Value proceed, const ir::Values& arguments) const;
  Outcome run_rounds(ir::Graph& out) const;
  Outcome run_until_exit(ir::Graph& out) const;
  void replay_unless(ir::Value passed) const;

  const Loop& loop_;
  Division division_;
  std::vector<Tiling> tilings_;
  Round round_{};
  std::vector<TileBody> bodies_;  ///< One for each of `tilings_`.
};

}  // namespace headrace::passes
