// A 1x1 convolution with a stride skips most pixels. If nothing else reads them, the layers before
// it need not compute them, as at the end of each stage of a residual network.
//
//   before:  y = relu(conv3x3(x, stride 1));  z = conv1x1(y, stride 2)
//   after:   y = relu(conv3x3(x, stride 2));  z = conv1x1(y, stride 1)
//
// Precondition: every user of a thinned node wants the same steps, and is an elementwise node or an
// unpadded 1x1 convolution. Any other user needs every pixel.

#include <algorithm>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;

/// For each spatial axis, the step between the pixels that are read. Empty if all are.
using Steps = Shape;

Shape strides_for(const Node& conv, const Steps& steps) {
  Shape strides = conv.conv().strides;
  for (size_t axis = 0; axis < steps.size(); ++axis) strides[axis] *= steps[axis];
  return strides;
}

Steps steps_read_by(const ir::Graph& graph, const Node& conv, const Steps& steps) {
  const ir::ConvSpec& spec = conv.conv();
  const Extents& filter = graph[conv.inputs[1]].type.shape;
  const Extents& image = graph[conv.inputs[0]].type.shape;
  Shape strides = strides_for(conv, steps);
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (!filter[axis].is(1) || spec.low[axis] > 0 || spec.high[axis] > 0 ||
        !always_at_most(strides[axis], image[axis + 1]))
      return {};
  }
  return std::ranges::max(strides) > 1 ? strides : Steps();
}

ir::Value sampled(ir::Value image, const Steps& steps) {
  for (int axis = 1; axis <= std::ssize(steps); ++axis)
    image = ir::slice_axis(image, axis, 0, ceil_div(image.extent(axis), steps[axis - 1]),
                           steps[axis - 1]);
  return image;
}

}  // namespace

ir::GraphPtr push_strides(const ir::GraphPtr& source) {
  const ir::Graph& graph = *source;
  std::vector<std::optional<Steps>> wanted(graph.size());
  const auto want = [&](Id id, const Steps& steps) {
    wanted[id] = !wanted[id] || wanted[id] == steps ? steps : Steps();
  };
  for (Id id : graph.results()) want(id, {});
  std::vector<Steps> computed(graph.size());
  bool pays = false;
  for (Id id = graph.size(); id-- > 0;) {
    const Node& node = graph[id];
    if (!wanted[id] && !node.effect) continue;
    const bool is_conv = node.prim == Prim::Conv;
    if (!node.known && (is_conv || node.prim == Prim::Map))
      computed[id] = wanted[id].value_or(Steps());
    if (is_conv) {
      pays = pays || !computed[id].empty();
      want(node.inputs[0], steps_read_by(graph, node, computed[id]));
      want(node.inputs[1], {});
    } else {
      for (Id input : node.inputs) want(input, computed[id]);
    }
  }
  if (!pays) return source;

  return rewrite(graph, [&](ir::Graph& out, Id id, ir::Values inputs) -> ir::Values {
    const Node& node = graph[id];
    if (node.prim == Prim::Conv) {
      ir::ConvSpec spec = node.conv();
      spec.strides = computed[node.inputs[0]].empty() ? strides_for(node, computed[id])
                                                      : Shape(spec.strides.size(), 1);
      return {ir::conv(inputs[0], inputs[1], std::move(spec))};
    }
    if (computed[id].empty()) return {};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (computed[node.inputs[i]].empty()) inputs[i] = sampled(inputs[i], computed[id]);
    }
    return {ir::rebuild(out, node, inputs)};
  });
}

}  // namespace headrace::passes
