#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <span>
#include <string>

#include "headrace/tensor.h"

namespace headrace {

/// TensorFlow's own limit on rank.
inline constexpr int kMaxRank = 254;
/// No tensor has more elements, so that sums and small multiples of sizes cannot overflow.
inline constexpr int64_t kMaxElements = int64_t{1} << 40;

/// The product of the extents. Throws on a negative extent or a product past kMaxElements.
int64_t element_count(std::span<const int64_t> shape);
/// The row-major strides of `shape`, in elements.
Shape strides_of(std::span<const int64_t> shape);
/// "[2, ?, 3]": a negative extent is an unknown one.
std::string shape_text(std::span<const int64_t> shape);
/// The shape that NumPy's rules give two operands. Throws if they do not fit.
Shape broadcast_shapes(const Shape& a, const Shape& b);
/// Maps an axis in [-rank, rank) to [0, rank). Throws on any other.
int normalize_axis(int64_t axis, int rank);
/// `a` followed by `b`.
Shape joined(Shape a, std::span<const int64_t> b);
/// The extents of axes [begin, end).
Shape subshape(const Shape& shape, int begin, int end);

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace headrace

/// Lets a Shape, or any list of integers, be an argument of `fail` and `require`.
template <>
struct fmt::formatter<headrace::Shape> : fmt::formatter<fmt::string_view> {
  fmt::format_context::iterator format(const headrace::Shape& shape,
                                       fmt::format_context& context) const;
};
