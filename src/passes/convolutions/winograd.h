#pragma once

#include "ir/build.h"
#include "passes/passes.h"

namespace headrace::passes {

/// False only if `winograd` would refuse the convolution, and any rows of it. It records no guard.
bool may_use_winograd(const ir::Graph& graph, const ir::Node& conv);

/// A convolution with a 3x3 filter or a 3x3 result, by Winograd's minimal filtering, or no value
/// where that would not be faster. `conv` is one that `may_use_winograd`, and the operands are the
/// copies of its own.
ir::Value winograd(const ir::Node& conv, ir::Value x, ir::Value filter, PassContext& context,
                   const ImageScale& scale);

}  // namespace headrace::passes
