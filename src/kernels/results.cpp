#include "kernels/results.h"

#include <utility>

#include "base/memory.h"
#include "base/shape.h"

namespace headrace::kernels {

Tensor empty_result(DType dtype, Shape shape) {
  // A size that depends on data seldom repeats exactly, so it is rounded to whole huge pages.
  constexpr int64_t kHugePage = int64_t{2} << 20;
  const auto bytes = static_cast<int64_t>(element_count(shape) * size_of(dtype));
  if (!is_plain(dtype) || bytes < kHugePage) return Tensor::empty(dtype, std::move(shape));
  std::shared_ptr<void> memory = allocate_recycled(round_up(bytes, kHugePage));
  void* start = memory.get();
  return Tensor::borrow(dtype, std::move(shape), start, std::move(memory));
}

}  // namespace headrace::kernels
