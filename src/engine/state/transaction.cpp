#include "engine/state/transaction.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace headrace::engine {

using lower::State;

Transaction::Transaction(Store& store) : store_(&store) { reopen(); }

Transaction::~Transaction() { unlock(); }

void Transaction::reopen() {
  const Store& store = *store_;
  if (store.shared.empty()) return;
  entries_.resize(std::max(entries_.size(), store.shared.size()));
  holds_shared_ = true;
  // All are locked before any is let go, so the values belong to one moment.
  for (const Store::Shared& variable : store.shared) variable.cell->mutex.lock();
  for (const Store::Shared& variable : store.shared) {
    if (variable.is_written) continue;
    const StoredValue& stored = variable.cell->buffer;
    entry_of(*variable.state).buffer = {stored.tensor, false, stored.version};
    variable.cell->mutex.unlock();
  }
}

void Transaction::close() {
  commit();
  unlock();
  for (Entry& entry : entries_) {
    if (entry.state != nullptr && entry.state->role != State::Role::Local) entry = {};
  }
}

void Transaction::unlock() {
  if (std::exchange(holds_own_, false)) store_->mutex.unlock();
  if (!std::exchange(holds_shared_, false)) return;
  for (const Store::Shared& variable : store_->shared) {
    if (variable.is_written) variable.cell->mutex.unlock();
  }
}

Transaction::Entry& Transaction::entry_of(State& state) {
  if (state.index >= std::ssize(entries_)) entries_.resize(state.index + 1);
  Entry& entry = entries_[state.index];
  entry.state = &state;
  return entry;
}

StoredValue& Transaction::committed(State& state) {
  if (state.shared >= 0) return store_->shared[state.shared].cell->buffer;
  if (!holds_own_) store_->mutex.lock();
  holds_own_ = true;
  return store_->own(state);
}

StoredValue& Transaction::buffer_of(State& state) {
  const bool has_entry =
      state.index < std::ssize(entries_) && entries_[state.index].state != nullptr;
  return has_entry || state.role == State::Role::Local ? entry_of(state).buffer : committed(state);
}

std::optional<uint64_t> Transaction::version_of(State& state) {
  if (state.index < std::ssize(entries_) && entries_[state.index].is_written) return std::nullopt;
  return buffer_of(state).version;
}

void Transaction::prepare_overwrite(State& state, bool is_final) {
  const StoredValue& buffer = buffer_of(state);
  const bool is_private = state.index < std::ssize(entries_) && entries_[state.index].is_written;
  if (buffer.is_writable && buffer.tensor.owner().use_count() == 1 && (is_final || is_private)) {
    return;
  }
  write(state, {buffer.tensor.clone(), true});
}

void Transaction::write(State& state, StoredValue buffer) {
  if (state.shared >= 0 && !store_->shared[state.shared].is_written) {
    fail(ErrorCode::Unimplemented,
         "variable \"{}\" is written through a handle that headrace could not trace", state.name);
  }
  if (state.role != State::Role::Local) committed(state);
  Entry& entry = entry_of(state);
  entry.buffer = std::move(buffer);
  entry.is_written = true;
}

void Transaction::commit() {
  if (entries_.empty()) return;
  const ForkDelay all_or_none;
  for (Entry& entry : entries_) {
    if (!entry.is_written || entry.state->role == State::Role::Local) continue;
    // The old value is freed after the locks, since its owner may run the caller's code.
    StoredValue& stored = committed(*entry.state);
    entry.buffer.version = stored.version + 1;
    std::swap(stored, entry.buffer);
    if (entry.state->shared >= 0) ++store_->shared[entry.state->shared].cell->version;
  }
}

}  // namespace headrace::engine
