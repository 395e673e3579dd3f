#pragma once

// Little-endian numbers in untrusted bytes.

#include <cstdint>
#include <string>
#include <string_view>

#include "base/error.h"

namespace headrace::kernels {

/// The unsigned number in `width` bytes (at most 8) at `offset`. Throws if they are not all there.
inline uint64_t read_little_endian(std::string_view bytes, size_t offset, size_t width) {
  if (offset > bytes.size() || width > bytes.size() - offset) {
    fail("the data is cut short at byte {}", bytes.size());
  }
  uint64_t value = 0;
  for (size_t i = width; i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[offset + i]);
  return value;
}

inline void append_little_endian(std::string& bytes, uint64_t value, size_t width) {
  for (size_t i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
}

}  // namespace headrace::kernels
