#pragma once

// Arithmetic happens in five working types. Other dtypes are widened to one and narrowed after.

#include <cmath>
#include <complex>
#include <type_traits>

#include "base/error.h"
#include "ir/fn.h"

namespace headrace::reference {

using Complex = std::complex<double>;

/// Calls `f(std::type_identity<T>{})` with the working type of a plain dtype.
template <class F>
decltype(auto) visit_working(DType dtype, F&& f) {
  HR_ASSERT(is_plain(dtype));
  if (is_complex(dtype)) return f(std::type_identity<Complex>{});
  if (dtype == DType::F64) return f(std::type_identity<double>{});
  if (is_float(dtype)) return f(std::type_identity<float>{});
  if (is_signed(dtype)) return f(std::type_identity<int64_t>{});
  return f(std::type_identity<uint64_t>{});
}

/// The type in which sums and products of T wrap instead of overflowing.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T>
T subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
T multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
T divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) return 0;
    if (std::is_signed_v<T> && b == static_cast<T>(-1)) return subtract<T>(0, a);
  }
  return a / b;
}

/// The functions that Reduce and Scatter combine with.
template <class T>
T combine(ir::Fn fn, T a, T b) {
  if (fn == ir::Fn::Add) return add(a, b);
  if (fn == ir::Fn::Sub) return subtract(a, b);
  if (fn == ir::Fn::Mul) return multiply(a, b);
  if (fn == ir::Fn::Div) return divide(a, b);
  if constexpr (std::is_arithmetic_v<T>) {
    if (fn == ir::Fn::Min) return a <= b || std::isnan(a) ? a : b;
    if (fn == ir::Fn::Max) return a >= b || std::isnan(a) ? a : b;
  }
  if constexpr (std::is_integral_v<T>) {
    if (fn == ir::Fn::And) return a & b;
    if (fn == ir::Fn::Or) return a | b;
    if (fn == ir::Fn::Xor) return a ^ b;
  }
  fail(ErrorCode::Internal, "{} cannot combine these elements", ir::name_of(fn));
}

}  // namespace headrace::reference
