#pragma once

// Finds the integers in weights that a graph computes from integers, or rounds to a grid.

#include "ir/nibbles.h"
#include "passes/precision/layer.h"

namespace headrace::passes {

/// Either nibbles, or weights[i][j] = (levels[i][j] + offsets[j]) * steps[j].
struct Levels {
  /// int8 in the weights' shape, or else the words of `nibbles`.
  ir::Value levels;
  std::optional<ir::Nibbles> nibbles = {};
  /// In the weights' dtype. Undefined if all are 1, or all 0.
  ir::Value steps = {};
  ir::Value offsets = {};
};

/// The graph only suggests the steps. Every weight is then checked against its level, and no value
/// is given unless all agree to within rounding.
std::optional<Levels> levels_of(const Layer& layer, bool allows_nibbles, PassContext& context);

}  // namespace headrace::passes
