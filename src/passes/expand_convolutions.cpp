// Turns each convolution into a product or a reduction over a view of its windows.
//
//   before:  y = conv(x[1, 8, 8, 3], w[3, 3, 3, 16])
//   after:   y = dot(windows(pad(x)) as [64, 27], w as [27, 16])
//
// Precondition: none for that form, which only reorders each sum. Winograd's method takes its place
// only where the result tolerates noise.

#include "passes/noise.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/winograd.h"

namespace headrace::passes {
namespace {

using ir::Value;

Value expanded(Value x, Value filter, const ir::ConvSpec& spec, const Extents& result) {
  const int spatial = x.rank() - 2;
  const Shape window = subshape(filter.shape(), 0, spatial);
  const bool channels_outermost =
      spec.groups == 1 && x.prim() == ir::Prim::View && x.node().view().axis.back() == 0;
  // Padding is stored, so it is done in the order in which the image lies.
  const auto exchanged = [&](Value image) {
    return channels_outermost ? ir::move_axis(ir::move_axis(image, -1, 0), 1, -1) : image;
  };
  const Value padded = exchanged(ir::pad(exchanged(x), joined(joined({0}, spec.low), Extents{0}),
                                         joined(joined({0}, spec.high), Extents{0}), 0));
  // [batch, positions..., channels, window...]
  const Value patches = ir::windows(padded, 1, window, spec.strides, spec.dilations);
  const int64_t inputs = filter.dim(-2);
  const int64_t outputs = filter.dim(-1) / spec.groups;

  if (inputs == 1 && spec.groups > 1) {
    const Value weights =
        ir::reshape(ir::move_axis(filter, -1, 0), joined({spec.groups, outputs}, window));
    Shape axes;
    for (int back = spatial; back > 0; --back) axes.push_back(-back);
    return ir::reshape(
        ir::reduce(ir::Fn::Add, ir::expand_dims(patches, spatial + 2) * weights, axes), result);
  }
  const int64_t taps = element_count(window);
  if (channels_outermost) {
    // The channels lie outermost in memory, as they do in a filter's gradient, so the sum runs that
    // way.
    const Value left = ir::reshape(ir::move_axis(patches, 0, spatial), {-1, inputs * taps});
    const Value product = ir::dot(left, ir::reshape(ir::move_axis(filter, -2, 0), {-1, outputs}));
    return ir::move_axis(
        ir::reshape(product, joined(subshape(result, 1, spatial + 1), Extents{result[0], outputs})),
        spatial, 0);
  }
  const Value rows =
      ir::reshape(ir::move_axis(patches, spatial + 1, -1), {-1, taps, spec.groups, inputs});
  const Value left = ir::reshape(ir::move_axis(rows, 2, 0), {spec.groups, -1, taps * inputs});
  const Value right =
      ir::move_axis(ir::reshape(filter, {taps * inputs, spec.groups, outputs}), 1, 0);
  return ir::reshape(ir::move_axis(ir::dot(left, right), 0, 1), result);
}

}  // namespace

ir::GraphPtr expand_convolutions(const ir::GraphPtr& graph, PassContext& context,
                                 Placement placement) {
  std::vector<bool> tolerant;
  const auto applies = [](const ir::Node& node) { return node.prim == ir::Prim::Conv; };
  return rewrite_where(
      graph, applies, [&](ir::Graph&, ir::Id id, const ir::Values& inputs) -> ir::Values {
        const ir::Node& node = (*graph)[id];
        const Extents& shape = node.type.shape;
        if ((inputs[0].extents().is_fixed() || has_open_batch(node)) &&
            may_use_winograd(inputs[1].shape(), node.conv(), shape.example())) {
          if (tolerant.empty()) tolerant = tolerates_noise(*graph, placement.gives_final_results);
          const Value fast =
              tolerant[id] ? winograd(inputs[0], inputs[1], node.conv(), node.shape(), context)
                           : Value();
          if (fast.defined()) {
            log_firing("winograd");
            return {fast};
          }
        }
        return {expanded(inputs[0], inputs[1], node.conv(), shape)};
      });
}

}  // namespace headrace::passes
