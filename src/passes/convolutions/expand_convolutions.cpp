// Turns each convolution into a product or a reduction over a view of its windows.
//
//   before:  y = conv(x[1, 8, 8, 3], w[3, 3, 3, 16])
//   after:   y = dot(windows(pad(x)) as [64, 27], w as [27, 16])
//
// Precondition: none for that form, which only reorders each sum. Winograd's method takes its place
// only where the result tolerates noise.

#include "ir/headroom.h"
#include "passes/convolutions/noise.h"
#include "passes/convolutions/winograd.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Value;

/// [batch, positions..., channels, window...], where the window may be open.
Value patches_of(Value padded, const Extents& window, const ir::ConvSpec& spec,
                 const Extents& result) {
  Extents shape = result;
  shape.back() = padded.extent(-1);
  ir::ViewMap map{
      Shape(padded.rank(), 0), {}, joined(joined({1}, spec.strides), joined({1}, spec.dilations))};
  for (int axis = 0; axis < padded.rank(); ++axis) map.axis.push_back(axis);
  for (int axis = 1; axis <= std::ssize(window); ++axis) map.axis.push_back(axis);
  return ir::view(padded, joined(std::move(shape), window), std::move(map));
}

Value expanded(const ir::Node& conv, Value x, Value filter) {
  const ir::ConvSpec& spec = conv.conv();
  const ir::Type& type = conv.type;
  const Extents& result = type.shape;
  const int spatial = x.rank() - 2;
  const Extents window = subshape(filter.extents(), 0, spatial);
  const bool channels_outermost = spec.groups == 1 && !ir::has_headroom(conv) &&
                                  x.prim() == ir::Prim::View && x.node().view().axis.back() == 0;
  // Padding is stored, so it is done in the order in which the image lies.
  const auto exchanged = [&](Value image) {
    return channels_outermost ? ir::move_axis(ir::move_axis(image, -1, 0), 1, -1) : image;
  };
  const Value padded = exchanged(ir::pad(exchanged(x), joined(joined({0}, spec.low), Extents{0}),
                                         joined(joined({0}, spec.high), Extents{0}), 0));
  const Value patches = patches_of(padded, window, spec, result);
  const Extent& inputs = filter.extent(-2);
  const Extent outputs = filter.extent(-1) / spec.groups;

  if (inputs.is(1) && spec.groups > 1) {
    const Value weights =
        ir::reshape(ir::move_axis(filter, -1, 0), joined({spec.groups, outputs}, window));
    Shape axes;
    for (int back = spatial; back > 0; --back) axes.push_back(-back);
    const Value terms =
        ir::cast(ir::expand_dims(patches, spatial + 2), type.dtype) * ir::cast(weights, type.dtype);
    return ir::reshape(ir::reduce(ir::Fn::Add, terms, axes), result);
  }
  const Extent taps = element_count(window);
  if (channels_outermost) {
    // The channels lie outermost in memory, as they do in a filter's gradient, so the sum runs that
    // way.
    const Value left = ir::reshape(ir::move_axis(patches, 0, spatial), {-1, inputs * taps});
    const Value product =
        ir::dot(left, ir::reshape(ir::move_axis(filter, -2, 0), {-1, outputs}), type.dtype);
    return ir::move_axis(
        ir::reshape(product, joined(subshape(result, 1, spatial + 1), Extents{result[0], outputs})),
        spatial, 0);
  }
  const Value rows =
      ir::reshape(ir::move_axis(patches, spatial + 1, -1), {-1, taps, spec.groups, inputs});
  const Value left = ir::reshape(ir::move_axis(rows, 2, 0), {spec.groups, -1, taps * inputs});
  const Value right =
      ir::move_axis(ir::reshape(filter, {taps * inputs, spec.groups, outputs}), 1, 0);
  const Value product = ir::with_headroom_of(conv, ir::dot(left, right, type.dtype));
  return ir::reshape(ir::move_axis(product, 0, 1), result);
}

}  // namespace

ir::GraphPtr expand_convolutions(const ir::GraphPtr& graph, PassContext& context,
                                 const ImageScale& scale, Placement placement) {
  std::vector<bool> tolerant;
  const auto applies = [](const ir::Node& node) { return node.prim == ir::Prim::Conv; };
  return rewrite_where(
      graph, applies, [&](ir::Graph&, ir::Id id, const ir::Values& inputs) -> ir::Values {
        const ir::Node& node = (*graph)[id];
        if (may_use_winograd(*graph, node)) {
          if (tolerant.empty()) tolerant = tolerates_noise(*graph, placement.gives_final_results);
          const Value fast =
              tolerant[id] ? winograd(node, inputs[0], inputs[1], context, scale) : Value();
          if (fast.defined()) {
            log_firing("winograd");
            return {fast};
          }
        }
        return {expanded(node, inputs[0], inputs[1])};
      });
}

}  // namespace headrace::passes
