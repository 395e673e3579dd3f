#pragma once

#include <functional>
#include <memory>

#include "kernels/support.h"

struct UConverter;

namespace headrace::kernels {

/// What becomes of input that is no character.
struct Replacement {
  enum class Policy : uint8_t { Replace, Ignore, Strict };
  Policy policy = Policy::Replace;
  int32_t character = 0xFFFD;
  bool of_controls = false;  ///< Whether U+0000 to U+001F are replaced or ignored too.
  bool operator==(const Replacement&) const = default;
};

/// Reads text in any encoding that ICU knows. For one thread at a time.
class TextDecoder {
 public:
  TextDecoder(const std::string& encoding, Replacement replacement);
  /// Calls `take` with each code point and the offset of its first byte.
  void decode(std::string_view text, const std::function<void(int32_t, int64_t)>& take);

 private:
  std::unique_ptr<UConverter, void (*)(UConverter*)> converter_;
  Replacement replacement_;
};

enum class Encoding : uint8_t { Utf8, Utf16BigEndian, Utf32BigEndian };
/// Drops a number past Unicode's range. In UTF-8, a surrogate becomes U+FFFD.
void append_character(std::string& text, int32_t character, Encoding encoding);
/// `character`, or its replacement if it is out of range or a surrogate; -1 for none. The
/// `old_rule` replaces noncharacters too, and ignores an error by keeping the number.
int32_t checked_character(int32_t character, const Replacement& replacement, bool old_rule);

/// Full case mapping of UTF-8, in no language's locale. As in TensorFlow, a zero byte ends the
/// text.
std::string change_case(std::string_view text, bool upper);
/// ICU's code for a character's script, or -1.
int32_t script_of(int32_t character);

}  // namespace headrace::kernels
