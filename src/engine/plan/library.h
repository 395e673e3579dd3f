#pragma once

#include "ir/graph.h"

namespace headrace::engine {

/// Runs a node for which no code is generated, and which has no nested graph. For a Check, this is
/// the thrower, and takes the details alone.
ir::ExternFn library_call(const ir::Node& node);

}  // namespace headrace::engine
