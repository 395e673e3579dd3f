// Binary GraphDefs. Whatever is read must be written, and read back the same.

#include "formats/models/graph_def.h"

#include "base/shape.h"
#include "target.h"

void headrace::fuzz(std::string_view bytes) {
  const formats::GraphDef graph = formats::parse_graph_def(bytes);
  for (const formats::NodeDef& node : graph.nodes) {
    for (const auto& [name, value] : node.attrs) {
      for (const formats::TensorLiteral& literal : value.tensors) {
        if (!literal.stored || element_count(literal.shape) > 10000) continue;
        HR_ASSERT(literal.expanded().shape() == literal.shape);
      }
    }
  }
  // A malformed attribute may hold several values where one belongs, so the first copy may differ.
  const auto copied = [](const std::string& from) {
    return must_accept([&] { return formats::serialize(formats::parse_graph_def(from)); });
  };
  const std::string copy = copied(formats::serialize(graph));
  HR_ASSERT(copied(copy) == copy);
}
