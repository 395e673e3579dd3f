#include <algorithm>
#include <limits>

#include "base/dispatch.h"
#include "reference/arithmetic.h"
#include "reference/primitives.h"

namespace headrace::reference {
namespace {

template <class T>
constexpr bool kIsShortFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;
template <class T>
constexpr bool kIsComplex = std::is_same_v<T, std::complex<float>> || std::is_same_v<T, Complex>;

/// A type that holds every value of T exactly.
template <class T>
using Exact = std::conditional_t<
    kIsComplex<T>, Complex,
    std::conditional_t<std::is_integral_v<T>,
                       std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>, double>>;

template <class F>
Tensor visit_plain(DType dtype, const F& f) {
  if (dtype == DType::C64) return f(std::type_identity<std::complex<float>>{});
  if (dtype == DType::C128) return f(std::type_identity<Complex>{});
  return visit_real(dtype, f);
}

template <class Int>
Int truncated_or_lowest(double x) {
  constexpr Int kLowest = std::numeric_limits<Int>::lowest();
  const auto limit = -static_cast<double>(kLowest);
  return x >= -limit && x < limit ? static_cast<Int>(x) : kLowest;
}

template <class To>
To integer_of(double x) {
  if constexpr (sizeof(To) <= 2) {
    using Limits = std::numeric_limits<To>;
    return static_cast<To>(std::isnan(x) ? 0 : std::clamp<double>(x, Limits::min(), Limits::max()));
  }
  if (std::is_same_v<To, uint64_t> && x >= 0x1p63 && x < 0x1p64) return static_cast<To>(x);
  if (std::is_same_v<To, int32_t>) return static_cast<To>(truncated_or_lowest<int32_t>(x));
  return static_cast<To>(truncated_or_lowest<int64_t>(x));
}

template <class To, class From>
To converted(From x) {
  if constexpr (kIsShortFloat<From>) {
    return converted<To>(static_cast<float>(x));
  } else if constexpr (kIsComplex<From> && kIsComplex<To>) {
    return To(x);
  } else if constexpr (kIsComplex<From>) {
    return converted<To>(x.real());
  } else if constexpr (kIsComplex<To>) {
    return To(static_cast<typename To::value_type>(x));
  } else if constexpr (kIsShortFloat<To>) {
    return To(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, bool>) {
    return x != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return integer_of<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

template <class To, class From>
Tensor convert_all(const Tensor& x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else {
    Tensor result = Tensor::empty(dtype_of<To>, x.shape());
    To* out = result.data<To>();
    for (From value : x.values<From>()) *out++ = converted<To>(value);
    return result;
  }
}

template <class From>
Tensor narrow(const Tensor& x, DType dtype) {
  return visit_plain(dtype,
                     [&]<class To>(std::type_identity<To>) { return convert_all<To, From>(x); });
}

}  // namespace

Tensor convert(const Tensor& x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return visit_plain(x.dtype(), [&]<class T>(std::type_identity<T>) {
    return narrow<Exact<T>>(convert_all<Exact<T>, T>(x), dtype);
  });
}

}  // namespace headrace::reference
