#pragma once

#include "tile/emitter.h"

namespace headrace::tile {

/// Emits a group whose anchor is a Scatter.
Scheduled emit_scatter(Emitter& emitter);

}  // namespace headrace::tile
