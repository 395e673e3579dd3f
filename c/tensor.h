#pragma once

#include <memory>

#include "c/status.h"
#include "formats/models/graph_def.h"

/// Copies share their elements.
struct TF_Tensor {
  TF_DataType type = TF_FLOAT;
  headrace::Shape dims;
  void* data = nullptr;
  size_t bytes = 0;
  std::shared_ptr<void> owner;
  /// False if the memory is the caller's.
  bool owns_memory = false;
  /// The resources or variants that the library gave out. A caller cannot make any.
  headrace::Tensor objects;
};

namespace headrace::c {

/// Shares the numbers, and copies strings. Throws if headrace has no such dtype.
Tensor from_c(const TF_Tensor& tensor);
/// `type` may say that the tensor's integers are quantised. It is otherwise ignored.
TF_Tensor to_c(const Tensor& tensor, formats::DataType type);

/// For attributes. Both copy the elements.
formats::TensorLiteral literal_of(const TF_Tensor& tensor);
TF_Tensor to_c(const formats::TensorLiteral& literal);

/// The type that a reference type refers to, and any other type as it is.
inline formats::DataType base_type(formats::DataType type) { return {type.code % 100}; }
inline TF_DataType c_type(formats::DataType type) { return static_cast<TF_DataType>(type.code); }

}  // namespace headrace::c
