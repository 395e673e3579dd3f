#pragma once

// Vectors for library code. The library is compiled for the oldest CPU, so a hot loop is written as
// a template over the width of a register, and `with_vectors` runs the version that fits this CPU:
//
//   with_vectors([&](auto width) HR_INLINE { add_scaled(width, y, factor, x, count); });
//
// Whatever such a loop calls must be HR_INLINE too, or it runs with the oldest instructions.

#include <complex>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/isa.h"

#define HR_INLINE __attribute__((always_inline))

// No vector is ever passed in a real call, so it does not matter that the convention would differ.
#pragma GCC diagnostic ignored "-Wpsabi"

namespace headrace::kernels {

/// The bytes in a register.
template <int kBytes>
struct Width {};

#if defined(__x86_64__)
template <class Body>
__attribute__((target("avx2,fma"))) void with_avx2(const Body& body) {
  body(Width<32>{});
}
template <class Body>
__attribute__((target("avx2,fma,avx512f,avx512vl,avx512dq"))) void with_avx512(const Body& body) {
  body(Width<64>{});
}
#endif

template <class Body>
void with_vectors(const Body& body) {
#if defined(__x86_64__)
  static const Isa isa = capped_isa();
  if (isa == Isa::Avx512) return with_avx512(body);
  if (isa == Isa::Avx2) return with_avx2(body);
#endif
  body(Width<16>{});
}

template <class T>
using RealOf = std::conditional_t<std::is_arithmetic_v<T>, T, decltype(std::real(T{}))>;
template <class T>
constexpr bool kIsComplex = !std::is_same_v<T, RealOf<T>>;

template <class T>
HR_INLINE inline T conjugate(T x) {
  if constexpr (kIsComplex<T>) return {x.real(), -x.imag()};
  return x;
}

/// The plain product. The operator for complex numbers calls a function that recovers infinities.
template <class T>
HR_INLINE inline T times(T a, T b) {
  if constexpr (kIsComplex<T>) {
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  } else {
    return a * b;
  }
}

/// `kCount` adjacent numbers, which may be complex.
template <class T, int kCount>
struct Pack {
  using Real = RealOf<T>;
  // g++ ignores this attribute on an alias.
  typedef Real Lanes __attribute__((vector_size(sizeof(T) * kCount)));
  static constexpr int kSize = kCount;
  using LaneNumbers = std::make_index_sequence<sizeof(T) * kCount / sizeof(Real)>;

  Lanes lanes;

  HR_INLINE static Pack load(const T* from) {
    Pack pack;
    std::memcpy(&pack.lanes, from, sizeof(T) * kCount);
    return pack;
  }
  HR_INLINE void store(T* to) const {
    std::memcpy(static_cast<void*>(to), &lanes, sizeof(T) * kCount);
  }

  HR_INLINE Pack operator+(const Pack& other) const { return {lanes + other.lanes}; }
  HR_INLINE Pack operator-(const Pack& other) const { return {lanes - other.lanes}; }
  HR_INLINE Pack operator*(T factor) const {
    if constexpr (kIsComplex<T>) {
      return {lanes * factor.real() + swapped().lanes * alternating(factor.imag()).lanes};
    } else {
      return {lanes * factor};
    }
  }

  /// Adds the products of the lanes of `a` and `b`, with one rounding if the CPU has that.
  HR_INLINE void add_lane_products(const Pack& a, const Pack& b) {
#if defined(__clang__)
#pragma clang fp contract(on)
#endif
    lanes = a.lanes * b.lanes + lanes;
  }
  /// Adds `factor` times `x` in the same way.
  HR_INLINE void add_product(T factor, const Pack& x) {
    add_lane_products({std::real(factor) - Lanes{}}, x);
    if constexpr (kIsComplex<T>) add_lane_products(alternating(factor.imag()), x.swapped());
  }

  /// With real and imaginary parts exchanged.
  HR_INLINE Pack swapped() const { return swapped(LaneNumbers{}); }

  HR_INLINE T total() const {
    if constexpr (kCount > 1) {
      using Half = Pack<T, kCount / 2>;
      const auto* elements = reinterpret_cast<const T*>(&lanes);
      return (Half::load(elements) + Half::load(elements + kCount / 2)).total();
    } else if constexpr (kIsComplex<T>) {
      return {lanes[0], lanes[1]};
    } else {
      return lanes[0];
    }
  }

 private:
  template <size_t... kLane>
  HR_INLINE Pack swapped(std::index_sequence<kLane...> /*lanes*/) const {
    return {__builtin_shufflevector(lanes, lanes, (kLane ^ 1)...)};
  }
  /// -x, x, -x, x and so on.
  HR_INLINE static Pack alternating(Real x) { return alternating(x, LaneNumbers{}); }
  template <size_t... kLane>
  HR_INLINE static Pack alternating(Real x, std::index_sequence<kLane...> /*lanes*/) {
    return {Lanes{Real(kLane % 2 == 0 ? -1 : 1)...} * x};
  }
};

template <class T, int kBytes>
using Register = Pack<T, kBytes / sizeof(T)>;

/// Calls visit(pack, position) for the first `count % kCount` positions, in packs of rising size,
/// and gives their number. The pack is only there for its type.
template <class T, int kCount, class Visit>
HR_INLINE inline int64_t for_each_short_pack(int64_t count, const Visit& visit) {
  if constexpr (kCount > 1) {
    const int64_t done = for_each_short_pack<T, kCount / 2>(count, visit);
    if ((count & (kCount / 2)) != 0) visit(Pack<T, kCount / 2>{}, done);
  }
  return count & (kCount - 1);
}

/// The same for all of [0, count). The short packs come first, so a range that shrinks from the
/// front is cut at the same places each time, and its loads can be served by its last stores.
template <class T, int kBytes, class Visit>
HR_INLINE inline void for_each_pack(Width<kBytes> /*width*/, int64_t count, const Visit& visit) {
  using Full = Register<T, kBytes>;
  for (int64_t i = for_each_short_pack<T, Full::kSize>(count, visit); i < count; i += Full::kSize) {
    visit(Full{}, i);
  }
}

/// A running sum of products of packs.
template <class P>
struct ProductSum {
  P straight{};
  P crossed{};

  HR_INLINE void add(const std::pair<P, P>& factors) {
    straight.add_lane_products(factors.first, factors.second);
    if constexpr (kIsComplex<decltype(straight.total())>) {
      crossed.add_lane_products(factors.first, factors.second.swapped());
    }
  }
  /// With the first factor of each product conjugated, if asked for.
  HR_INLINE auto total(bool conjugates) const {
    auto sum = straight.total();
    if constexpr (kIsComplex<decltype(sum)>) {
      const auto mixed = crossed.total();
      const typename P::Real sign = conjugates ? 1 : -1;
      sum = {sum.real() + sign * sum.imag(), mixed.real() - sign * mixed.imag()};
    }
    return sum;
  }
};

/// Calls factors(pack, position) as `for_each_pack` does, and adds up the products of the pairs of
/// packs that it gives. The first of each pair is conjugated if `conjugates`.
template <class T, int kBytes, class Factors>
HR_INLINE inline T sum_of_products(Width<kBytes> /*width*/, int64_t count, bool conjugates,
                                   const Factors& factors) {
  using Full = Register<T, kBytes>;
  T total = 0;
  int64_t i =
      for_each_short_pack<T, Full::kSize>(count, [&]<class P>(P pack, int64_t at) HR_INLINE {
        ProductSum<P> sum;
        sum.add(factors(pack, at));
        total += sum.total(conjugates);
      });
  if (i == count) return total;
  // Two sums take turns, so that neither waits for its last addition.
  ProductSum<Full> one;
  ProductSum<Full> other;
  for (; i < count; i += Full::kSize) {
    one.add(factors(Full{}, i));
    std::swap(one, other);
  }
  const ProductSum<Full> both{one.straight + other.straight, one.crossed + other.crossed};
  return total + both.total(conjugates);
}

template <class T, int kBytes>
HR_INLINE inline T dot(Width<kBytes> width, const T* a, const T* b, int64_t count,
                       bool conjugates_a) {
  return sum_of_products<T>(width, count, conjugates_a, [=]<class P>(P, int64_t i) HR_INLINE {
    return std::pair(P::load(a + i), P::load(b + i));
  });
}

/// y += factor * x.
template <class T, int kBytes>
HR_INLINE inline void add_scaled(Width<kBytes> width, T* y, T factor, const T* x, int64_t count) {
  for_each_pack<T>(width, count, [=]<class P>(P, int64_t i) HR_INLINE {
    P sum = P::load(y + i);
    sum.add_product(factor, P::load(x + i));
    sum.store(y + i);
  });
}

}  // namespace headrace::kernels
