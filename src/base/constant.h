#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "headrace/tensor.h"

namespace headrace {

/// An immutable tensor with an identity, shared by every specialisation of a model.
///
/// Once a weight has been packed for a matrix product, its plain form is released, and rebuilt from
/// the packed form if anyone asks again. So hold the Constant, and call `tensor()` only at need.
class Constant {
 public:
  explicit Constant(Tensor tensor);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// Unique in the process, and never reused.
  uint64_t id() const { return id_; }
  Tensor tensor() const;
  /// Drops this object's hold on the elements. `rebuild` must give them back.
  void release(std::function<Tensor()> rebuild) const;

 private:
  DType dtype_;
  Shape shape_;
  uint64_t id_;
  mutable std::mutex mutex_;
  mutable Tensor held_;
  mutable std::function<Tensor()> rebuild_;
  mutable std::weak_ptr<void> last_owner_;
  mutable void* last_data_ = nullptr;
};
using ConstantPtr = std::shared_ptr<const Constant>;

ConstantPtr make_constant(Tensor tensor);

}  // namespace headrace
