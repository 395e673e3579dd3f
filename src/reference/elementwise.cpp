#include <algorithm>
#include <bit>
#include <cmath>

#include "reference/arithmetic.h"
#include "reference/primitives.h"

namespace headrace::reference {
namespace {

using ir::Fn;

[[noreturn]] void undefined(Fn fn, DType dtype) {
  fail(ErrorCode::Internal, "{} is not defined for {}", ir::name_of(fn), dtype);
}

template <class T, class F>
Tensor each(const Tensor& x, F f) {
  using Result = decltype(f(T{}));
  Tensor result = Tensor::empty(dtype_of<Result>, x.shape());
  auto* out = result.data<Result>();
  for (const T& value : x.values<T>()) *out++ = f(value);
  return result;
}

template <class T, class F>
Tensor each(const Tensor& a, const Tensor& b, F f) {
  using Result = decltype(f(T{}, T{}));
  Tensor result = Tensor::empty(dtype_of<Result>, a.shape());
  auto* out = result.data<Result>();
  const T* right = b.data<T>();
  for (const T& left : a.values<T>()) *out++ = f(left, *right++);
  return result;
}

/// The functions that real and complex numbers share.
template <class T>
T analytic(Fn fn, T x) {
  switch (fn) {
    case Fn::Neg: return -x;
    case Fn::Sqrt: return std::sqrt(x);
    case Fn::Exp: return std::exp(x);
    case Fn::Log: return std::log(x);
    case Fn::Sin: return std::sin(x);
    case Fn::Cos: return std::cos(x);
    case Fn::Tan: return std::tan(x);
    case Fn::Asin: return std::asin(x);
    case Fn::Acos: return std::acos(x);
    case Fn::Atan: return std::atan(x);
    case Fn::Sinh: return std::sinh(x);
    case Fn::Cosh: return std::cosh(x);
    case Fn::Tanh: return std::tanh(x);
    case Fn::Asinh: return std::asinh(x);
    case Fn::Acosh: return std::acosh(x);
    case Fn::Atanh: return std::atanh(x);
    default: undefined(fn, dtype_of<T>);
  }
}

double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);  // std::lgamma writes to a global.
}

double unary(Fn fn, double x) {
  switch (fn) {
    case Fn::Abs: return std::fabs(x);
    case Fn::Floor: return std::floor(x);
    case Fn::Ceil: return std::ceil(x);
    case Fn::Round: return std::nearbyint(x);
    case Fn::Trunc: return std::trunc(x);
    case Fn::Expm1: return std::expm1(x);
    case Fn::Log1p: return std::log1p(x);
    case Fn::Erf: return std::erf(x);
    case Fn::Erfc: return std::erfc(x);
    case Fn::Lgamma: return log_gamma(x);
    case Fn::Real: return x;
    case Fn::Imag: return 0;
    default: return analytic(fn, x);
  }
}

Complex complex_expm1(Complex z) {
  const double half_sine = std::sin(z.imag() / 2);
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
          std::exp(z.real()) * std::sin(z.imag())};
}

Complex complex_log1p(Complex z) {
  if (std::abs(z) > 0.5) return std::log(1.0 + z);
  return {std::log1p(2 * z.real() + std::norm(z)) / 2, std::atan2(z.imag(), 1 + z.real())};
}

Complex unary(Fn fn, Complex z) {
  switch (fn) {
    case Fn::Abs: return std::abs(z);
    case Fn::Real: return z.real();
    case Fn::Imag: return z.imag();
    case Fn::Expm1: return complex_expm1(z);
    case Fn::Log1p: return complex_log1p(z);
    default: return analytic(fn, z);
  }
}

int bits_in(DType dtype) { return dtype == DType::Bool ? 1 : 8 * static_cast<int>(size_of(dtype)); }

template <class T>
T integer_unary(Fn fn, T x, DType dtype) {
  const uint64_t mask = ~uint64_t{0} >> (64 - bits_in(dtype));
  switch (fn) {
    case Fn::Neg: return subtract<T>(0, x);
    case Fn::Abs: return x > 0 ? x : subtract<T>(0, x);
    case Fn::Not: return static_cast<T>(~x & mask);
    case Fn::Popcount: return std::popcount(x & mask);
    case Fn::Floor:
    case Fn::Ceil:
    case Fn::Round:
    case Fn::Trunc: return x;
    default: undefined(fn, dtype);
  }
}

template <class T>
Tensor map_unary(Fn fn, const Tensor& x, DType dtype) {
  if constexpr (std::is_integral_v<T>) {
    return each<T>(x, [=](T value) { return integer_unary(fn, value, dtype); });
  } else {
    return each<T>(x, [=](T value) { return static_cast<T>(unary(fn, value)); });
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    T result = 1;
    for (; exponent > 0; exponent /= 2, base = multiply(base, base)) {
      if (exponent % 2 == 1) result = multiply(result, base);
    }
    return result;
  } else {
    return std::pow(base, exponent);
  }
}

template <class T>
Tensor map_binary(Fn fn, const Tensor& a, const Tensor& b, DType dtype) {
  const auto by = [&](auto f) { return each<T>(a, b, f); };
  switch (fn) {
    case Fn::Add: return by([](T x, T y) { return add(x, y); });
    case Fn::Sub: return by([](T x, T y) { return subtract(x, y); });
    case Fn::Mul: return by([](T x, T y) { return multiply(x, y); });
    case Fn::Div: return by([](T x, T y) { return divide(x, y); });
    case Fn::Pow: return by([](T x, T y) { return power(x, y); });
    case Fn::Eq: return by([](T x, T y) { return x == y; });
    case Fn::Ne: return by([](T x, T y) { return x != y; });
    default: break;
  }
  if constexpr (std::is_arithmetic_v<T>) {
    if (fn == Fn::Lt) return by([](T x, T y) { return x < y; });
    if (fn == Fn::Le) return by([](T x, T y) { return x <= y; });
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (fn == Fn::Rem) return by([](T x, T y) { return std::fmod(x, y); });
    if (fn == Fn::Atan2) return by([](T x, T y) { return std::atan2(x, y); });
    if (fn == Fn::NextAfter) return by([](T x, T y) { return std::nextafter(x, y); });
    if (fn == Fn::Complex) return by([](T x, T y) { return std::complex<T>(x, y); });
  }
  if constexpr (std::is_integral_v<T>) {
    const auto count = [last = bits_in(dtype) - 1](T y) { return std::clamp<T>(y, 0, last); };
    if (fn == Fn::Shl) return by([=](T x, T y) { return x << count(y); });
    if (fn == Fn::Shr) return by([=](T x, T y) { return x >> count(y); });
    if (fn == Fn::Rem) {
      return by([](T x, T y) { return y == 0 ? 0 : subtract(x, multiply(divide(x, y), y)); });
    }
  }
  return by([=](T x, T y) { return combine(fn, x, y); });
}

Tensor map_strings(Fn fn, const Tensor& a, const Tensor& b) {
  using Text = const std::string&;
  if (fn == Fn::Add) return each<std::string>(a, b, [](Text x, Text y) { return x + y; });
  if (fn != Fn::Eq && fn != Fn::Ne) undefined(fn, DType::String);
  return each<std::string>(a, b, [=](Text x, Text y) { return (x == y) == (fn == Fn::Eq); });
}

}  // namespace

Tensor map(Fn fn, std::span<const Tensor> operands, DType result) {
  const Tensor& x = operands[0];
  if (fn == Fn::Select) return select(x, operands[1], operands[2]);
  if (fn == Fn::Cast) return convert(x, result);
  if (fn == Fn::Bitcast) return Tensor::borrow(result, x.shape(), x.raw(), x.owner());
  if (x.dtype() == DType::String) return map_strings(fn, x, operands.back());
  const Tensor wide = visit_working(x.dtype(), [&]<class T>(std::type_identity<T>) {
    const Tensor a = convert(x, dtype_of<T>);
    if (operands.size() == 1) return map_unary<T>(fn, a, x.dtype());
    return map_binary<T>(fn, a, convert(operands[1], dtype_of<T>), x.dtype());
  });
  return convert(wide, result);
}

}  // namespace headrace::reference
