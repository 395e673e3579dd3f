#pragma once

// Where the values of a model's variables lie between calls.

#include <deque>
#include <memory>
#include <vector>

#include "engine/state/cell.h"
#include "lower/resources.h"

namespace headrace::engine {

struct Store {
  struct Shared {
    std::shared_ptr<Cell> cell;
    lower::State* state;
    bool is_written;
  };
  /// The caller's variables, in the order of their addresses, which is the order of locking.
  std::vector<Shared> shared;
  /// Guards the values of the model's own states. It is taken after any of the others.
  AbandonableMutex mutex;

  /// The value of one of the model's own states. The reference stays valid.
  StoredValue& own(const lower::State& state) {
    if (state.index >= std::ssize(own_)) {
      const ForkDelay whole;
      own_.resize(state.index + 1);
    }
    return own_[state.index];
  }

 private:
  std::deque<StoredValue> own_;
};

}  // namespace headrace::engine
