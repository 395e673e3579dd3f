#pragma once

// One call's view of the variables. What it writes is seen by others only when it commits.

#include <memory>
#include <mutex>
#include <vector>

#include "engine/state/cell.h"

namespace headrace::engine {

/// A model's variables, and the locks on them.
struct Store {
  struct Shared {
    std::shared_ptr<Cell> cell;
    lower::State* state;
    bool is_written;
  };
  /// The caller's variables, in the order of their addresses, which is the order of locking.
  std::vector<Shared> shared;
  /// Guards the buffers of the model's own states. It is taken after any of the others.
  AbandonableMutex mutex;
};

class Transaction {
 public:
  /// Holds the shared variables that the model writes, and takes the values of the others.
  explicit Transaction(Store& store);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  const Tensor& value_of(lower::State& state) { return buffer_of(state).tensor; }
  /// Sees to it that nothing else shares the state's buffer, so that it can be overwritten. Unless
  /// `is_final` says that nothing can fail afterwards, that is never the committed buffer.
  void prepare_overwrite(lower::State& state, bool is_final);
  void write(lower::State& state, lower::StoredValue buffer);
  void commit();
  /// Whether this call keeps others from the model's own states.
  bool holds_own_states() const { return holds_own_; }

 private:
  struct Entry {
    lower::State* state = nullptr;
    lower::StoredValue buffer;
    bool is_written = false;
  };
  Entry& entry_of(lower::State& state);
  lower::StoredValue& committed(lower::State& state);
  lower::StoredValue& buffer_of(lower::State& state);

  Store* store_;
  bool holds_own_ = false;
  /// By the state's index.
  std::vector<Entry> entries_;
};

}  // namespace headrace::engine
