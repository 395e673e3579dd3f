#pragma once

#include <atomic>
#include <mutex>

#include "base/fork.h"
#include "headrace/variable.h"

namespace headrace::engine {

/// The value of a variable.
struct StoredValue {
  Tensor tensor;
  /// Whether headrace allocated it for this variable, and so may write it while nobody shares it.
  bool is_writable = false;
  /// Differs from that of every earlier value of the variable.
  uint64_t version = 0;
};

/// What the copies of a Variable share.
class Cell {
 public:
  static const std::shared_ptr<Cell>& of(const Variable& variable) { return variable.cell_; }

  /// Guards `buffer`. A call that writes the variable holds it throughout, and changes the
  /// buffer only under a ForkDelay.
  AbandonableMutex mutex;
  StoredValue buffer;
  std::atomic<uint64_t> version = 0;
};

}  // namespace headrace::engine
