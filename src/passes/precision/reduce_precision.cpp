// Runs dense layers, convolutions and embeddings in the precision that the user has asked for.
//
//   before:  y = dot(x, w)
//   after:   step = (max(x) - min(x)) / 255;  zero = round(-min(x) / step)          for each row
//            y = float32(dot(uint8(x / step + zero) - zero, q)) * step * s     w is about q * s
//
// Precondition: the user has asked for it, since it changes the answers. Whether a layer is changed
// depends on its weights alone, and each row or image has a scale of its own. So an answer depends
// neither on the rest of its batch nor on the number of threads.

#include <algorithm>
#include <cmath>

#include "base/micro_kernels.h"
#include "ir/group.h"
#include "passes/convolutions/winograd.h"
#include "passes/precision/derive.h"
#include "passes/precision/grids.h"
#include "passes/precision/layer.h"
#include "passes/precision/rounding.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Prim;
using ir::Value;
using Results = std::span<const Tensor>;

constexpr ir::Nibbles kNibbles{32, ir::Nibbles::Steps::Compact};
// A layer that is this many times wider than deep scores a vocabulary.
constexpr int64_t kVocabularyRatio = 16;

/// Weights that hold a NaN or an infinity, as a mask may, have such factors. A variable's factors
/// are not known yet, and will spoil the results that they scale.
bool may_be_finite(Value factors) {
  if (ir::is_versioned(factors.graph(), factors.id())) return true;
  const Tensor elements = factors.node().constant()->tensor();
  return std::ranges::all_of(elements.values<float>(), [](float x) { return std::isfinite(x); });
}

/// The levels of a layer's weights, a step for each column, and for a dense layer a factor for each
/// channel of its input. See `find_damping` in rounding.h.
ir::Values weights_in_bytes(const Layer& layer, bool with_headroom, PassContext& context) {
  const int64_t period = with_headroom ? layer.weights.dim(-2) : 0;
  const auto fill = [period](const Matrix& weights, Results results, Workers& workers) {
    const bool is_damped = results.size() > 2;
    std::vector<float> centres(weights.rows);
    const Balance balance{is_damped ? results[2].values<float>() : std::span<float>(), centres};
    if (is_damped) find_damping(weights, balance, workers);
    round_to_bytes(weights, is_damped ? &balance : nullptr,
                   {results[0].data<int8_t>(), weights.columns, 1, period},
                   results[1].values<float>(), workers);
  };
  std::vector<ir::Type> types = {{DType::I8, layer.weights.extents()},
                                 {DType::F32, {layer.columns()}}};
  if (!layer.conv) types.push_back({DType::F32, {layer.depth()}});
  return derive(layer.weights, with_headroom ? Derivation::BytesWithHeadroom : Derivation::Bytes,
                types, fill, context);
}

Value in_int8(const Layer& given, PassContext& context) {
  if (!CostModel::favours_bytes(given.shape()) || given.depth() > Layer::kDeepestInBytes) return {};
  const bool has_headroom = context.costs.favours_headroom(given.shape());
  const ir::Values weights = weights_in_bytes(given, has_headroom, context);
  if (!may_be_finite(weights[1])) return {};
  const Value x = given.conv ? given.input : given.input * weights[2];
  // The range includes zero, so that zero has a level. A NaN or an infinity becomes the step.
  const auto extreme = [&](Fn fn) {
    return ir::reduce(fn, x, given.scaled_axes(), true) * (1.0F / 255);
  };
  const Value low = is_never_negative(given.input) ? Value() : ir::minimum(extreme(Fn::Min), 0);
  const Value range = low.defined() ? ir::maximum(extreme(Fn::Max), 0) - low : extreme(Fn::Max);
  const Value step = ir::maximum(range, kLeastStep);
  const Value zero = low.defined() ? ir::cast(0.5F - low / step * 255, DType::I32)
                                   : ir::scalar(x.graph(), DType::I32, 0);
  const Layer layer = Layer{x, given.weights, given.conv}.with_padding_in_input();
  const Value bytes =
      ir::cast(layer.input * (1 / step) + (ir::cast(zero, DType::F32) + 0.5F), DType::U8);
  const Value sums = layer.integer_product(bytes, zero, weights[0], has_headroom, context);
  return ir::cast(sums, DType::F32) * step * weights[1];
}

/// For a dense layer whose weights are widened in registers. See `Balance` in rounding.h.
Value with_balanced_weights(const Layer& layer, bool in_nibbles, PassContext& context) {
  const int64_t depth = layer.depth();
  const int64_t columns = layer.columns();
  const auto fill = [=](const Matrix& weights, Results results, Workers& workers) {
    const std::span<float> factors = results[1].values<float>();
    const Balance balance{factors.first(depth), factors.subspan(depth, depth)};
    find_balance(weights, balance, workers);
    if (in_nibbles) return round_to_nibbles(weights, balance, kNibbles, results[0], workers);
    round_to_bytes(weights, &balance, {results[0].data<int8_t>(), columns, 1},
                   factors.last(columns), workers);
  };
  const ir::Type levels = in_nibbles ? ir::Type{DType::U32, {1, kNibbles.rows_for(depth), columns}}
                                     : ir::Type{DType::I8, layer.weights.extents()};
  const ir::Values made =
      derive(layer.weights, in_nibbles ? Derivation::BalancedNibbles : Derivation::BalancedBytes,
             {levels, {DType::F32, {2 * depth + (in_nibbles ? 0 : columns)}}}, fill, context);
  if (!may_be_finite(made[1])) return {};
  const Value x = layer.input * ir::slice_axis(made[1], 0, 0, depth);
  const Value centre = layer.sums_of(x * ir::slice_axis(made[1], 0, depth, depth));
  if (in_nibbles) return ir::dot(x, made[0], kNibbles) + centre;
  return layer.times(x, made[0], DType::F32) * ir::slice_axis(made[1], 0, 2 * depth, columns) +
         centre;
}

Value with_narrow_weights(const Layer& layer, PassContext& context) {
  if (!layer.conv) {
    // The errors of a vocabulary's scores go straight into the answer, so those keep eight bits.
    const bool in_nibbles = context.request.precision == Precision::Int4Weights &&
                            layer.depth() % kNibbles.group == 0 &&
                            layer.columns() < kVocabularyRatio * layer.depth();
    return with_balanced_weights(layer, in_nibbles, context);
  }
  const ir::Values weights = weights_in_bytes(layer, false, context);
  if (!may_be_finite(weights[1])) return {};
  return layer.times(layer.input, weights[0], DType::F32) * weights[1];
}

Value in_bfloat16(const Layer& layer, PassContext& context) {
  if (layer.weights.dtype() != DType::F32) return {};
  const MicroKernel* kernel =
      fastest_micro_kernel(context.costs.features(), DType::BF16, DType::F32);
  const bool is_native = kernel != nullptr && layer.weights.dim(-2) % kernel->terms == 0;
  return layer.times(is_native ? ir::cast(layer.input, kernel->left) : layer.input,
                     rounded_to(DType::BF16, layer.weights, context), DType::F32);
}

Value reduced_layer(Layer layer, PassContext& context) {
  if (!is_float(layer.weights.dtype()) || !is_weight(layer.weights) ||
      !CostModel::favours_narrow_weights(layer.shape()))
    return {};
  layer.input = ir::cast(layer.input, DType::F32);
  switch (context.request.precision) {
    case Precision::Int8: return in_int8(layer, context);
    case Precision::BFloat16: return in_bfloat16(layer, context);
    default: return with_narrow_weights(layer, context);
  }
}

/// For rows that are picked from a table. A variable's table stays in TensorFlow's memory anyway.
Value reduced_lookup(const ir::Node& node, const ir::Values& inputs, PassContext& context) {
  const Value table = inputs[0];
  if (table.rank() != 2 || node.axis() != 0 || !is_weight(table) ||
      ir::is_versioned(table.graph(), table.id()) ||
      !CostModel::favours_narrow_table(table.dim(0), table.dim(1)))
    return {};
  const auto rows_of = [&](Value whole) {
    return ir::cast(ir::rebuild(whole.graph(), node, {whole, inputs[1]}), DType::F32);
  };
  if (context.request.precision == Precision::BFloat16)
    return rows_of(rounded_to(DType::BF16, table, context));
  const auto fill = [](const Matrix& weights, Results results, Workers& workers) {
    round_to_bytes(weights.transposed(), nullptr, {results[0].data<int8_t>(), 1, weights.columns},
                   results[1].values<float>(), workers);
  };
  const ir::Values made =
      derive(table, Derivation::TableBytes,
             {{DType::I8, table.extents()}, {DType::F32, {table.extent(0), 1}}}, fill, context);
  return may_be_finite(made[1]) ? rows_of(made[0]) * rows_of(made[1]) : Value();
}

}  // namespace

ir::GraphPtr reduce_precision(const ir::GraphPtr& source, PassContext& context) {
  const PrecisionRequest& request = context.request;
  if (request.precision == Precision::Original) return source;
  // A later pass may put a loop's body in tiles, so its layers are settled now.
  const ir::GraphPtr graph = rewrite_nested(source, [&](const ir::GraphPtr& body) {
    const ir::GraphPtr ready =
        fold_constants(keep_weights_narrow(widen_halves(body), context), context);
    const ir::GraphPtr reduced = reduce_precision(ready, context);
    return reduced == ready ? body : reduced;
  });
  const auto is_product = [](const ir::Node& node) {
    return node.prim == Prim::Dot || node.prim == Prim::Conv;
  };
  const auto applies = [&](const ir::Node& node) {
    return (is_product(node) || node.prim == Prim::Gather || node.prim == Prim::DynamicSlice) &&
           node.type.dtype == DType::F32 &&
           !(node.origin && request.keeps && request.keeps(node.origin->node));
  };
  return rewrite_where(graph, applies, [&](ir::Graph&, ir::Id id, const ir::Values& inputs) {
    const ir::Node& node = (*graph)[id];
    Value result;
    if (!is_product(node)) {
      result = reduced_lookup(node, inputs, context);
    } else if (const std::optional<Layer> layer = Layer::of(node, inputs)) {
      // Narrow weights rule out Winograd's method, and only bytes multiply fast enough to repay
      // that.
      const bool would_lose = request.precision != Precision::Int8 && layer->shape().taps == 9 &&
                              may_use_winograd(*graph, node) &&
                              !CostModel::favours_narrow_table(layer->depth(), layer->columns());
      if (!would_lose) result = reduced_layer(*layer, context);
    }
    if (!result.defined()) return ir::Values();
    if (node.origin && request.note_reduced) request.note_reduced(node.origin->node);
    return ir::Values{result};
  });
}

}  // namespace headrace::passes
