#pragma once

#include <cstdint>

#include "headrace/dtype.h"

namespace headrace {

/// IEEE binary16 as storage: arithmetic happens in float. Conversion rounds to nearest even.
struct Half {
  uint16_t bits = 0;
  Half() = default;
  explicit Half(float value);
  explicit operator float() const;
};

/// The upper half of a float, as storage. Conversion rounds to nearest even.
struct BFloat16 {
  uint16_t bits = 0;
  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const;
};

template <>
struct DTypeOf<Half> : DTypeIs<DType::F16> {};
template <>
struct DTypeOf<BFloat16> : DTypeIs<DType::BF16> {};

}  // namespace headrace
