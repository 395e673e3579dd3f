// Many models are trained in 16 bits and saved in 32. A product of a few rows spends its time
// reading its weights, so it reads half as much if they are stored as they were trained.
//
//   before:  y = dot(x[1, 512], w)               each of w's float32 ends in 16 zero bits
//   after:   y = dot(x[1, 512], bfloat16(w))     widened in registers
//
// Precondition: every weight is found to survive the round trip. The results are the same bits.

#include <algorithm>
#include <atomic>

#include "base/half.h"
#include "ir/group.h"
#include "passes/precision/derive.h"
#include "passes/rewrite.h"
#include "reference/primitives.h"

namespace headrace::passes {
namespace {

using ir::Value;

template <class Narrow>
bool survives(const Tensor& weights, Workers& workers) {
  const auto is_exact = [](float x) {
    return std::bit_cast<uint32_t>(static_cast<float>(Narrow(x))) == std::bit_cast<uint32_t>(x);
  };
  const std::span<const float> all = weights.values<float>();
  // Nearly all weights fail at once, which is not worth waking a thread for.
  if (!std::ranges::all_of(all.first(std::min<size_t>(all.size(), 64)), is_exact)) return false;
  std::atomic<bool> holds = true;
  workers.parallel_for(weights.size(), 8, [&](int64_t begin, int64_t end) {
    if (holds && !std::ranges::all_of(all.subspan(begin, end - begin), is_exact)) holds = false;
  });
  return holds;
}

/// The narrowest dtype that holds each element of a float32 constant.
DType exact_dtype(Value constant, PassContext& context) {
  const auto find = [&] {
    const Tensor weights = constant.node().constant()->tensor();
    DType dtype = DType::F32;
    if (survives<BFloat16>(weights, context.workers)) {
      dtype = DType::BF16;
    } else if (context.costs.widens_float16() && survives<Half>(weights, context.workers)) {
      dtype = DType::F16;
    }
    return std::vector{Tensor::zeros(dtype, {})};
  };
  return remembered(constant, Derivation::ExactType, 1, find, context)[0]->dtype();
}

}  // namespace

ir::GraphPtr shorten_exact_weights(const ir::GraphPtr& graph, PassContext& context) {
  const auto applies = [&](const ir::Node& node) {
    if (node.prim != ir::Prim::Dot || node.type.dtype != DType::F32) return false;
    const ir::Node& weights = (*graph)[node.inputs[1]];
    const Extent& rows = node.type.shape[1];
    return weights.known && weights.type.dtype == DType::F32 && rows.is_fixed() &&
           std::min(weights.shape()[1], weights.shape()[2]) > 1 &&
           context.costs.waits_for_weights(rows.fixed(), weights.size()) &&
           !ir::is_versioned(*graph, node.inputs[1]);
  };
  return rewrite_where(graph, applies, [&](ir::Graph& out, ir::Id, const ir::Values& inputs) {
    if (!is_weight(inputs[1])) return ir::Values();
    const Value source(&out, ir::source_of(out, inputs[1].id()));
    const DType dtype = exact_dtype(source, context);
    if (dtype == DType::F32) return ir::Values();
    const Value halves = rounded_to(dtype, inputs[1], context);
    if (ir::storage_of(out, inputs[1].id()) == source.id()) {
      source.node().constant()->release(
          [narrow = halves.node().constant(), shape = source.shape()] {
            return reference::convert(narrow->tensor(), DType::F32).reshaped(shape);
          });
    }
    return ir::Values{ir::dot(inputs[0], halves, DType::F32)};
  });
}

}  // namespace headrace::passes
