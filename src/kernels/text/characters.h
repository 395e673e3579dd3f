#pragma once

#include <unicode/utf8.h>

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace headrace::kernels {

struct Character {
  int32_t code = 0;  ///< Negative for bytes that are not UTF-8.
  uint32_t length = 0;
};

/// The character that starts at `offset`, which must lie inside `text`. Bytes that are not UTF-8
/// are grouped as ICU groups them, and so as TensorFlow Text does.
inline Character character_at(std::string_view text, size_t offset) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data() + offset);
  if (bytes[0] < 0x80) return {bytes[0], 1};
  const auto available = static_cast<uint32_t>(std::min<size_t>(text.size() - offset, 4));
  Character result;
  U8_NEXT(bytes, result.length, available, result.code);  // NOLINT(*-inc-dec-in-conditions)
  return result;
}

inline bool is_ascii(std::string_view text) {
  uint8_t seen = 0;
  for (char byte : text) seen |= static_cast<uint8_t>(byte);
  return seen < 0x80;
}

}  // namespace headrace::kernels
