#include "kernels/arrays/addition.h"

#include <array>

#include "base/dispatch.h"
#include "kernels/results.h"
#include "kernels/text/primitives.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

template <class T>
HR_INLINE inline T add(T a, T b) {
  if constexpr (std::is_same_v<T, bool>) {
    return a || b;
  } else if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
  } else if constexpr (std::is_floating_point_v<T>) {
    return a + b;
  } else {
    return T(static_cast<float>(a) + static_cast<float>(b));
  }
}

}  // namespace

Tensor add_tensors(const Tensor& a, const Tensor& b, Workers& workers) {
  HR_ASSERT(a.dtype() == b.dtype() && a.shape() == b.shape());
  Tensor sum = empty_result(a.dtype(), a.shape());
  if (a.dtype() == DType::String) {
    join_strings(std::array{a, b}, "", sum, workers);
    return sum;
  }
  // Complex numbers are added as their parts.
  const DType real = a.dtype() == DType::C64    ? DType::F32
                     : a.dtype() == DType::C128 ? DType::F64
                                                : a.dtype();
  visit_real(real, [&]<class T>(std::type_identity<T>) {
    workers.parallel_for(a.bytes() / sizeof(T), sizeof(T) / 8.0, [&](int64_t begin, int64_t end) {
      with_vectors([begin, end, x = static_cast<const T*>(a.raw()),
                    y = static_cast<const T*>(b.raw()),
                    to = static_cast<T*>(sum.raw())](auto /*width*/) HR_INLINE {
        for (int64_t i = begin; i < end; ++i) to[i] = add(x[i], y[i]);
      });
    });
  });
  return sum;
}

}  // namespace headrace::kernels
