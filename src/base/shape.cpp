#include "base/shape.h"

#include <fmt/format.h>

#include "base/error.h"

namespace headrace {

int64_t element_count(std::span<const int64_t> shape) {
  require(shape.size() <= kMaxRank, "a rank of {} is past the limit of {}", shape.size(), kMaxRank);
  int64_t nonzero = 1;
  bool empty = false;
  for (int64_t extent : shape) {
    if (extent < 0) fail("shape {} has a negative extent", Shape(shape.begin(), shape.end()));
    if (extent == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(nonzero, extent, &nonzero) || nonzero > kMaxElements) {
      fail(ErrorCode::ResourceExhausted, "shape {} is past the limit of 2^40 elements",
           shape_text(shape));
    }
  }
  return empty ? 0 : nonzero;
}

Shape strides_of(std::span<const int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

std::string shape_text(std::span<const int64_t> shape) {
  std::string text = "[";
  for (int64_t extent : shape) {
    if (text.size() > 1) text += ", ";
    text += extent < 0 ? "?" : std::to_string(extent);
  }
  return text + "]";
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= result.size(); ++back) {
    const int64_t x = back <= a.size() ? a[a.size() - back] : 1;
    const int64_t y = back <= b.size() ? b[b.size() - back] : 1;
    require(x == y || x == 1 || y == 1, "incompatible shapes {} and {}", a, b);
    result[result.size() - back] = x == 1 ? y : x;
  }
  return result;
}

int normalize_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape joined(Shape a, std::span<const int64_t> b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Shape subshape(const Shape& shape, int begin, int end) {
  require(begin >= 0 && begin <= end && end <= std::ssize(shape), "shape {} has no axes {} to {}",
          shape, begin, end);
  return {shape.begin() + begin, shape.begin() + end};
}

}  // namespace headrace

fmt::format_context::iterator fmt::formatter<headrace::Shape>::format(
    const headrace::Shape& shape, fmt::format_context& context) const {
  return fmt::format_to(context.out(), "[{}]", fmt::join(shape, ", "));
}
