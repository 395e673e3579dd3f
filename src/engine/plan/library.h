#pragma once

#include "ir/graph.h"

namespace headrace::engine {

/// What runs a node for which no code is generated.
Routine routine_of(const ir::Node& node);
/// What gives the result of a node whose input is empty: see ir::input_presence. For a Pad it takes
/// the value to pad with, for an update or a scatter the first input, and otherwise nothing.
Routine filler_of(const ir::Node& node);

}  // namespace headrace::engine
