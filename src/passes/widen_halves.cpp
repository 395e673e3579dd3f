// Does the products and reductions of 16-bit floats in float32.
//
//   before:  y = dot(a, b)                                      all float16
//   after:   y = float16(dot(float32(a), float32(b)))
//
// Precondition: none. Widening is exact, and the sum is rounded once instead of at every term.

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {

ir::GraphPtr widen_halves(const ir::GraphPtr& graph) {
  const auto applies = [](const ir::Node& node) {
    return (node.prim == ir::Prim::Reduce || node.prim == ir::Prim::Dot ||
            node.prim == ir::Prim::Conv) &&
           (node.type.dtype == DType::F16 || node.type.dtype == DType::BF16);
  };
  return rewrite_where(graph, applies,
                       [&](ir::Graph& out, ir::Id id, ir::Values inputs) -> ir::Values {
                         for (ir::Value& input : inputs) input = ir::cast(input, DType::F32);
                         ir::Node wide = (*graph)[id];
                         wide.type.dtype = DType::F32;
                         return {ir::cast(ir::rebuild(out, wide, inputs), (*graph)[id].type.dtype)};
                       });
}

}  // namespace headrace::passes
