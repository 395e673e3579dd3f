#pragma once

// Complex numbers as pairs of reals. No other pass, schedule or plan sees a complex dtype.

#include "passes/passes.h"

namespace headrace::passes {

/// The graph, and those nested in it, with no complex dtype left. A complex parameter or result has
/// the type of its pairs: see passes/complex/pairs.h.
ir::GraphPtr split_complex(const ir::GraphPtr& graph, DerivedConstants& derived);

}  // namespace headrace::passes
