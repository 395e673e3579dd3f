#include "cli/made_up.h"

#include <random>

#include "base/dispatch.h"

namespace headrace::cli {

Tensor made_up_tensor(DType dtype, const Shape& shape) {
  require(is_plain(dtype) || dtype == DType::String, "a {} cannot be made up", dtype);
  Tensor tensor = Tensor::zeros(dtype, shape);
  if (dtype == DType::Bool || dtype == DType::String) return tensor;
  const DType part = dtype == DType::C64 ? DType::F32 : dtype == DType::C128 ? DType::F64 : dtype;
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  visit_real(part, [&]<class T>(std::type_identity<T>) {
    for (T& value : std::span(static_cast<T*>(tensor.raw()), tensor.bytes() / sizeof(T))) {
      // Eight bits, which every float type holds exactly.
      value = static_cast<T>(is_integer(dtype) ? 1.0F : static_cast<float>(random() % 256) / 256);
    }
  });
  return tensor;
}

}  // namespace headrace::cli
