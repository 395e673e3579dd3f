#pragma once

#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace headrace::kernels {

/// A hash table of row numbers, whose keys are kept by its owner. Its slots lie in one array, so a
/// search can be prefetched. A key's slot is chosen by the high bits of its hash.
class RowIndex {
 public:
  static constexpr int64_t kNone = -1;

  int64_t size() const { return size_; }
  void prefetch(uint64_t hash) const { __builtin_prefetch(&slots_[home(hash)]); }

  /// The row with this hash for which `matches(row)` holds, or kNone.
  template <class Matches>
  int64_t find(uint64_t hash, const Matches& matches) const {
    for (size_t i = home(hash);; i = next(i)) {
      const Slot& slot = slots_[i];
      if (slot.row == kNone || (slot.hash == hash && matches(slot.row))) return slot.row;
    }
  }

  /// Adds a row whose key it does not hold yet.
  void add(uint64_t hash, int64_t row) {
    if (2 * size_ >= std::ssize(slots_)) {
      const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
      for (const Slot& slot : old) {
        if (slot.row != kNone) slots_[place_of(slot.hash, kNone)] = slot;
      }
    }
    slots_[place_of(hash, kNone)] = {hash, row};
    ++size_;
  }

  // These two take a row that it holds.

  void renumber(uint64_t hash, int64_t row, int64_t new_row) {
    slots_[place_of(hash, row)].row = new_row;
  }

  void remove(uint64_t hash, int64_t row) {
    // A later slot moves into the hole if a search for it passes there.
    size_t hole = place_of(hash, row);
    for (size_t i = next(hole); slots_[i].row != kNone; i = next(i)) {
      if (distance(home(slots_[i].hash), i) >= distance(hole, i))
        slots_[std::exchange(hole, i)] = slots_[i];
    }
    slots_[hole] = {};
    --size_;
  }

 private:
  struct Slot {
    uint64_t hash = 0;
    int64_t row = kNone;
  };

  size_t home(uint64_t hash) const { return hash >> (64 - std::countr_zero(slots_.size())); }
  size_t next(size_t place) const { return (place + 1) & (slots_.size() - 1); }
  size_t distance(size_t from, size_t to) const { return (to - from) & (slots_.size() - 1); }
  size_t place_of(uint64_t hash, int64_t row) const {
    size_t place = home(hash);
    while (slots_[place].row != row) place = next(place);
    return place;
  }

  /// A power of two of them, at most half in use.
  std::vector<Slot> slots_ = std::vector<Slot>(16);
  int64_t size_ = 0;
};

}  // namespace headrace::kernels
