// A 1x1 convolution with a stride skips most pixels. If nothing else reads them, the layers before
// it need not compute them, as at the end of each stage of a residual network.
//
//   before:  y = relu(conv3x3(x, stride 1));  z = conv1x1(y, stride 2)
//   after:   y = relu(conv3x3(x, stride 2));  z = conv1x1(y, stride 1)
//
// Precondition: every user of a thinned node wants the same step, and is an elementwise node or a
// convolution that reads single pixels, as passes/region.h shows. Any other user needs every pixel.

#include <algorithm>

#include "passes/parts.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;

/// The step between the pixels of its images that a node reads, if it gives every `step`-th of its
/// own. No value if it cannot skip any.
std::optional<int64_t> step_read_by(const ir::Graph& graph, const Node& node, int dimension,
                                    int64_t step) {
  const Extents& shape = node.type.shape;
  if ((node.prim != Prim::Conv && node.prim != Prim::Map) || node.known ||
      dimension + 1 >= std::ssize(shape) || !always_at_most(2, shape[dimension]))
    return std::nullopt;
  const Axis axis = axis_of(shape, dimension);
  const std::optional<Reaches> reaches = reaches_of(graph, node, axis);
  // Open quotients that are taken in another order are equal, but have another form.
  if (!reaches || !reaches->front() || !reaches->front()->axis.extent.is_fixed())
    return std::nullopt;
  return operand_step(*reaches->front(), axis, step);
}

ir::GraphPtr push_along(const ir::GraphPtr& source, int dimension) {
  const ir::Graph& graph = *source;
  // For each node, the step between the pixels that are computed, or zero if nothing reads it.
  Shape steps(graph.size(), 0);
  const auto want = [&](Id id, int64_t step) {
    steps[id] = steps[id] == 0 || steps[id] == step ? step : 1;
  };
  for (Id id : graph.results()) want(id, 1);
  bool pays = false;
  for (Id id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (steps[id] == 0 && !node.effect) continue;
    const bool is_conv = node.prim == Prim::Conv;
    const std::optional<int64_t> read =
        is_conv || steps[id] > 1 ? step_read_by(graph, node, dimension, steps[id]) : std::nullopt;
    if (!read) steps[id] = 1;
    pays = pays || (is_conv && steps[id] > 1);
    for (size_t i = 0; i < node.inputs.size(); ++i)
      want(node.inputs[i], is_conv && i == 1 ? 1 : read.value_or(1));
  }
  if (!pays) return source;

  return rewrite(graph, [&](ir::Graph& out, Id id, const ir::Values& inputs) -> ir::Values {
    const Node& node = graph[id];
    if (steps[id] > 1) {
      const Range range = every(out, axis_of(node.type.shape, dimension), steps[id]);
      return {
          part_of_node(out, graph, node, range, [&](size_t i, const std::optional<Range>& inner) {
            return inner && steps[node.inputs[i]] == 1 ? take(inputs[i], *inner) : inputs[i];
          })};
    }
    if (node.prim != Prim::Conv || steps[node.inputs[0]] == 1) return {};
    ir::ConvSpec spec = node.conv();
    spec.strides[dimension - 1] = 1;
    spec.high[dimension - 1] = 0;
    return {ir::conv(inputs[0], inputs[1], std::move(spec), node.type.dtype)};
  });
}

}  // namespace

ir::GraphPtr push_strides(const ir::GraphPtr& source) {
  int spatial = 0;
  for (Id id = 0; id < source->size(); ++id) {
    const Node& node = (*source)[id];
    if (node.prim == Prim::Conv)
      spatial = std::max(spatial, static_cast<int>(node.conv().strides.size()));
  }
  ir::GraphPtr graph = source;
  for (int dimension = 1; dimension <= spatial; ++dimension) graph = push_along(graph, dimension);
  return graph;
}

}  // namespace headrace::passes
