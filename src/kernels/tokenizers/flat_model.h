#pragma once

// TensorFlow Text's fast tokenisers keep their tables in a FlatBuffer, which is a tensor of the
// graph. These read one in place. A model file is untrusted, so every access is checked.

#include <cstring>
#include <optional>
#include <string_view>

#include "headrace/tensor.h"

namespace headrace::kernels {

[[noreturn]] void fail_damaged_tokenizer();

/// Numbers of one type, which need not be aligned.
template <class T>
class FlatArray {
 public:
  FlatArray() = default;
  explicit FlatArray(std::string_view bytes) : bytes_(bytes) {}

  size_t size() const { return bytes_.size() / sizeof(T); }
  T operator[](size_t i) const {
    if (i >= size()) [[unlikely]]
      fail_damaged_tokenizer();
    T value;
    std::memcpy(&value, bytes_.data() + i * sizeof(T), sizeof(T));
    return value;
  }

 private:
  std::string_view bytes_;
};

/// A table of a FlatBuffer, whose fields are numbered from 0 in the order of its schema. A field
/// that is left out is zero or empty.
class FlatTable {
 public:
  /// The root of a tensor of bytes, which must outlive it.
  explicit FlatTable(const Tensor& model);

  template <class T>
  T number(int field, T otherwise = {}) const {
    const size_t place = place_of(field);
    return place == 0 ? otherwise : load<T>(place);
  }
  template <class T>
  FlatArray<T> array(int field) const {
    return FlatArray<T>(vector_at(place_of(field), sizeof(T)));
  }
  std::string_view text(int field) const { return vector_at(place_of(field), 1); }
  /// One string of a vector of strings.
  std::string_view text(int field, size_t i) const;
  /// A table within this one, unless it is left out.
  std::optional<FlatTable> table(int field) const;

 private:
  FlatTable(std::string_view buffer, size_t start) : buffer_(buffer), start_(start) {}

  template <class T>
  T load(size_t place) const {
    return FlatArray<T>(part(place, sizeof(T)))[0];
  }
  std::string_view part(size_t place, size_t length) const;
  /// Where the field lies in the buffer, or 0.
  size_t place_of(int field) const;
  /// The elements of the vector to which the offset at `place` leads.
  std::string_view vector_at(size_t place, size_t element_bytes) const;

  std::string_view buffer_;
  size_t start_ = 0;
};

/// A trie over bytes, in the double array of the darts-clone library. A node is an index into it.
class ByteTrie {
 public:
  static constexpr uint32_t kRoot = 0;

  explicit ByteTrie(FlatArray<uint32_t> units) : units_(units) {}

  /// Moves `node` along all of `bytes`, or leaves it alone and gives false.
  bool advance(uint32_t& node, std::string_view bytes) const {
    constexpr uint32_t kLabelBits = 0x800000FF;  // A unit that holds a value has the top bit set.
    uint32_t reached = node;
    for (const char byte : bytes) {
      reached = children_of(reached) ^ static_cast<uint8_t>(byte);
      if ((units_[reached] & kLabelBits) != static_cast<uint8_t>(byte)) return false;
    }
    node = reached;
    return true;
  }

  /// The value of the key that ends at `node`, if one does.
  std::optional<uint32_t> value_at(uint32_t node) const {
    if ((units_[node] & 0x100) == 0) return std::nullopt;
    return units_[children_of(node)] & 0x7FFFFFFF;
  }

 private:
  uint32_t children_of(uint32_t node) const {
    const uint32_t unit = units_[node];
    return node ^ (unit >> 10 << ((unit & 0x200) != 0 ? 8 : 0));
  }

  FlatArray<uint32_t> units_;
};

}  // namespace headrace::kernels
