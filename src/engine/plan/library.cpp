#include "engine/plan/library.h"

#include <cstring>

#include "reference/interpreter.h"

namespace headrace::engine {
namespace {

void concatenate(std::span<const Tensor> parts, const Tensor& whole, int64_t axis,
                 Workers& workers) {
  const int64_t rows = element_count(std::span(whole.shape()).first(axis));
  const size_t row_bytes = whole.bytes() / rows;
  workers.parallel_for(rows, static_cast<double>(row_bytes) / 10, [&](int64_t begin, int64_t end) {
    size_t offset = 0;
    for (const Tensor& part : parts) {
      const size_t bytes = part.bytes() / rows;
      for (int64_t row = begin; row < end; ++row) {
        std::memcpy(static_cast<char*>(whole.raw()) + row * row_bytes + offset,
                    static_cast<const char*>(part.raw()) + row * bytes, bytes);
      }
      offset += bytes;
    }
  });
}

}  // namespace

ir::ExternFn library_call(const ir::Node& node) {
  if (node.prim == ir::Prim::Concat && is_plain(node.type.dtype)) {
    return
        [axis = node.axis()](std::span<const Tensor> inputs, std::span<Tensor> outputs,
                             Workers& workers) { concatenate(inputs, outputs[0], axis, workers); };
  }
  if (node.prim != ir::Prim::Extern && node.prim != ir::Prim::Check) {
    return [node](std::span<const Tensor> inputs, std::span<Tensor> outputs, Workers& workers) {
      ir::Node sized = node;
      sized.type.shape = outputs[0].shape();
      outputs[0] = reference::evaluate(sized, inputs, workers).at(0);
    };
  }
  return [node](std::span<const Tensor> inputs, std::span<Tensor> outputs, Workers& workers) {
    try {
      node.routine().run(inputs, outputs, workers);
    } catch (const Error& error) {
      throw ir::located(error, node.origin.get());
    }
  };
}

}  // namespace headrace::engine
