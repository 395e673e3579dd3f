#pragma once

#include "ir/build.h"
#include "passes/passes.h"

namespace headrace::passes {

/// A convolution with a 3x3 filter or a 3x3 result, by Winograd's minimal filtering, or no value
/// where that would not be faster.
ir::Value winograd(ir::Value x, ir::Value filter, const ir::ConvSpec& spec, const Shape& result,
                   PassContext& context);

/// Whether a node is a convolution whose batch alone is open. Batches take few values, so the
/// methods that need numbers fix it, at the cost of a plan for each. Open heights and widths take
/// too many, so they stay open and do without those methods.
bool has_open_batch(const ir::Node& node);

/// False only if `winograd` would refuse the convolution, and any rows of it.
bool may_use_winograd(const Shape& filter, const ir::ConvSpec& spec, const Shape& result);

}  // namespace headrace::passes
