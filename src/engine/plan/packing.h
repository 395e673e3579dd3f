#pragma once

#include "passes/passes.h"

namespace headrace::engine {

/// The constant operand `id` of a Dot, [batch, k, n], as
/// [batch][n / width][k / terms][width][terms] with zeros past the last column. It is packed once
/// for all of a model's plans, and its plain form is released. A variable's is packed once for each
/// of its values.
ConstantPtr packed_operand(const ir::Graph& graph, ir::Id id, int width, int terms,
                           passes::PassContext& context);

}  // namespace headrace::engine
