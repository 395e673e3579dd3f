#pragma once

// Shared by the files that implement ir/build.h.

#include "ir/build.h"

namespace headrace::ir {

bool is_empty(const Extents& shape);
/// A constant of no elements.
Value empty(Graph& graph, const Type& type);

/// Adds `node` on `inputs`, which must belong to `graph`. A tensor of no elements becomes a
/// constant.
Value add_node(Graph& graph, Node node, const Values& inputs);

/// The scalar constant that `x` is, or that it broadcasts.
const Constant* splat_constant(Value x);

}  // namespace headrace::ir
