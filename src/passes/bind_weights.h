#pragma once

// Lets the passes treat variables as the weights that they are: see base/versioned.h.
//
//   before:  y = dot(x, w)       w is a parameter, which each call copies into panels
//   after:   y = dot(x, W)       W is a versioned constant, packed once for each value of w
//
// Precondition: each call gives the constant the value that it gives the parameter.

#include <map>

#include "ir/graph.h"

namespace headrace::passes {

/// Whether the parameter at each position is worth packing: products read it as their right
/// operand, and the packed forms would take no more memory than it does. A gradient reads weights
/// in two layouts, and they would probably change before either had been used twice.
std::vector<bool> product_weights(const ir::Graph& graph);

/// Replaces the reads of parameters, by position, here and in loops and branches.
ir::GraphPtr bind_weights(const ir::GraphPtr& graph, const std::map<int, ConstantPtr>& weights);

}  // namespace headrace::passes
