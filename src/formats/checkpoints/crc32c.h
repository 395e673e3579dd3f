#pragma once

#include <cstdint>
#include <string_view>

namespace headrace::formats {

/// The Castagnoli CRC of some bytes whose CRC is `crc`, followed by `bytes`.
uint32_t crc32c(std::string_view bytes, uint32_t crc = 0);
/// The CRC of two strings in a row, from the CRC of each.
uint32_t crc32c_joined(uint32_t first, uint32_t second, uint64_t second_length);
/// The form in which TensorFlow stores a CRC.
constexpr uint32_t masked(uint32_t crc) { return (crc >> 15 | crc << 17) + 0xA282EAD8U; }

}  // namespace headrace::formats
