#pragma once

// Lets a loop be tiled although a total over all its positions may end it, as in
// `if reduce_any(x > barrier): break`. Tiles run some steps on the assumption that it does not, and
// the totals show afterwards whether that held. If it did not, the tiles run again from the start
// of the round, up to the step before the exit. The loop as it was written then takes that step.
//
//   before:  for t: { x = f(x);  if any(x > b): break;  y = y + x }
//   after:   for each round:  for t in round: { x = f(x);  alarm[t] = any(x > b);  y = y + x }
//                             if an alarm rang: go back, and stop short of it
//            for the remaining t: the body as before
//
// Precondition: the steps past the exit can do no harm. The body has no loop and no library call,
// and no effect but checks. A check that would fail rings the alarm, so its error is raised by the
// loop as it was written, and only if that reaches it.

#include "passes/loops/tile_division.h"

namespace headrace::passes {

/// Builds a loop in a graph, and gives the last value of each state.
using LoopBuilder = std::function<ir::Values(ir::Graph& out, const Loop& loop)>;

/// The last value of each state. `tile` builds a round's loop. Throws Obstacle if `tile` does, if
/// no total ends the loop, or if the precondition fails.
ir::Values speculate(ir::Graph& out, const Loop& loop, const Positions& positions,
                     const LoopBuilder& tile);

}  // namespace headrace::passes
