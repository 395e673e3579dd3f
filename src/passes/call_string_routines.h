#pragma once

#include "ir/graph.h"

namespace headrace::passes {

/// Replaces the primitives that move, join or compare strings by calls to library code. It hides
/// their meaning from other passes, so it comes last.
ir::GraphPtr call_string_routines(const ir::GraphPtr& graph);

}  // namespace headrace::passes
