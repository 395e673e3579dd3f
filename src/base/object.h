#pragma once

#include <memory>

#include "headrace/tensor.h"

namespace headrace {

/// What an element of a Resource or Variant tensor points to: a variable, a table, a list.
class Object {
 public:
  Object() = default;
  Object(const Object&) = delete;
  Object& operator=(const Object&) = delete;
  virtual ~Object() = default;
};
using ObjectPtr = std::shared_ptr<Object>;

/// A scalar of dtype Resource or Variant.
Tensor object_tensor(DType dtype, ObjectPtr object);
/// The elements of a Resource or Variant tensor.
std::span<ObjectPtr> objects_of(const Tensor& tensor);

}  // namespace headrace
