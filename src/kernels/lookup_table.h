#pragma once

#include <shared_mutex>
#include <unordered_map>

#include "base/object.h"
#include "kernels/support.h"

namespace headrace::kernels {

/// A map from integer or string keys to tensors of one shape. Any number of threads may use one.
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

  explicit LookupTable(Layout layout);
  const Layout& layout() const { return layout_; }
  /// The shape of the values that go with keys of this shape.
  Shape values_shape(const Shape& keys) const;

  int64_t size() const;
  /// `otherwise` is one element, one value, or a value for each key.
  void find(const Tensor& keys, const Tensor& otherwise, const Tensor& values) const;
  void insert(const Tensor& keys, const Tensor& values);
  void remove(const Tensor& keys);
  /// Replaces the contents. A table that is not mutable may only be given the same ones again.
  void assign(const Tensor& keys, const Tensor& values);
  bool is_initialized() const;
  /// Keys and values, as `assign` takes them.
  Tensors contents() const;

 private:
  struct Hash {
    using is_transparent = void;
    size_t operator()(std::string_view bytes) const { return std::hash<std::string_view>()(bytes); }
  };
  using Rows = std::unordered_map<std::string, int64_t, Hash, std::equal_to<>>;
  class KeyReader;

  bool is_dense() const { return layout_.empty_key.defined(); }
  bool is_marker(std::string_view key) const;
  void check_values(const Tensor& keys, const Tensor& values) const;
  void put(std::string_view key, const Tensor& keys, const Tensor& values, int64_t position);
  Tensors buckets() const;

  Layout layout_;
  int64_t key_size_;
  int64_t value_size_;
  Strings markers_;
  mutable std::shared_mutex mutex_;
  bool initialized_;
  /// Where each key's entry is in `keys_` and `values_`, whose first rows_.size() rows are in use.
  Rows rows_;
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
};

void load_vocabulary(LookupTable& table, std::string_view text, const VocabularyFormat& format);

}  // namespace headrace::kernels
