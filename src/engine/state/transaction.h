#pragma once

// One call's view of the variables. What it writes is seen by others only when it commits.

#include <memory>
#include <mutex>
#include <vector>

#include "engine/state/store.h"

namespace headrace::engine {

class Transaction final : public lower::VariableView {
 public:
  /// Holds the shared variables that the model writes, and takes the values of the others.
  explicit Transaction(Store& store);
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction() override;

  const Tensor& value_of(lower::State& state) override { return buffer_of(state).tensor; }
  /// Equal in two calls only if `value_of` is. There is none for a value that this call has
  /// written.
  std::optional<uint64_t> version_of(lower::State& state);
  void initialize(lower::State& state, Tensor value) override {
    StoredValue& stored = committed(state);
    stored = {std::move(value), false, stored.version + 1};
  }
  /// Sees to it that nothing else shares the state's buffer, so that it can be overwritten. Unless
  /// `is_final` says that nothing can fail afterwards, that is never the committed buffer.
  void prepare_overwrite(lower::State& state, bool is_final);
  void write(lower::State& state, StoredValue buffer);
  void commit();
  /// Commits, and lets others use the variables until `reopen`. The call keeps its locals.
  void close();
  void reopen();
  /// Whether this call keeps others from the model's own states.
  bool holds_own_states() const { return holds_own_; }

 private:
  struct Entry {
    lower::State* state = nullptr;
    StoredValue buffer;
    bool is_written = false;
  };
  void unlock();
  Entry& entry_of(lower::State& state);
  StoredValue& committed(lower::State& state);
  StoredValue& buffer_of(lower::State& state);

  Store* store_;
  bool holds_own_ = false;
  bool holds_shared_ = false;
  /// By the state's index.
  std::vector<Entry> entries_;
};

}  // namespace headrace::engine
