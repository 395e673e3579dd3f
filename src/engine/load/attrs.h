#pragma once

// Builds and reads the attributes of the nodes that the engine adds to graphs, or changes.

#include "formats/models/graph_def.h"

namespace headrace::engine {

inline formats::AttrValue type_attr(formats::DataType type) { return {.types = {type}}; }
inline formats::AttrValue type_attr(DType dtype) { return type_attr(formats::DataType::of(dtype)); }
inline formats::AttrValue shape_attr(const formats::PartialShape& shape) {
  return {.shapes = {shape}};
}
inline formats::AttrValue text_attr(std::string text) { return {.strings = {std::move(text)}}; }

inline formats::AttrValue tensor_attr(const Tensor& tensor) {
  return {
      .tensors = {{formats::DataType::of(tensor.dtype()), tensor.shape(), make_constant(tensor)}}};
}

/// The name of the function that a node calls, or null if it is no call.
inline const std::string* called_function(const formats::NodeDef& def) {
  if (!def.op.ends_with("PartitionedCall")) return nullptr;
  const auto found = def.attrs.find("f");
  if (found == def.attrs.end() || found->second.functions.empty()) return nullptr;
  return &found->second.functions[0].name;
}

}  // namespace headrace::engine
