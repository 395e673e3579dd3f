#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/workers.h"
#include "interpreter.h"

// TensorFlow's strings where they lie, through its C API. The way through NumPy makes a Python
// object of each string, and so costs more than most ops on strings do. The functions on tensors
// need the GIL, and give no value if this TensorFlow lacks part of the API or refuses the tensor.

namespace headrace::python {

/// `library` is the file of TensorFlow's extension, and `context` the capsule of its eager context.
void connect_strings(const char* library, nb::handle context);
bool has_string_api();

/// The C API's TF_TString, whose header defines this layout. A short string lies in the struct
/// itself, after a byte with its size, and owns no memory. All zeros are an empty one.
class TheirString {
 public:
  static constexpr size_t kMostInline = 22;

  bool is_inline() const { return head_ % (1 << kKindBits) == 0; }
  std::string_view text() const {
    return is_inline() ? std::string_view(bytes_.data(), head_ >> kKindBits) : text_elsewhere();
  }

  // These two take this for memory that holds no string yet.

  void construct(const std::string& text) {
    // A copy of a fixed size is no call. It takes the closing zero along.
    constexpr size_t kUsual = 16;
    if (text.size() >= kUsual || text.capacity() + 1 < kUsual) return construct_long(text);
    *this = {};
    head_ = static_cast<uint8_t>(text.size() << kKindBits);
    std::copy_n(text.data(), kUsual, bytes_.data());
  }
  void construct(const TheirString& other) {
    if (!other.is_inline()) return construct_long(other.text());
    *this = other;
  }
  void destroy() {
    if (!is_inline()) free_elsewhere();
  }

 private:
  static constexpr int kKindBits = 2;

  std::string_view text_elsewhere() const;
  void construct_long(std::string_view text);
  void free_elsewhere();

  alignas(uint64_t) uint8_t head_ = 0;
  std::array<char, kMostInline + 1> bytes_{};
};

/// The elements of an eager tensor, which must not be written.
struct TheirStrings {
  Shape shape;
  std::span<TheirString> elements;
  std::shared_ptr<void> owner;
};
std::optional<TheirStrings> read_strings(nb::handle eager);

/// An eager tensor that shares the elements. TensorFlow asks for no alignment of strings, and may
/// release their owner on any thread.
std::optional<nb::object> lend_strings(TheirStrings strings);

/// New strings of `shape`. `construct(elements, begin, end)` must construct that range of them.
TheirStrings make_strings(const Shape& shape,
                          const std::function<void(TheirString*, int64_t, int64_t)>& construct);

/// Calls `copy` on ranges of `count` strings: if they are many, on all threads and without the GIL.
void copy_in_ranges(int64_t count, RangeFn copy);

}  // namespace headrace::python
