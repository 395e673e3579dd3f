#pragma once

// F(m, 3) evaluates a tile of m + 2 inputs and the filter at m + 2 points, multiplies, and
// interpolates m outputs. These are its transforms, for m = 2 and m = 4.

#include "ir/build.h"
#include "passes/passes.h"

namespace headrace::passes::transforms {

using Transform = ir::Values (*)(const ir::Values&);

/// Takes four or six inputs to as many points.
ir::Values evaluate(const ir::Values& d);
/// Takes four or six points to two fewer outputs.
ir::Values interpolate(const ir::Values& m);
/// The transpose of `interpolate` for four outputs, which takes their gradients to the points.
ir::Values spread(const ir::Values& y);
/// The transpose of `evaluate` for six inputs, which takes the points' gradients to them.
ir::Values collect(const ir::Values& m);

/// Applies a transform to the rows and then the columns of a square, given row by row.
ir::Values in_both_directions(ir::Values square, size_t side, Transform transform);

/// The weight of each of the nine taps at each pair of points, as [side * side, 9].
ir::Value filter_matrix(ir::Graph& graph, int64_t side);
/// A 3x3 filter at each pair of points, as [side * side, inputs, outputs].
ir::Value transformed_filter(ir::Value filter, int64_t side, PassContext& context);

}  // namespace headrace::passes::transforms
