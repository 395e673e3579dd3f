#include "kernels/support.h"

#include <algorithm>
#include <utility>

#include "base/memory.h"
#include "kernels/results.h"

namespace headrace::kernels {

const Tensor& of_rank(const Tensor& tensor, int rank, std::string_view what) {
  require(tensor.rank() == rank, "{} must have rank {}, but has shape {}", what, rank,
          tensor.shape());
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): never kept.
}

const Tensor& single(const Tensor& tensor, std::string_view what) {
  require(tensor.size() == 1, "{} must be a scalar, but has shape {}", what, tensor.shape());
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): never kept.
}

int64_t single_integer(const Tensor& tensor, std::string_view what) {
  return to_ints(single(tensor, what))[0];
}

const std::string& single_string(const Tensor& tensor, std::string_view what) {
  return *single(tensor, what).data<std::string>();
}

Tensor integers_as(DType dtype, const Shape& values) {
  require(dtype == DType::I32 || dtype == DType::I64, "expected int32 or int64, got {}", dtype);
  Tensor result = empty_result(dtype, {std::ssize(values)});
  if (dtype == DType::I64) {
    std::ranges::copy(values, result.data<int64_t>());
    return result;
  }
  auto* next = result.data<int32_t>();
  for (int64_t value : values) {
    if (!std::in_range<int32_t>(value)) fail("{} does not fit int32", value);
    *next++ = static_cast<int32_t>(value);
  }
  return result;
}

Tensor string_tensor(Strings strings) {
  Tensor result = Tensor::empty(DType::String, {std::ssize(strings)});
  std::move(strings.begin(), strings.end(), result.data<std::string>());
  return result;
}

void fill(const Tensor& to, const Tensor& pattern) {
  require(to.dtype() == pattern.dtype(), "cannot fill a tensor of {} with a value of {}",
          to.dtype(), pattern.dtype());
  if (to.size() == 0) return;
  HR_ASSERT(pattern.size() > 0 && to.size() % pattern.size() == 0);
  copy_elements(to, 0, pattern, 0, pattern.size());
  for (int64_t done = pattern.size(); done < to.size(); done *= 2) {
    copy_elements(to, done, to, 0, std::min(done, to.size() - done));
  }
}

Tensor join_rows(Inputs parts) {
  HR_ASSERT(!parts.empty());
  const Shape row_shape = subshape(parts[0].shape(), 1, parts[0].rank());
  int64_t rows = 0;
  for (const Tensor& part : parts) {
    require(part.dtype() == parts[0].dtype(), "cannot join {} and {}", parts[0].dtype(),
            part.dtype());
    require(subshape(part.shape(), 1, part.rank()) == row_shape, "cannot join shapes {} and {}",
            parts[0].shape(), part.shape());
    rows += part.dim(0);
  }
  Tensor result = Tensor::empty(parts[0].dtype(), joined({rows}, row_shape));
  int64_t offset = 0;
  for (const Tensor& part : parts) {
    copy_elements(result, offset, part, 0, part.size());
    offset += part.size();
  }
  return result;
}

Shape read_splits(const Tensor& splits, int64_t total) {
  Shape result = to_ints(of_rank(splits, 1, "row splits"));
  require(!result.empty() && result.front() == 0, "row splits must start with 0");
  require(std::is_sorted(result.begin(), result.end()), "row splits must not decrease");
  require(result.back() == total, "row splits end at {}, but there are {} values", result.back(),
          total);
  return result;
}

void require_room(int64_t count, size_t bytes) {
  if (count < 0 || static_cast<size_t>(count) > memory_limit() / std::max<size_t>(bytes, 1)) {
    fail(ErrorCode::ResourceExhausted, "{} items of {} bytes do not fit in memory", count, bytes);
  }
}

}  // namespace headrace::kernels
