#pragma once

// Builds the attributes of the nodes that the engine adds to graphs.

#include "formats/graph_def.h"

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

}  // namespace headrace::engine
