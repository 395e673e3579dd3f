#include "base/half.h"

#include <bit>
#include <cmath>

namespace headrace {

Half::Half(float value) {
  const auto word = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = word & 0x7FFFFFFF;
  uint32_t result = 0;
  if (magnitude > 0x7F800000) {
    result = 0x7E00;
  } else if (magnitude >= 0x47800000) {
    result = 0x7C00;
  } else if (magnitude < 0x38800000) {
    result = static_cast<uint32_t>(std::nearbyint(std::fabs(value) * 0x1p24F));
  } else {
    result = (magnitude - 0x38000000 + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
  }
  bits = static_cast<uint16_t>(result | ((word >> 16) & 0x8000));
}

Half::operator float() const {
  const uint32_t magnitude = bits & 0x7FFFU;
  uint32_t word = (magnitude << 13) + (magnitude >= 0x7C00 ? 0x70000000 : 0x38000000);
  if (magnitude < 0x400) word = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  return std::bit_cast<float>(word | ((bits & 0x8000U) << 16));
}

BFloat16::BFloat16(float value) {
  const auto word = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = std::isnan(value) ? word | 0x400000 : word + 0x7FFF + ((word >> 16) & 1);
  bits = static_cast<uint16_t>(rounded >> 16);
}

BFloat16::operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace headrace
