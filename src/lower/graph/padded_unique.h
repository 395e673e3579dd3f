#pragma once

// A sparse gradient is summed by Unique and UnsortedSegmentSum, and then scattered. The number of
// distinct indices differs at nearly every step, and a stage for each would be ruinous. So where
// nothing can observe that number, Unique's result is padded to the length of its input with
// negative indices, whose rows every scatter drops.

#include "lower/graph/program.h"

namespace headrace::lower {

/// Gives new rules to the Unique nodes of `block` that can be padded, and to their users.
void pad_uniques(Program& program, Block& block);

}  // namespace headrace::lower
