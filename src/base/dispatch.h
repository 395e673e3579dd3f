#pragma once

#include <complex>
#include <type_traits>

#include "base/error.h"
#include "base/half.h"

namespace headrace {

// Each visit_* calls `f(std::type_identity<T>{})` with the element type of `dtype`, and throws if
// the dtype is outside its class. Every type is one more instantiation: take the narrowest class.

template <class F>
decltype(auto) visit_float(DType dtype, F&& f) {
  if (dtype == DType::F32) return f(std::type_identity<float>{});
  require(dtype == DType::F64, "dtype {} is not supported here", dtype);
  return f(std::type_identity<double>{});
}

template <class F>
decltype(auto) visit_integer(DType dtype, F&& f) {
  switch (dtype) {
    case DType::I8: return f(std::type_identity<int8_t>{});
    case DType::I16: return f(std::type_identity<int16_t>{});
    case DType::I32: return f(std::type_identity<int32_t>{});
    case DType::I64: return f(std::type_identity<int64_t>{});
    case DType::U8: return f(std::type_identity<uint8_t>{});
    case DType::U16: return f(std::type_identity<uint16_t>{});
    case DType::U32: return f(std::type_identity<uint32_t>{});
    case DType::U64: return f(std::type_identity<uint64_t>{});
    default: fail("expected an integer dtype, got {}", dtype);
  }
}

/// float, double and their complex types.
template <class F>
decltype(auto) visit_field(DType dtype, F&& f) {
  if (dtype == DType::C64) return f(std::type_identity<std::complex<float>>{});
  if (dtype == DType::C128) return f(std::type_identity<std::complex<double>>{});
  return visit_float(dtype, f);
}

/// bool, the integers and the four float types.
template <class F>
decltype(auto) visit_real(DType dtype, F&& f) {
  if (dtype == DType::Bool) return f(std::type_identity<bool>{});
  if (dtype == DType::F16) return f(std::type_identity<Half>{});
  if (dtype == DType::BF16) return f(std::type_identity<BFloat16>{});
  if (is_integer(dtype)) return visit_integer(dtype, f);
  return visit_float(dtype, f);
}

}  // namespace headrace
