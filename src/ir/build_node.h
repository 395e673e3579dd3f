#pragma once

// Shared by the files that implement ir/build.h.

#include "ir/build.h"

namespace headrace::ir {

bool is_empty(const Extents& shape);
/// A tensor of no elements: a constant or, if another of its extents is open, a broadcast.
Value empty(Graph& graph, const Type& type);

/// Whether a padding, which may be negative, is small enough to compute with.
inline bool is_margin(const Extent& padding) {
  return padding.example() >= -kMaxElements && padding.example() <= kMaxElements;
}

/// Adds `node` on `inputs`, which must belong to `graph`. A tensor of no elements becomes
/// `empty`.
Value add_node(Graph& graph, Node node, const Values& inputs);

/// The scalar constant that `x` is, or that it broadcasts.
const Constant* splat_constant(Value x);

}  // namespace headrace::ir
