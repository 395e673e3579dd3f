#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "base/dispatch.h"

namespace headrace::kernels {

/// Calls `f` with the type of a tensor of keys, as sort.h describes them.
template <class F>
void visit_key(DType dtype, const F& f) {
  if (dtype == DType::I32) return f(std::type_identity<int32_t>{});
  if (dtype == DType::I64) return f(std::type_identity<int64_t>{});
  if (dtype == DType::U64) return f(std::type_identity<uint64_t>{});
  visit_float(dtype, f);
}

/// An unsigned number that orders as `key` does. The two zeros are equal, and NaN is the greatest.
template <class T>
auto rank_of(T key) {
  using Rank = std::conditional_t<sizeof(T) <= 4, uint32_t, uint64_t>;
  constexpr int kTop = 8 * sizeof(Rank) - 1;
  constexpr Rank kSign = Rank{1} << kTop;
  if constexpr (std::is_floating_point_v<T>) {
    const Rank bits = key == 0 ? 0 : std::bit_cast<Rank>(key);
    return key != key ? ~Rank{0} : bits ^ (-(bits >> kTop) | kSign);
  } else {
    return static_cast<Rank>(key) ^ (std::is_signed_v<T> ? kSign : 0);
  }
}

}  // namespace headrace::kernels
