#pragma once

// What the graph shows of the values that a layer's input can take.

#include <optional>

#include "ir/build.h"

namespace headrace::passes {

/// Each element is `step` times a whole number from `low` to `high`, but for rounding, or else NaN.
struct Grid {
  float step = 1;
  float low = 0;
  float high = 0;
  bool may_be_nan = false;
};

/// The grid of a float32 or int32 value, if it comes from small integers or from a simulated
/// quantisation. Zero is always on it.
std::optional<Grid> grid_of(ir::Value x);

/// Whether no element can be below zero, as after a ReLU.
bool is_never_negative(ir::Value x);

}  // namespace headrace::passes
