#include "lower/compose/numeric.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace headrace::lower {
namespace {

constexpr int64_t kMaxOutputs = int64_t{1} << 20;

double highest_finite(DType dtype) {
  switch (dtype) {
    case DType::F16: return 0x1.FFCp15;
    case DType::BF16: return 0x1.FEp127;
    case DType::F32: return std::numeric_limits<float>::max();
    default: return std::numeric_limits<double>::max();
  }
}

}  // namespace

Value of_rank(Value x, int rank, std::string_view what) {
  require(x.rank() == rank, "{} must have rank {}, but has shape {}", what, rank, x.extents());
  return x;
}

Value of_rank_at_least(Value x, int rank, std::string_view what) {
  require(x.rank() >= rank, "{} must have rank {} or more, but has shape {}", what, rank,
          x.extents());
  return x;
}

Value of_shape(Value x, const Extents& shape, std::string_view what) {
  require(x.extents() == shape, "{} must have shape {}, but has shape {}", what, shape,
          x.extents());
  return x;
}

Value as_scalar(Value x, std::string_view what) {
  require(x.count() == 1, "{} must be a scalar, but has shape {}", what, x.extents());
  return reshape(x, {});
}

int output_count(const Op& op, std::string_view name) {
  const int64_t count = op.attr_int(name);
  require(count > 0 && count <= kMaxOutputs, "{} must be from 1 to {}, but is {}", name,
          kMaxOutputs, count);
  return static_cast<int>(count);
}

Shape axis_range(int begin, int end) {
  Shape axes(std::max(end - begin, 0));
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Extent extent_of(Value x, int begin, int end) {
  return element_count(subshape(x.extents(), begin, end));
}

DType index_dtype(const Extent& limit) {
  return shown_at_most(limit, std::numeric_limits<int32_t>::max()) ? DType::I32 : DType::I64;
}

Value along_axis(Value vector, int axis, int rank) {
  Extents shape(rank, 1);
  shape[normalize_axis(axis, rank)] = vector.count();
  return reshape(vector, shape);
}

Value positions(ir::Graph& graph, const Extent& count, int axis, int rank) {
  return along_axis(iota(graph, index_dtype(count), {count}), axis, rank);
}

Value zero_of(Value x) { return zeros(x.graph(), {x.dtype(), {}}); }

Value widen(Value x) {
  return x.dtype() == DType::F16 || x.dtype() == DType::BF16 ? cast(x, DType::F32) : x;
}

Value finite_identity(Fn fn, Value x) {
  require(accepts(fn, x.dtype()), "{} has no order", x.dtype());
  if (!is_float(x.dtype())) return constant(x.graph(), identity_of(fn, x.dtype()));
  return scalar(x.graph(), x.dtype(), (fn == Fn::Min ? 1 : -1) * highest_finite(x.dtype()));
}

Value conj(Value x) {
  if (!is_complex(x.dtype())) return x;
  return map(Fn::Complex, {map(Fn::Real, {x}), -map(Fn::Imag, {x})});
}

Value sign(Value x) {
  if (is_complex(x.dtype())) {
    const auto share = [&](Fn part) { return map(part, {x}) / abs(x); };
    return select(x == 0, x, map(Fn::Complex, {share(Fn::Real), share(Fn::Imag)}));
  }
  return select(x > 0, 1, select(x < 0, -1, x));
}

Value is_nan(Value x) { return x != x; }  // NOLINT(misc-redundant-expression)

Value is_finite(Value x) { return abs(x) < std::numeric_limits<double>::infinity(); }

void check_divisor(Value divisor) {
  if (!is_integer(divisor.dtype()) || splat_of(divisor).value_or(0) != 0) return;
  check(divisor != 0, "integer division by zero");
}

Value floor_mod(Value x, Value y) {
  const Value r = rem(x, y);
  return select(r != 0 && (r < 0) != (y < 0), r + y, r);
}

Value sum(Value x, const Shape& axes, bool keep_dims) {
  return cast(reduce(Fn::Add, widen(x), axes, keep_dims), x.dtype());
}

Value mean(Value x, const Shape& axes, bool keep_dims) {
  const Value wide = is_signed(x.dtype())     ? cast(x, DType::I64)
                     : is_unsigned(x.dtype()) ? cast(x, DType::U64)
                                              : widen(x);
  const Value total = sum(wide, axes, keep_dims);
  Extent count = 1;
  for (int64_t axis : axes) count *= x.extent(axis);
  // The mean of no integers is 0, and that of no floats is NaN.
  if (is_integer(x.dtype())) count = greater(count, 1);
  return cast(total / count, x.dtype());
}

Value first_true(Value mask, int axis) {
  const Extent& extent = mask.extent(axis);
  const Value candidates = select(mask, positions(mask.graph(), extent, axis, mask.rank()), extent);
  return reduce(Fn::Min, candidates, {axis});
}

}  // namespace headrace::lower
