#pragma once

// A model is saved by running the save ops of its own graph, which know each checkpoint key.

#include "lower/op.h"

namespace headrace::lower {

bool is_save_op(std::string_view op);
/// Adds the op's tensors to Resources::saved. It is not in the op table, so that a graph cannot
/// save unless its caller asks.
const OpDef& save_op();

}  // namespace headrace::lower
