// The inverse circular and hyperbolic functions.

#include <numbers>

#include "tile/coefficients.h"
#include "tile/elementary.h"
#include "tile/float_code.h"

namespace headrace::tile::elementary {
namespace {

using std::numbers::pi;

// Beside the square of a larger number, 1 is nothing.
constexpr double kLarge = 0x1p28;

/// An odd function of slope 1 at zero, from the series of its ratio to x.
Expr odd_series(Expr x, Expr square, Numbers series) {
  return fma(x * square, polynomial(square, series.subspan(1)), x);
}

/// asin(a) for an `a` up to 1/2, and otherwise half of acos(a).
Expr reduced_arc(Expr a) {
  const Expr is_small = a < 0.5;
  const Expr square = select(is_small, a * a, (number(a, 1) - a) * 0.5);
  return odd_series(select(is_small, a, sqrt(square)), square, for_dtype(a, kAsin32, kAsin64));
}

/// The angle whose tangent is `ratio`, which is at most 1, or that angle's complement.
Expr angle_of(Expr ratio, Expr is_complement) {
  const Expr angle = odd_series(ratio, ratio * ratio, for_dtype(ratio, kAtan32, kAtan64));
  return select(is_complement, number(ratio, pi / 2) - angle, angle);
}

/// log1p(excess), or log(2 a) if `a` is large.
Expr area_of(Expr a, Expr excess) {
  const Expr is_large = kLarge < a;
  return log1p(select(is_large, a - 1, excess)) +
         select(is_large, number(a, std::numbers::ln2), number(a, 0));
}

}  // namespace

Expr asin(Expr x) {
  const Expr arc = reduced_arc(abs(x));
  return flip_sign(select(abs(x) < 0.5, arc, fma(arc, -2, number(x, pi / 2))), sign_bit(x));
}

Expr acos(Expr x) {
  const Expr arc = flip_sign(reduced_arc(abs(x)), sign_bit(x));
  return select(abs(x) < 0.5, number(x, pi / 2) - arc,
                fma(arc, 2, select(x < 0, number(x, pi), number(x, 0))));
}

Expr atan(Expr x) {
  const Expr is_steep = 1 < abs(x);
  return flip_sign(angle_of(select(is_steep, number(x, 1) / abs(x), abs(x)), is_steep),
                   sign_bit(x));
}

Expr atan2(Expr y, Expr x) {
  const Expr is_steep = abs(x) < abs(y);
  const Expr quotient = select(is_steep, abs(x), abs(y)) / select(is_steep, abs(y), abs(x));
  // Two zeros and two infinities have no quotient.
  const Expr of_equals = select(equals(x, 0), number(x, 0), number(x, 1));
  const Expr angle = angle_of(select(equals(abs(x), abs(y)), of_equals, quotient), is_steep);
  return flip_sign(select(has_sign_bit(x), number(x, pi) - angle, angle), sign_bit(y));
}

Expr asinh(Expr x) {
  const Expr a = abs(x);
  return flip_sign(area_of(a, a + a * a / (sqrt(fma(a, a, number(x, 1))) + 1)), sign_bit(x));
}

Expr acosh(Expr x) {
  return select(x < 1, number(x, kNaN), area_of(x, (x - 1) + sqrt((x - 1) * (x + 1))));
}

Expr atanh(Expr x) {
  const Expr a = abs(x);
  return flip_sign(log1p((a + a) / (number(x, 1) - a)) * 0.5, sign_bit(x));
}

}  // namespace headrace::tile::elementary
