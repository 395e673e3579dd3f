#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/winograd.h"

namespace headrace::passes {
namespace {

using ir::Value;

Value expanded(Value x, Value filter, const ir::ConvSpec& spec, const Shape& result) {
  const int spatial = x.rank() - 2;
  const Shape window = subshape(filter.shape(), 0, spatial);
  const Value padded = ir::pad(x, joined(joined({0}, spec.low), Shape{0}), joined(joined({0}, spec.high), Shape{0}), 0);
  // [batch, positions..., channels, window...]
  const Value patches = ir::windows(padded, 1, window, spec.strides, spec.dilations);
  const int64_t inputs = filter.dim(-2);
  const int64_t outputs = filter.dim(-1) / spec.groups;

  if (inputs == 1 && spec.groups > 1) {
    const Value weights = ir::reshape(ir::move_axis(filter, -1, 0), joined({spec.groups, outputs}, window));
    Shape axes;
    for (int back = spatial; back > 0; --back) axes.push_back(-back);
    return ir::reshape(ir::reduce(ir::Fn::Add, ir::expand_dims(patches, spatial + 2) * weights, axes), result);
  }
  const int64_t taps = element_count(window);
  const Value rows = ir::reshape(ir::move_axis(patches, spatial + 1, -1), {-1, taps, spec.groups, inputs});
  const Value left = ir::reshape(ir::move_axis(rows, 2, 0), {spec.groups, -1, taps * inputs});
  const Value right = ir::move_axis(ir::reshape(filter, {taps * inputs, spec.groups, outputs}), 1, 0);
  return ir::reshape(ir::move_axis(ir::dot(left, right), 0, 1), result);
}

}  // namespace

ir::GraphPtr expand_convolutions(const ir::GraphPtr& graph, Context& context) {
  const auto applies = [](const ir::Node& node) { return node.prim == ir::Prim::Conv; };
  return rewrite_where(graph, applies, [&](ir::Graph&, ir::Id id, const ir::Values& inputs) -> ir::Values {
    const ir::Node& node = (*graph)[id];
    const Value fast = winograd(inputs[0], inputs[1], node.conv(), node.type.shape, context);
    return {fast.defined() ? fast : expanded(inputs[0], inputs[1], node.conv(), node.type.shape)};
  });
}

}  // namespace headrace::passes
