#pragma once

#include <cstdint>
#include <memory>

#include "headrace/tensor.h"

namespace headrace {

namespace engine {
class Cell;
}

/// A tensor that the caller and any number of models share and change. Copies name one variable.
///
/// `read` and `assign` wait for a running call that uses the variable. So do not call them from
/// that call's callbacks, nor while holding a lock that those callbacks take.
class Variable {
 public:
  /// A variable with no value, which a model may assign but not read.
  Variable();
  explicit Variable(Tensor value);

  /// The current value, without a copy. Later writes never show through it: a model writes in place
  /// only into a buffer that it allocated and that nobody else holds.
  Tensor read() const;
  /// Adopts the buffer of `value`, which is never written, without a copy. A tensor that has no
  /// owner is copied. The shape may differ from the last.
  void assign(Tensor value) const;
  /// Like `assign`, but a model may write into the buffer whenever no other Tensor shares its
  /// owner.
  void donate(Tensor value) const;
  /// Grows with each `assign` and each call that writes the variable. Never waits.
  uint64_t version() const;

 private:
  friend class engine::Cell;
  std::shared_ptr<engine::Cell> cell_;
};

}  // namespace headrace
