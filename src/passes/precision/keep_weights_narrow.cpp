// A model that comes quantised, or in 16 bits, widens its weights before each product. This gives
// the product the narrow ones, and multiplies integers as integers.
//
//   before:  y = dot(x, float32(q) * s)                    q is int8, with a step s for each column
//   after:   y = dot(x, q) * s
//
//   before:  y = dot(round(clamp(x) / t) * t, float32(q) * s)
//   after:   y = float32(dot(uint8(round(clamp(x) / t)), q)) * (t * s)
//
// Precondition: the narrow operands stand for the wide ones to within rounding, which levels.h
// checks for each weight and grids.h proves for the input. A sum of integers is exact, and a NaN in
// the input still reaches the results that it reached before.

#include "base/micro_kernels.h"
#include "ir/group.h"
#include "passes/precision/derive.h"
#include "passes/precision/grids.h"
#include "passes/precision/levels.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Prim;
using ir::Value;

bool is_cast(Value x) { return x.prim() == Prim::Map && x.node().fn == ir::Fn::Cast; }
bool is_half(DType dtype) { return dtype == DType::F16 || dtype == DType::BF16; }

/// The views that lead down from `x`, built again on what `replace` gives for the node beneath
/// them.
Value beneath_views(Value x, const std::function<Value(Value)>& replace) {
  if (x.prim() != Prim::View && x.prim() != Prim::Reshape) return replace(x);
  const Value inner = beneath_views(x.input(0), replace);
  return inner.defined() ? ir::rebuild(x.graph(), x.node(), {inner}) : Value();
}

/// The int8 or 16-bit float value of which `x` is an exact cast, or undefined.
Value narrow_form(Value x) {
  return beneath_views(x, [](Value source) {
    if (!is_cast(source)) return Value();
    const Value from = source.input(0);
    const bool is_narrow =
        from.dtype() == DType::I8 || (is_half(from.dtype()) && is_float(source.dtype()));
    return is_narrow ? from : Value();
  });
}

Value product_of_halves(const Layer& layer, Value halves, PassContext& context) {
  if (!halves.node().known) {
    // Mixed precision rounds a float32 variable in each call. This does so for each of its values.
    halves = beneath_views(halves, [&](Value source) {
      const bool rounds_weight = is_cast(source) && source.input(0).dtype() == DType::F32 &&
                                 is_weight(source.input(0)) && source.rank() > 1;
      return rounds_weight ? rounded_to(source.dtype(), source.input(0), context) : Value();
    });
  }
  if (!halves.defined() || (halves.dtype() == DType::F16 && !context.costs.widens_float16()))
    return {};
  const MicroKernel* kernel =
      fastest_micro_kernel(context.costs.features(), halves.dtype(), DType::F32);
  const Value left = kernel != nullptr ? narrow_form(layer.input) : Value();
  const bool is_native =
      left.defined() && left.dtype() == kernel->left && layer.weights.dim(-2) % kernel->terms == 0;
  return layer.times(is_native ? left : layer.input, halves, DType::F32);
}

Value product_of_integers(const Layer& given, const Grid& grid, const Levels& weights,
                          PassContext& context) {
  const Layer layer = given.with_padding_in_input();
  const DType dtype = layer.input.dtype();
  const Value levels =
      grid.step == 1 ? layer.input : ir::map(ir::Fn::Round, {layer.input * (1 / grid.step)});
  // A byte has no NaN, so this term carries it to the result, even with an offset of zero.
  const Value extra = weights.offsets.defined() ? layer.sums_of(levels) * weights.offsets
                      : grid.may_be_nan         ? layer.sums_of(levels) * 0
                                                : Value();
  const Value zero = ir::scalar(levels.graph(), DType::I32, -grid.low);
  const Value bytes = ir::cast(levels - grid.low, DType::U8);
  Value sums = ir::cast(layer.integer_product(bytes, zero, weights.levels, false, context), dtype);
  if (extra.defined()) sums = sums + extra;
  return weights.steps.defined() ? sums * (weights.steps * grid.step) : sums * grid.step;
}

Value narrowed(const Layer& layer, PassContext& context) {
  const bool is_integral = layer.weights.dtype() == DType::I32;
  if (is_integral ? std::min(layer.depth(), layer.columns()) < 2
                  : !CostModel::favours_narrow_weights(layer.shape()))
    return {};
  const Value narrow = narrow_form(layer.weights);
  if (narrow.defined() && is_half(narrow.dtype())) return product_of_halves(layer, narrow, context);
  const bool is_stored = narrow.defined() && is_weight(narrow);
  if (!is_stored && (!layer.weights.node().known || (!is_integral && is_weight(layer.weights))))
    return {};

  std::optional<Grid> grid = grid_of(layer.input);
  const bool repays_bytes = is_integral || (CostModel::favours_bytes(layer.shape()) &&
                                            layer.depth() <= Layer::kDeepestInBytes);
  if (!repays_bytes || (grid && grid->high - grid->low > 255)) grid.reset();
  if (is_integral && !grid) return {};
  const std::optional<Levels> weights =
      is_stored ? Levels{narrow} : levels_of(layer, !grid && !layer.conv, context);
  if (!weights) return {};
  if (grid) return product_of_integers(layer, *grid, *weights, context);
  if (weights->nibbles) return ir::dot(layer.input, weights->levels, *weights->nibbles);
  // With an offset, an infinite input would give the difference of two infinities.
  if (weights->offsets.defined()) return {};
  const Value sums = layer.times(layer.input, weights->levels, DType::F32);
  return weights->steps.defined() ? sums * weights->steps : sums;
}

}  // namespace

ir::GraphPtr keep_weights_narrow(const ir::GraphPtr& graph, PassContext& context) {
  const auto applies = [&](const ir::Node& node) {
    if (node.prim != Prim::Dot && node.prim != Prim::Conv) return false;
    const DType dtype = node.type.dtype;
    const auto is_wide = [&](ir::Id input) { return (*graph)[input].type.dtype == dtype; };
    const ir::Node& source = (*graph)[ir::source_of(*graph, node.inputs[1])];
    return (dtype == DType::I32 || (dtype == DType::F32 && source.prim == Prim::Map)) &&
           source.follows_from_sizes && !node.known && std::ranges::all_of(node.inputs, is_wide);
  };
  return rewrite_where(graph, applies, [&](ir::Graph&, ir::Id id, const ir::Values& inputs) {
    const std::optional<Layer> layer = Layer::of((*graph)[id], inputs);
    const Value result = layer ? narrowed(*layer, context) : Value();
    return result.defined() ? ir::Values{result} : ir::Values();
  });
}

}  // namespace headrace::passes
