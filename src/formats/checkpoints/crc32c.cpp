#include "formats/checkpoints/crc32c.h"

#include <isa-l/crc.h>

namespace headrace::formats {
namespace {

// Polynomials over GF(2) have their constant term in the top bit.
constexpr uint32_t kOne = 0x80000000U;
constexpr uint32_t kModulus = 0x82F63B78U;

uint32_t product(uint32_t a, uint32_t b) {
  uint32_t result = 0;
  for (uint32_t term = kOne; term != 0; term >>= 1) {
    if ((a & term) != 0) result ^= b;
    b = b >> 1 ^ ((b & 1) != 0 ? kModulus : 0);
  }
  return result;
}

}  // namespace

uint32_t crc32c(std::string_view bytes, uint32_t crc) {
  // ISA-L picks the instructions at run time. It takes its length as an int.
  while (!bytes.empty()) {
    const std::string_view part = bytes.substr(0, size_t{1} << 30);
    auto* start = reinterpret_cast<unsigned char*>(const_cast<char*>(part.data()));
    crc = ~crc32_iscsi(start, static_cast<int>(part.size()), ~crc);
    bytes.remove_prefix(part.size());
  }
  return crc;
}

uint32_t crc32c_joined(uint32_t first, uint32_t second, uint64_t second_length) {
  // Each byte that follows multiplies the first CRC by x^8.
  for (uint32_t power = kOne >> 8; second_length != 0; second_length >>= 1) {
    if ((second_length & 1) != 0) first = product(power, first);
    power = product(power, power);
  }
  return first ^ second;
}

}  // namespace headrace::formats
