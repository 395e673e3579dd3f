// Products and quotients treat infinities as TensorFlow's vector code does, which makes no attempt
// to recover them from NaN. The other functions give what C's do (Annex G of its standard), since
// TensorFlow calls those. The sign of a zero picks the side of a branch cut.

#include "passes/complex/functions.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Value;
using Parts = ComplexParts;
using std::numbers::ln2;
using std::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

double for_dtype(Value x, double single, double twice) {
  return x.dtype() == DType::F32 ? single : twice;
}

Value sin(Value x) { return ir::map(Fn::Sin, {x}); }
Value cos(Value x) { return ir::map(Fn::Cos, {x}); }
Value atan2(Value y, Value x) { return ir::map(Fn::Atan2, {y, x}); }
Value is_infinite(Value x) { return abs(x) == kInfinity; }
Value is_nan(Value x) { return x != x; }  // NOLINT(misc-redundant-expression)
Value is_finite(Value x) { return abs(x) < kInfinity; }
Value has_infinity(const Parts& z) { return is_infinite(z.re) || is_infinite(z.im); }
Value larger_part(const Parts& z) { return maximum(abs(z.re), abs(z.im)); }
Value either(Value condition, double if_true, double if_false, Value like) {
  return select(condition, full_like(like, if_true), if_false);
}

/// `x`, negated where the sign bit of `sign` is set.
Value times_sign(Value x, Value sign) {
  const DType word = x.dtype() == DType::F32 ? DType::U32 : DType::U64;
  return bitcast(bitcast(x, word) ^ bitcast(sign, word) ^ bitcast(abs(sign), word), x.dtype());
}

Parts times_i(const Parts& z) { return {-z.im, z.re}; }
Parts over_i(const Parts& z) { return {z.im, -z.re}; }

Parts product(const Parts& z, const Parts& w) {
  return {z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re};
}

/// As C multiplies: where an infinite factor leaves NaN in both parts, only its direction counts.
Parts product_keeping_infinity(const Parts& z, const Parts& w) {
  const auto direction = [](const Parts& factor) {
    const auto of = [&](Value x) {
      const Value unit = times_sign(either(is_infinite(x), 1, 0, x), x);
      return select(has_infinity(factor) || is_nan(x), unit, x);
    };
    return Parts{of(factor.re), of(factor.im)};
  };
  const Parts plain = product(z, w);
  const Parts again = product(direction(z), direction(w));
  const Value is_lost =
      is_nan(plain.re) && is_nan(plain.im) && (has_infinity(z) || has_infinity(w));
  return {select(is_lost, again.re * kInfinity, plain.re),
          select(is_lost, again.im * kInfinity, plain.im)};
}

// The divisor is scaled, so that its square neither overflows nor vanishes.
Parts quotient(const Parts& z, const Parts& w) {
  const Value scale = larger_part(w);
  const Parts unit = {w.re / scale, w.im / scale};
  const Value norm = unit.re * unit.re + unit.im * unit.im;
  return {(z.re * unit.re + z.im * unit.im) / norm / scale,
          (z.im * unit.re - z.re * unit.im) / norm / scale};
}

/// |z| squared, after z has been scaled by a power of two that keeps the square in range.
class ScaledNorm {
 public:
  explicit ScaledNorm(const Parts& z)
      : like_(z.re),
        is_large_(larger_part(z) > for_dtype(z.re, 0x1p48, 0x1p480)),
        is_small_(larger_part(z) < for_dtype(z.re, 0x1p-48, 0x1p-480)) {
    const Value scale = by_size(1 / factor(), 1, factor());
    const Parts scaled = {z.re * scale, z.im * scale};
    norm_ = select(has_infinity(z), kInfinity, scaled.re * scaled.re + scaled.im * scaled.im);
  }

  Value norm() const { return norm_; }
  Value magnitude() const { return sqrt(norm_) * by_size(factor(), 1, 1 / factor()); }
  Value log_magnitude() const {
    return 0.5 * log(norm_) + by_size(std::log(factor()), 0, -std::log(factor()));
  }

 private:
  double factor() const { return for_dtype(like_, 0x1p80, 0x1p600); }
  Value by_size(double large, double usual, double small) const {
    return select(is_large_, large, either(is_small_, small, usual, like_));
  }

  Value like_;
  Value is_large_;
  Value is_small_;
  Value norm_;
};

/// The logarithm of z. `excess` is |z|^2 - 1, and makes up for the rounding of |z|^2 near 1.
Parts logarithm(const Parts& z, Value excess) {
  const ScaledNorm scaled(z);
  const Value lost = (excess - (scaled.norm() - 1)) / scaled.norm();
  return {scaled.log_magnitude() + select(abs(excess) < 0.5, 0.5 * lost, 0), atan2(z.im, z.re)};
}

Parts logarithm(const Parts& z) {
  const Value larger = larger_part(z);
  const Value smaller = minimum(abs(z.re), abs(z.im));
  return logarithm(z, (larger - 1) * (larger + 1) + smaller * smaller);
}

// TensorFlow multiplies and divides by z on the way, so that infinities turn into NaN.
Parts log_of_one_plus(const Parts& z) {
  const auto [x, y] = z;
  const Parts result = logarithm({1 + x, y}, x * (2 + x) + y * y);
  const Value is_lost = has_infinity(z) && (x != kInfinity || y != 0);
  return {select(is_lost, kNan, result.re),
          select(is_lost || (x == -1 && y == 0), kNan, result.im)};
}

// Past this, exp(x) is applied as two factors of exp(x / 2), since a product with a sine or a
// cosine may be finite although exp(x) is not.
Value is_near_overflow(Value x) { return x > for_dtype(x, 80, 700); }

Parts exponential(const Parts& z) {
  const auto [x, y] = z;
  const Value halved = is_near_overflow(x);
  const Value first = exp(select(halved, 0.5 * x, x));
  const Value second = select(halved, first, 1);
  const Value has_no_angle = is_infinite(x) && !is_finite(y);
  return {select(has_no_angle, first, first * cos(y) * second),
          select(y == 0, y, select(has_no_angle && x < 0, 0, first * sin(y) * second))};
}

Parts exponential_minus_one(const Parts& z) {
  const Value grown = ir::map(Fn::Expm1, {z.re});
  const Value half_sine = sin(0.5 * z.im);
  return {grown - 2 * (grown + 1) * (half_sine * half_sine), (grown + 1) * sin(z.im)};
}

Parts square_root(const Parts& z) {
  const auto [x, y] = z;
  const Value is_large = larger_part(z) > 1;
  const Value scale = either(is_large, 0.25, 4, x);
  const Value larger = sqrt(0.5 * (abs(x * scale) + magnitude({x * scale, y * scale}))) *
                       either(is_large, 2, 0.5, x);
  const Value smaller = select(larger == 0, 0, abs(y) / (2 * larger));
  const auto unless_steep = [steep = is_infinite(y)](Value part) {
    return select(steep, kInfinity, part);
  };
  // TensorFlow ignores the sign of a zero at the far end of the cut.
  const Value side = select(x == -kInfinity, y + 0.0, y);
  return {unless_steep(select(x < 0, smaller, larger)),
          times_sign(unless_steep(select(x < 0, larger, smaller)), side)};
}

/// sinh(x) and cosh(x), each of which is still to be multiplied by `factor`.
struct Hyperbolic {
  Value sinh;
  Value cosh;
  Value factor;
};

Hyperbolic hyperbolic(Value x) {
  const Value halved = is_near_overflow(abs(x));
  const Value grown = ir::map(Fn::Expm1, {select(halved, 0.5 * abs(x), abs(x))});
  const Value power = grown + 1;
  const Value sinh = 0.5 * select(halved, power, grown + grown / power);
  return {times_sign(sinh, x), select(halved, sinh, sinh + 1 / power), select(halved, power, 1)};
}

Parts hyperbolic_sine(const Parts& z) {
  const auto [x, y] = z;
  const Hyperbolic h = hyperbolic(x);
  return {select((x == 0 || is_infinite(x)) && !is_finite(y), abs(x), h.sinh * cos(y) * h.factor),
          select(y == 0, y, h.cosh * sin(y) * h.factor)};
}

Parts hyperbolic_cosine(const Parts& z) {
  const auto [x, y] = z;
  const Hyperbolic h = hyperbolic(x);
  const Value is_real = y == 0 || (x == 0 && !is_finite(y));
  return {select(is_infinite(x) && !is_finite(y), kInfinity, h.cosh * cos(y) * h.factor),
          select(is_real, times_sign(select(y == 0, y, 0), x), h.sinh * sin(y) * h.factor)};
}

Parts hyperbolic_tangent(const Parts& z) {
  const auto [x, y] = z;
  // By this limit the result has reached 1, and the square of sinh is still finite.
  const double limit = for_dtype(x, 44, 354);
  const Hyperbolic h = hyperbolic(clamp(x, -limit, limit));
  const Value below = h.sinh * h.sinh + cos(y) * cos(y);
  const Value is_flat = abs(x) > limit && (is_finite(y) || is_infinite(x));
  return {
      select(x == 0, x, select(is_flat, times_sign(full_like(x, 1), x), h.sinh * h.cosh / below)),
      select(y == 0, y, select(is_flat, 0, sin(y) * cos(y) / below))};
}

/// What the inverse sine and cosine share. The method is from Kahan, "Branch cuts for complex
/// elementary functions", 1987.
struct Arc {
  Parts left;    ///< sqrt(1 - z)
  Parts right;   ///< sqrt(1 + z)
  Value is_far;  ///< Whether 1 is nothing beside z.
  Value height;  ///< The size of the result's imaginary part.
};

Arc arc_of(const Parts& z) {
  const Parts left = square_root({1 - z.re, -z.im});
  const Parts right = square_root({1 + z.re, z.im});
  const Value is_far = has_infinity(z) || larger_part(z) > 0x1p32;
  const Value near = ir::map(Fn::Asinh, {abs(left.re * right.im - left.im * right.re)});
  return {left, right, is_far, select(is_far, ScaledNorm(z).log_magnitude() + ln2, near)};
}

Parts inverse_sine(const Parts& z) {
  const auto [left, right, is_far, height] = arc_of(z);
  const Value run = select(is_far, abs(z.im), left.re * right.re - left.im * right.im);
  return {select(z.re == 0, z.re, atan2(z.re, run)), times_sign(height, z.im)};
}

Parts inverse_cosine(const Parts& z) {
  const auto [left, right, is_far, height] = arc_of(z);
  const Value angle = atan2(select(is_far, abs(z.im), left.re), select(is_far, z.re, right.re));
  return {select(z.re == 0, pi / 2, select(is_far, angle, 2 * angle)), times_sign(-height, z.im)};
}

Parts inverse_hyperbolic_cosine(const Parts& z) {
  const Parts arc = inverse_cosine(z);
  return {abs(arc.im), times_sign(arc.re, z.im)};
}

Parts inverse_hyperbolic_tangent(const Parts& z) {
  const Value x = abs(z.re);
  const Value y = z.im;
  const Value gap = magnitude({1 - x, y});
  // Close to the pole, the square of the gap would vanish.
  const Value is_close = gap < 0x1p-60;
  const Value size = ir::map(Fn::Log1p, {select(is_close, 2 / gap, x / gap * 4 / gap)}) *
                     either(is_close, 0.5, 0.25, x);
  const Value angle = 0.5 * atan2(y, 0.5 * ((1 - x) * (1 + x) - y * y));
  return {times_sign(select(x == 0 || has_infinity(z), 0, size), z.re),
          select(is_infinite(y), times_sign(full_like(y, pi / 2), y), angle)};
}

Parts power(const Parts& z, const Parts& w) {
  if (splat_of(w.re) == 2 && splat_of(w.im) == 0) return product(z, z);
  return exponential(product_keeping_infinity(w, logarithm(z)));
}

}  // namespace

Value magnitude(const Parts& z) { return ScaledNorm(z).magnitude(); }

Parts complex_function(Fn fn, const Parts& z) {
  switch (fn) {
    case Fn::Neg: return {-z.re, -z.im};
    case Fn::Sqrt: return square_root(z);
    case Fn::Exp: return exponential(z);
    case Fn::Expm1: return exponential_minus_one(z);
    case Fn::Log: return logarithm(z);
    case Fn::Log1p: return log_of_one_plus(z);
    case Fn::Sin: return times_i(hyperbolic_sine(over_i(z)));
    case Fn::Cos: return hyperbolic_cosine(times_i(z));
    case Fn::Tan: return over_i(hyperbolic_tangent(times_i(z)));
    case Fn::Asin: return inverse_sine(z);
    case Fn::Acos: return inverse_cosine(z);
    case Fn::Atan: return over_i(inverse_hyperbolic_tangent(times_i(z)));
    case Fn::Sinh: return hyperbolic_sine(z);
    case Fn::Cosh: return hyperbolic_cosine(z);
    case Fn::Tanh: return hyperbolic_tangent(z);
    case Fn::Asinh: return over_i(inverse_sine(times_i(z)));
    case Fn::Acosh: return inverse_hyperbolic_cosine(z);
    default: HR_ASSERT(fn == Fn::Atanh); return inverse_hyperbolic_tangent(z);
  }
}

Parts complex_function(Fn fn, const Parts& z, const Parts& w) {
  switch (fn) {
    case Fn::Add: return {z.re + w.re, z.im + w.im};
    case Fn::Sub: return {z.re - w.re, z.im - w.im};
    case Fn::Mul: return product(z, w);
    case Fn::Div: return quotient(z, w);
    default: HR_ASSERT(fn == Fn::Pow); return power(z, w);
  }
}

}  // namespace headrace::passes
