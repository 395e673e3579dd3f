#pragma once

// Transposes. A kernel that reads a tensor across its rows works on squares of positions: it loads
// each square a row at a time, and turns it in registers.

#include <optional>

#include "tile/emitter.h"

namespace headrace::tile {

/// Turns a square of vectors, whose side is a power of two.
void transpose(Exprs& square);

/// No value unless the group is a few cheap elementwise steps on a transposed tensor.
std::optional<Scheduled> schedule_squares(const IsolatedGroup& subject, const Options& options);

}  // namespace headrace::tile
