#include "codegen/libm.h"

#include <cmath>
#include <limits>

#include "ir/fn.h"

namespace headrace::codegen {
namespace {

using ir::Fn;

// std::lgamma writes the global `signgam`.
float log_gamma(float x) {
  int sign = 0;
  return lgammaf_r(x, &sign);
}
double log_gamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

template <class T>
T apply(Fn fn, T x, const T* y) {
  switch (fn) {
    case Fn::Floor: return std::floor(x);
    case Fn::Ceil: return std::ceil(x);
    case Fn::Round: return std::nearbyint(x);
    case Fn::Trunc: return std::trunc(x);
    case Fn::Exp: return std::exp(x);
    case Fn::Expm1: return std::expm1(x);
    case Fn::Log: return std::log(x);
    case Fn::Log1p: return std::log1p(x);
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
    case Fn::Erf: return std::erf(x);
    case Fn::Erfc: return std::erfc(x);
    case Fn::Lgamma: return log_gamma(x);
    case Fn::Rem: return std::fmod(x, *y);
    case Fn::Pow: return std::pow(x, *y);
    case Fn::Atan2: return std::atan2(x, *y);
    case Fn::NextAfter: return std::nextafter(x, *y);
    default: return std::numeric_limits<T>::quiet_NaN();
  }
}

template <class T>
void apply_each(Fn fn, int32_t count, T* a, const T* b) {
  for (int32_t i = 0; i < count; ++i) a[i] = apply(fn, a[i], b + i);
}

}  // namespace

void apply_libm(int32_t fn, int32_t element_bytes, int32_t count, void* a, const void* b) noexcept {
  if (element_bytes == sizeof(float)) {
    apply_each(static_cast<Fn>(fn), count, static_cast<float*>(a), static_cast<const float*>(b));
  } else {
    apply_each(static_cast<Fn>(fn), count, static_cast<double*>(a), static_cast<const double*>(b));
  }
}

}  // namespace headrace::codegen
