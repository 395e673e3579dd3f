#pragma once

#include <atomic>
#include <mutex>
#include <shared_mutex>

#include "base/fork.h"
#include "base/object.h"
#include "kernels/arrays/row_index.h"
#include "kernels/support.h"

namespace headrace::kernels {

/// A map from integer or string keys to tensors of one shape. Any number of threads may use one.
///
/// Work on many keys goes in parts, between which it polls and lets a `fork` happen. Other threads
/// still see all of a change or none, unless an error, an interrupt or a `fork` cuts it short.
class LookupTable : public Object {
 public:
  struct Layout {
    DType key_type = DType::I64;
    DType value_type = DType::I64;
    Shape key_shape;
    Shape value_shape;
    /// If false, the table is filled once, and cannot be read before that.
    bool is_mutable = false;

    /// TensorFlow's dense tables are exported as their array of buckets, in which these two keys
    /// mark the free ones.
    Tensor empty_key;
    Tensor deleted_key;
    int64_t least_buckets = 0;
    double most_load = 0;
  };

  /// Looks up one string at a time in a table from strings to int64, which must outlive it.
  class TextReader {
   public:
    explicit TextReader(const LookupTable& table);
    int64_t find(std::string_view key, int64_t otherwise) const;

   private:
    const LookupTable* table_;
    /// Whether the table can no longer change, so that it is read without a lock.
    bool is_settled_;
  };

  explicit LookupTable(Layout layout);
  const Layout& layout() const { return layout_; }
  /// The shape of the values that go with keys of this shape.
  Shape values_shape(const Shape& keys) const;

  int64_t size() const;
  /// `otherwise` is one element, one value, or a value for each key.
  void find(const Tensor& keys, const Tensor& otherwise, const Tensor& values,
            Workers& workers) const;
  void insert(const Tensor& keys, const Tensor& values, Workers& workers);
  void remove(const Tensor& keys, Workers& workers);
  /// Replaces the contents. A table that is not mutable may only be given the same ones again.
  void assign(const Tensor& keys, const Tensor& values, Workers& workers);
  bool is_initialized() const;
  /// Keys and values, as `assign` takes them.
  Tensors contents(Workers& workers) const;

 private:
  class KeyReader;

  bool is_dense() const { return layout_.empty_key.defined(); }
  bool is_marker(const KeyReader& keys, int64_t position) const;
  void check_values(const Tensor& keys, const Tensor& values) const;
  /// The row that holds a key, or RowIndex::kNone.
  int64_t row_with(const KeyReader& keys, int64_t position, uint64_t hash) const;
  void find_some(const KeyReader& keys, int64_t begin, int64_t end, const Tensor& otherwise,
                 const Tensor& values) const;
  void put(const KeyReader& reader, const Tensor& values, int64_t position);
  bool has_same_entries(const LookupTable& other, Workers& workers) const;
  Tensors buckets(const Tensor& keys, const Tensor& values, Workers& workers) const;

  /// Roughly the microseconds that one entry may take.
  int64_t steps_per_entry() const { return 1 + (key_size_ + value_size_) / 64; }
  int64_t entries_per_part() const;
  /// Waits until no other thread is changing the table, and keeps them from starting to.
  std::unique_lock<AbandonableMutex> take_turn() const;
  /// These call `visit(begin, end)` under the lock for each part of [0, count), and at least once.
  /// Readings go side by side.
  void read_in_parts(int64_t count, Workers& workers, RangeFn visit) const;
  void change_in_parts(int64_t count, Workers& workers, RangeFn visit);

  Layout layout_;
  int64_t key_size_;
  int64_t value_size_;
  /// Held throughout a change, and throughout a reading of several parts. It is taken first.
  mutable AbandonableMutex turn_;
  /// Whether a change is between two of its parts, so that even a short reading must take its turn.
  mutable std::atomic<bool> is_half_changed_ = false;
  /// Guards the members below. It is held only under a ForkDelay, and so never during a poll.
  mutable std::shared_mutex mutex_;
  bool initialized_;
  /// Where each key's entry is in `keys_` and `values_`, whose first rows_.size() rows are in use.
  RowIndex rows_;
  Tensor keys_;
  Tensor values_;
};

/// Where in each line of a vocabulary file the keys or the values are.
inline constexpr int64_t kLineNumber = -1;
inline constexpr int64_t kWholeLine = -2;

struct VocabularyFormat {
  int64_t key_column = kWholeLine;
  int64_t value_column = kLineNumber;
  int64_t lines = -1;  ///< How many to read; -1 for all.
  std::string delimiter = "\t";
  int64_t first_number = 0;
  bool operator==(const VocabularyFormat&) const = default;
};

void load_vocabulary(LookupTable& table, std::string_view text, const VocabularyFormat& format,
                     Workers& workers);

}  // namespace headrace::kernels
