#include "kernels/rows.h"

#include <cstring>
#include <utility>

#include "kernels/interrupts.h"
#include "kernels/results.h"
#include "kernels/support.h"

namespace headrace::kernels {
namespace {

double cycles_to_copy(DType dtype, int64_t count) {
  return static_cast<double>(count) *
         (is_plain(dtype) ? static_cast<double>(size_of(dtype)) / 12 : 15);
}

// Copies `count` rows of `width` elements. `ends(i)` gives a row of `to` and a row of `from`, and
// nothing is copied if either is negative.
template <class Ends>
void copy_rows(const Tensor& to, const Tensor& from, int64_t width, int64_t count, Workers& workers,
               Ends ends) {
  HR_ASSERT(to.dtype() == from.dtype());
  if (width == 0) return;
  const auto for_each_row = [&](auto copy) {
    const auto copy_some = [=, to_rows = to.size() / width, from_rows = from.size() / width](
                               int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const auto [target, source] = ends(i);
        HR_ASSERT(target < to_rows && source < from_rows);
        if (target >= 0 && source >= 0) copy(target, source);
      }
    };
    workers.parallel_for(count, 2 + cycles_to_copy(to.dtype(), width), copy_some);
  };
  // A copy of a size that the compiler knows is no call. These are numbers and short indices.
  const auto copy_bytes = [&](auto bytes) {
    for_each_row([bytes, targets = static_cast<char*>(to.raw()),
                  sources = static_cast<const char*>(from.raw())](int64_t target, int64_t source) {
      std::memcpy(targets + target * bytes, sources + source * bytes, bytes);
    });
  };
  if (to.dtype() == DType::String) {
    return for_each_row([width, targets = to.data<std::string>(),
                         sources = from.data<std::string>()](int64_t target, int64_t source) {
      std::copy_n(sources + source * width, width, targets + target * width);
    });
  }
  if (!is_plain(to.dtype())) {
    return for_each_row([&](int64_t target, int64_t source) {
      copy_elements(to, target * width, from, source * width, width);
    });
  }
  const size_t bytes = width * size_of(to.dtype());
  if (bytes == 4) return copy_bytes(std::integral_constant<size_t, 4>());
  if (bytes == 8) return copy_bytes(std::integral_constant<size_t, 8>());
  if (bytes == 16) return copy_bytes(std::integral_constant<size_t, 16>());
  if (bytes == 24) return copy_bytes(std::integral_constant<size_t, 24>());
  copy_bytes(bytes);
}

}  // namespace

Tensor take_rows(const Tensor& from, std::span<const int64_t> rows, Workers& workers) {
  const Shape row_shape = subshape(from.shape(), 1, from.rank());
  Tensor result = empty_result(from.dtype(), joined({std::ssize(rows)}, row_shape));
  copy_rows(result, from, element_count(row_shape), std::ssize(rows), workers,
            [sources = rows.data()](int64_t i) { return std::pair(i, sources[i]); });
  return result;
}

void put_rows(const Tensor& to, std::span<const int64_t> places, const Tensor& from,
              Workers& workers) {
  const bool repeats = from.rank() == 0;
  const int64_t width = repeats ? 1 : element_count(subshape(from.shape(), 1, from.rank()));
  copy_rows(to, from, width, std::ssize(places), workers,
            [repeats, targets = places.data()](int64_t i) {
              return std::pair(targets[i], repeats ? 0 : i);
            });
}

void fill_rows(const Tensor& to, const Tensor& pattern, Workers& workers) {
  if (to.size() == 0 || to.dtype() != pattern.dtype()) return fill(to, pattern);
  const int64_t width = pattern.size();
  HR_ASSERT(width > 0 && to.size() % width == 0);
  const auto fill_some = [&](int64_t begin, int64_t end) {
    fill(elements_at(to, begin * width, (end - begin) * width), pattern);
  };
  workers.parallel_for(to.size() / width, cycles_to_copy(to.dtype(), width), fill_some);
}

void copy_all(const Tensor& to, const Tensor& from, Workers& workers) {
  workers.parallel_for(to.size(), cycles_to_copy(to.dtype(), 1), [&](int64_t begin, int64_t end) {
    copy_elements(to, begin, from, begin, end - begin);
  });
}

}  // namespace headrace::kernels
