#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "headrace/tensor.h"

namespace headrace {

class Versioned;

/// An immutable tensor with an identity, shared by every specialisation of a model.
///
/// Once a weight has been packed for a matrix product, its plain form is released, and rebuilt from
/// the packed form if anyone asks again. So hold the Constant, and call `tensor()` only at need.
class Constant {
 public:
  explicit Constant(Tensor tensor);
  /// One whose elements follow from a variable: see base/versioned.h.
  Constant(DType dtype, Shape shape, std::shared_ptr<const Versioned> versioned);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// Unique in the process, and never reused.
  uint64_t id() const { return id_; }
  /// Null unless the elements follow from a variable, in which case `tensor` throws.
  const Versioned* versioned() const { return versioned_.get(); }
  Tensor tensor() const;
  /// Drops this object's hold on the elements. `rebuild` must give them back.
  void release(std::function<Tensor()> rebuild) const;

 private:
  DType dtype_;
  Shape shape_;
  uint64_t id_;
  std::shared_ptr<const Versioned> versioned_;
  mutable std::mutex mutex_;
  mutable Tensor held_;
  mutable std::function<Tensor()> rebuild_;
  mutable std::weak_ptr<void> last_owner_;
  mutable void* last_data_ = nullptr;
};
using ConstantPtr = std::shared_ptr<const Constant>;

ConstantPtr make_constant(Tensor tensor);

}  // namespace headrace
