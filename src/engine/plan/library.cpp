#include "engine/plan/library.h"

#include <cstring>

#include "ir/build.h"
#include "kernels/support.h"
#include "reference/interpreter.h"

namespace headrace::engine {
namespace {

using kernels::Inputs;
using kernels::Outputs;

void concatenate(Inputs parts, Outputs outputs, Workers& workers, int axis) {
  const Tensor& whole = outputs[0];
  const int64_t rows = element_count(std::span(whole.shape()).first(axis));
  const size_t row_bytes = whole.bytes() / rows;
  workers.parallel_for(rows, static_cast<double>(row_bytes) / 10, [&](int64_t begin, int64_t end) {
    size_t offset = 0;
    for (const Tensor& part : parts) {
      const size_t bytes = part.bytes() / rows;
      for (int64_t row = begin; row < end && bytes > 0; ++row) {
        std::memcpy(static_cast<char*>(whole.raw()) + row * row_bytes + offset,
                    static_cast<const char*>(part.raw()) + row * bytes, bytes);
      }
      offset += bytes;
    }
  });
}

void interpret(Inputs inputs, Outputs outputs, Workers& workers,
               const std::shared_ptr<const ir::Node>& node) {
  ir::Node sized = *node;
  sized.type.shape = outputs[0].shape();
  outputs[0] = reference::evaluate(sized, inputs, workers).at(0);
}

void fill(Inputs inputs, Outputs outputs, Workers& /*workers*/, ir::Fn reduction) {
  const DType dtype = outputs[0].dtype();
  if (outputs[0].size() == 0) return;
  kernels::fill(outputs[0], !inputs.empty()             ? inputs[0]
                            : reduction == ir::Fn::None ? Tensor::zeros(dtype, {})
                                                        : ir::identity_of(reduction, dtype));
}

}  // namespace

Routine routine_of(const ir::Node& node) {
  if (node.prim == ir::Prim::Extern || node.prim == ir::Prim::Check) return node.call().routine;
  if (node.prim == ir::Prim::Concat && is_plain(node.type.dtype))
    return {"concat", concatenate, node.axis()};
  // Numbers never reach the interpreter. What is left moves objects, or a run of strings.
  HR_ASSERT(!is_plain(node.type.dtype));
  // A plan outlives its symbols, so the interpreter gets a node without any.
  ir::Node bare{.prim = node.prim,
                .fn = node.fn,
                .type = {node.type.dtype},
                .ints = node.ints,
                .attr = node.attr};
  if (auto* padding = std::get_if<ir::Padding>(&bare.attr))
    *padding = {padding->low.fixed(), {}, padding->interior};
  return {std::string(ir::name_of(node.prim)), interpret,
          std::make_shared<const ir::Node>(std::move(bare))};
}

Routine filler_of(const ir::Node& node) {
  return {"fill", fill, node.prim == ir::Prim::Reduce ? node.fn : ir::Fn::None};
}

}  // namespace headrace::engine
