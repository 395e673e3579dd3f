// Numbers go a block at a time through a type that holds them exactly, so that the code grows with
// the number of dtypes and not with its square.

#include "kernels/arrays/conversion.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "base/dispatch.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

constexpr int64_t kBlock = 1024;

template <class T>
constexpr bool kIsShortFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;
template <class T>
using Through = std::conditional_t<kIsShortFloat<T>, float, T>;

/// Sets `to`, and says whether `x` fits.
template <class To, class Wide>
HR_INLINE inline bool narrow(Wide x, To& to) {
  if constexpr (std::is_same_v<To, bool>) {
    to = x != 0;
    return x == 0 || x == 1;
  } else if constexpr (std::is_integral_v<To> && std::is_integral_v<Wide>) {
    to = static_cast<To>(x);
    return std::in_range<To>(x);
  } else if constexpr (std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    const bool is_within = x >= Limits::min() && x < static_cast<double>(Limits::max()) + 1;
    to = static_cast<To>(is_within ? x : 0);
    return static_cast<double>(to) == x;
  } else {
    to = static_cast<To>(static_cast<Through<To>>(x));
    return std::isfinite(static_cast<Through<To>>(to)) || !std::isfinite(x);
  }
}

template <class Wide>
std::optional<double> store(std::span<const Wide> block, const Tensor& to, int64_t first) {
  if (is_complex(to.dtype())) {
    if (to.dtype() == DType::C128)
      std::ranges::copy(block, to.data<std::complex<double>>() + first);
    if (to.dtype() == DType::C64) std::ranges::copy(block, to.data<std::complex<float>>() + first);
    return std::nullopt;
  }
  return visit_real(to.dtype(), [&]<class To>(std::type_identity<To>) -> std::optional<double> {
    int misfits = 0;
    with_vectors([&misfits, block, out = to.data<To>() + first](auto /*width*/) HR_INLINE {
      int count = 0;
      To* __restrict next = out;
      for (const Wide x : block) count += narrow(x, *next++) ? 0 : 1;
      misfits = count;
    });
    if (misfits == 0) return std::nullopt;
    To ignored{};
    return *std::ranges::find_if(block, [&](Wide x) { return !narrow(x, ignored); });
  });
}

template <class From>
std::optional<double> convert_reals(const Tensor& from, const Tensor& to) {
  using Wide =
      std::conditional_t<!std::is_integral_v<From>, double,
                         std::conditional_t<std::is_same_v<From, uint64_t>, From, int64_t>>;
  std::array<Wide, kBlock> block;
  for (int64_t first = 0; first < from.size(); first += kBlock) {
    const int64_t count = std::min(kBlock, from.size() - first);
    const From* given = from.data<From>() + first;
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number here, not a character.
    for (int64_t i = 0; i < count; ++i) block[i] = static_cast<Through<From>>(given[i]);
    if (const std::optional<double> misfit = store<Wide>(std::span(block).first(count), to, first))
      return misfit;
  }
  return std::nullopt;
}

/// The real and imaginary parts, in turn.
Tensor parts_of(const Tensor& complex) {
  return Tensor::borrow(complex.dtype() == DType::C64 ? DType::F32 : DType::F64,
                        {2 * complex.size()}, complex.raw());
}

}  // namespace

std::optional<double> convert_checked(const Tensor& from, const Tensor& to) {
  HR_ASSERT(from.size() == to.size());
  if (!is_complex(from.dtype())) {
    return visit_real(from.dtype(),
                      [&]<class T>(std::type_identity<T>) { return convert_reals<T>(from, to); });
  }
  HR_ASSERT(is_complex(to.dtype()));
  const Tensor given = parts_of(from);
  const Tensor kept = parts_of(to);
  visit_float(given.dtype(), [&]<class From>(std::type_identity<From>) {
    visit_float(kept.dtype(), [&]<class To>(std::type_identity<To>) {
      std::ranges::copy(given.values<From>(), kept.data<To>());
    });
  });
  return std::nullopt;
}

}  // namespace headrace::kernels
