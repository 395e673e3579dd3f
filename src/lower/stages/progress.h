#pragma once

// Moves items out of one stage's scratch graph and into the next one's.

#include "lower/stages/stage.h"

namespace headrace::lower {

/// Finishes `progress`, whose entries still point into `scratch`, and gives the values that the
/// next stage must be given. `variable_of` names the variable that a value can be read from again,
/// if there is one.
Values detach(BlockProgress& progress, ir::Graph& scratch, const Values& demanded,
              const std::function<State*(Value)>& variable_of);

/// The entries of `progress` in a new scratch graph, given a value for each of its `crossings`.
std::vector<BlockProgress::Entry> attach(const BlockProgress& progress, ir::Graph& scratch,
                                         const Values& crossings);

/// The start of a nested block that runs in stages of its own. The parameters in `open_slots` take
/// tensors of any shapes, which follow the values that this appends to `carried`.
ProgressPtr start_of_nested(const Block& block, ir::Graph& scratch, const Items& arguments,
                            std::vector<Slot> open_slots, Values& carried);

}  // namespace headrace::lower
