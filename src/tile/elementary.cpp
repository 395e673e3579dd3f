#include "tile/elementary.h"

#include <array>
#include <cmath>
#include <numbers>

#include "tile/coefficients.h"
#include "tile/float_code.h"

// Constants that multiply a whole number are split into pieces whose products are exact, so the
// code holds on CPUs without a fused multiply-add too.

namespace headrace::tile::elementary {
namespace {

constexpr std::array kLn2Pieces32 = {0x1.62e4p-1, 0x1.7f7d1cp-20};
constexpr std::array kLn2Pieces64 = {0x1.62e42ffp-1, -0x1.718432a1b0e26p-35};
Numbers ln2_pieces(Expr x) { return for_dtype(x, kLn2Pieces32, kLn2Pieces64); }

struct Rounded {
  Expr value;
  Expr bits;  ///< Its low bits hold the value plus the offset.
};

/// x * factor, rounded by adding a number so large that no bit is left for a fraction.
Rounded round_product(Expr x, double factor, int offset) {
  const double large = std::ldexp(1.5, fraction_bits(x)) + offset;
  const Expr sum = fma(x, factor, number(x, large));
  return {sum - large, bits_of(sum)};
}

Expr subtract_multiple(Expr x, Expr count, Numbers pieces) {
  for (double piece : pieces) x = fma(count, -piece, x);
  return x;
}

struct Octave {
  Expr n;           ///< The nearest whole number to x / ln 2.
  Expr half_scale;  ///< 2^(n - 1), since 2^n overflows before exp does. 0 at the lowest n.
};

Octave octave_of(Expr x) {
  const Rounded n = round_product(x, std::numbers::log2e, exponent_bias(x) - 1);
  return {n.value, float_of(n.bits << fraction_bits(x))};
}

Expr exp_of_parts(const Octave& octave, Expr rest) {
  return polynomial(rest, for_dtype(rest, kExp32, kExp64), 2) * octave.half_scale;
}

/// To where exp has reached 0 and infinity.
Expr clamp_exponent(Expr x) { return is_single(x) ? clamp(x, -87.5, 89) : clamp(x, -708.5, 710); }

struct Split {
  Expr exponent;
  Expr fraction;  ///< 1 + fraction is between the square roots of 1/2 and 2.
};

/// x as 2^exponent (1 + fraction).
Split split(Expr x) {
  const Expr root = bits_of(number(x, std::numbers::sqrt2 / 2));
  const Expr moved = bits_of(x) + (bits_of(number(x, 1)) - root);
  const double unit = std::ldexp(1, fraction_bits(x));
  const Expr exponent = float_of((moved >> fraction_bits(x)) | bits_of(number(x, unit)));
  const Expr mantissa = (moved & word(moved, (uint64_t{1} << fraction_bits(x)) - 1)) + root;
  return {exponent - (unit + exponent_bias(x)), float_of(mantissa) - 1};
}

/// `logarithm` where `x` is finite and positive, and else what log gives.
Expr with_ends_of_log(Expr x, Expr logarithm) {
  const double least = std::ldexp(1, 1 - exponent_bias(x));
  const Expr low = select(x < 0, number(x, kNaN), number(x, -kInfinity));
  return select(x < least, low, select(x < kInfinity, logarithm, x));
}

SinCos sin_cos(Expr x, Numbers half_pi) {
  const Rounded quadrant = round_product(x, 2 / std::numbers::pi, 0);
  const Expr rest = subtract_multiple(x, quadrant.value, half_pi);
  const Expr square = rest * rest;
  const Expr sine = rest * polynomial(square, for_dtype(x, kSin32, kSin64));
  const Expr cosine = polynomial(square, for_dtype(x, kCos32, kCos64));

  Builder& b = *x.builder;
  const int top = is_single(x) ? 31 : 63;
  const Expr odd_bit = quadrant.bits << top;
  const Expr signed_bit = b.bitcast(odd_bit, is_single(x) ? DType::I32 : DType::I64);
  const Expr is_odd = signed_bit < 0;
  const Expr sine_sign = sign_bit(float_of(quadrant.bits << (top - 1)));
  return {flip_sign(select(is_odd, cosine, sine), sine_sign),
          flip_sign(select(is_odd, sine, cosine), sine_sign ^ odd_bit)};
}

constexpr std::array kHalfPiPieces32 = {0x1.92p+0, 0x1.fb4p-12, 0x1.444p-24, 0x1.68c234p-39};
constexpr std::array kHalfPiPieces64 = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                        0x1.b839a252049c1p-104};

/// Sin, Cos or Tan.
Expr circular(Fn fn, Expr x) {
  const auto [sine, cosine] = sin_cos(x, for_dtype(x, kHalfPiPieces32, kHalfPiPieces64));
  const Expr usual = fn == Fn::Sin ? sine : fn == Fn::Cos ? cosine : sine / cosine;
  // Past this the pieces' products are not exact, and libm takes over.
  const Expr is_large = (is_single(x) ? 12800.0 : 1.6e6) < abs(x);
  return unless_rare(is_large, usual, {x},
                     [&](const Exprs& in) { return x.builder->apply(fn, in); });
}

/// Past this, sinh and cosh square exp(x / 2), since exp(x) overflows before they do.
Expr is_near_overflow(Expr magnitude) { return (is_single(magnitude) ? 88.0 : 709.0) < magnitude; }

/// erfc of a number that is not negative.
Expr erfc_of_magnitude(Expr x) {
  x = at_most(x, is_single(x) ? 9.34 : 26.615);
  const Expr minus_x = -x;
  const Octave octave = octave_of(minus_x * x);
  const Numbers ln2 = ln2_pieces(x);
  // The square's rounding error would be magnified by exp, so it is never rounded on its own.
  const Expr rest = fma(octave.n, -ln2[1], fma(minus_x, x, octave.n * -ln2[0]));
  const Expr ratio = polynomial(x, for_dtype(x, kErfc32, kErfc64)) /
                     polynomial(x, for_dtype(x, kErfc32Below, kErfc64Below));
  return exp_of_parts(octave, rest) * ratio;
}

/// A number as the sum of two, the second much the smaller.
struct Sum {
  Expr high;
  Expr low;
};

/// Exact if `a` is 0 or is not smaller than `b`.
Sum exact_sum(Expr a, Expr b) {
  const Expr high = a + b;
  return {high, b - (high - a)};
}

/// The logarithm of a positive float64 to about 64 bits, of which `high` has 26.
Sum long_log(Expr x) {
  // log(1 + f) is 2 atanh(f / (2 + f)), and that is 2 atanh(s) + 2 atanh(t) with an s so short that
  // the first two terms of its series are exact.
  const auto [exponent, f] = split(x);
  const Expr s = leading_bits(f / (f + 2), 13);
  const Expr f_high = leading_bits(f, 26);
  const Expr t = (((f - s * 2) - s * f_high) - s * (f - f_high)) / fma(-s, f, f + 2);
  const Expr square = s * s;
  const Expr cube = square * s;
  constexpr std::array kTwoThirds = {0x1.555p-1, 0x1.5555555555555p-15};
  const Expr tail =
      fma(square, polynomial(square, Numbers(kLongLog64).subspan(2)), number(x, kTwoThirds[1]));
  const Expr of_t = t * polynomial(t * t, Numbers(kLongLog64).first(3));

  const Sum first = exact_sum(exponent * kLn2Pieces64[0], s * 2);
  const Sum second = exact_sum(first.high, cube * kTwoThirds[0]);
  const Expr low = fma(cube, tail, of_t) + fma(exponent, kLn2Pieces64[1], first.low + second.low);
  const Expr high = leading_bits(second.high + low, 26);
  return {high, (second.high - high) + low};
}

/// x^y for an x that is not negative. 1^infinity and x^0 are left to the caller.
Expr power_of_magnitude(Expr x, Expr y) {
  Builder& b = *x.builder;
  if (is_single(x)) {
    const Expr wide = b.cast(x, DType::F64);
    const Expr logarithm = with_ends_of_log(wide, log_of_positive(wide));
    return b.cast(exp(logarithm * b.cast(y, DType::F64)), DType::F32);
  }
  const Sum logarithm = long_log(x);
  const Expr rough = y * with_ends_of_log(x, logarithm.high);
  const Expr y_high = leading_bits(y, 26);
  const Expr is_moderate = abs(rough) < 720;
  const Expr high = y_high * logarithm.high;
  const Expr low = fma(y - y_high, logarithm.high, y * logarithm.low);
  const Expr bounded = clamp_exponent(select(is_moderate, high + low, rough));
  const Octave octave = octave_of(bounded);
  const Expr rest = fma(octave.n, -kLn2Pieces64[0], high) + fma(octave.n, -kLn2Pieces64[1], low);
  const Expr result = exp_of_parts(octave, rest);
  const Expr beyond = select(bounded < 0, number(x, 0), bounded * kInfinity);
  return select(equals(bounded, high + low), result, beyond);
}

}  // namespace

Expr exp(Expr x) {
  x = clamp_exponent(x);
  const Octave octave = octave_of(x);
  return exp_of_parts(octave, subtract_multiple(x, octave.n, ln2_pieces(x)));
}

Expr expm1(Expr x) {
  const Expr bounded = clamp_exponent(x);
  const Octave octave = octave_of(bounded);
  const Expr rest = subtract_multiple(bounded, octave.n, ln2_pieces(x));
  const Numbers series = for_dtype(x, kExpMinusOne32, kExpMinusOne64).subspan(1);
  const Expr of_rest = fma(rest * rest, polynomial(rest, series), rest);
  const Expr half = fma(octave.half_scale, of_rest, octave.half_scale - 0.5);
  return select(abs(x) < 0x1p-60, x, half + half);
}

Expr log_of_positive(Expr x) {
  const auto [exponent, f] = split(x);
  if (is_single(x)) {
    return fma(exponent, std::numbers::ln2,
               fma(f * f, polynomial(f, Numbers(kLog32).subspan(1)), f));
  }
  const Expr s = f / (f + 2);
  const Expr square = s * s;
  const Expr correction = fma(square, polynomial(square, Numbers(kLog64).subspan(1)), -f);
  return fma(exponent, std::numbers::ln2, fma(s, correction, f));
}

Expr log(Expr x) { return with_ends_of_log(x, log_of_positive(x)); }

Expr log1p(Expr x) {
  const Expr sum = x + 1;
  const Expr lost = x - (sum - 1);
  return select(equals(sum, 1), x, with_ends_of_log(sum, log_of_positive(sum) + lost / sum));
}

SinCos sin_cos_within_turn(Expr x) {
  static constexpr std::array kPieces32 = {0x1.921fbp+0, 0x1.5110bp-22, 0x1.184698p-44};
  return sin_cos(x, for_dtype(x, kPieces32, Numbers(kHalfPiPieces64).first(3)));
}

Expr sin(Expr x) { return circular(Fn::Sin, x); }
Expr cos(Expr x) { return circular(Fn::Cos, x); }
Expr tan(Expr x) { return circular(Fn::Tan, x); }

Expr sinh(Expr x) {
  const Expr halved = is_near_overflow(abs(x));
  const Expr grown = expm1(select(halved, abs(x) * 0.5, abs(x)));
  const Expr usual = (grown + grown / (grown + 1)) * 0.5;
  return flip_sign(select(halved, grown * 0.5 * grown, usual), sign_bit(x));
}

Expr cosh(Expr x) {
  const Expr halved = is_near_overflow(abs(x));
  const Expr power = exp(select(halved, abs(x) * 0.5, abs(x)));
  const Expr half = power * 0.5;
  return select(halved, half * power, at_least(half + number(x, 0.5) / power, 1));
}

Expr tanh(Expr x) {
  if (is_single(x)) {
    // The ratio has passed 1 by the limit.
    x = clamp(x, -10, 10);
    const Expr square = x * x;
    return clamp(x * polynomial(square, kTanh32) / polynomial(square, kTanh32Below), -1, 1);
  }
  const Expr grown = expm1(at_most(abs(x), 20) * 2);
  return flip_sign(grown / (grown + 2), sign_bit(x));
}

Expr erf(Expr x) {
  if (is_single(x)) {
    // The ratio has passed 1 by the limit.
    x = clamp(x, -4.5, 4.5);
    const Expr square = x * x;
    return clamp(x * polynomial(square, kErf32) / polynomial(square, kErf32Below), -1, 1);
  }
  const Expr far = flip_sign(number(x, 1) - erfc_of_magnitude(abs(x)), sign_bit(x));
  return select(abs(x) < 1, x * polynomial(x * x, kErf64), far);
}

Expr erfc(Expr x) {
  const Expr tail = erfc_of_magnitude(abs(x));
  return select(has_sign_bit(x), number(x, 2) - tail, tail);
}

Expr lgamma(Expr x) {
  const Expr a = abs(x);
  const Expr log_a = log(a);
  // The zeros at 1 and 2 are factors. Below 1, lgamma(a) is lgamma(a + 1) - log a.
  const Expr is_small = a < 1;
  const Expr t = select(is_small, a, a - 1);
  const Expr near = t * (t - 1) * polynomial(t, for_dtype(x, kLogGamma32, kLogGamma64)) /
                    polynomial(t, for_dtype(x, kLogGamma32Below, kLogGamma64Below));
  const Expr inverse = number(x, 1) / a;
  const Expr remainder =
      fma(inverse, polynomial(inverse * inverse, for_dtype(x, kStirling32, kStirling64)),
          number(x, (std::log(2 * std::numbers::pi) - 1) / 2));
  const Expr far = fma(a - 0.5, log_a - 1, remainder);
  // Adding zero clears the sign of lgamma(1).
  const Expr of_magnitude = select(a < 8, select(is_small, near - log_a, near + 0.0), far);

  const auto reflected = [](const Exprs& in) {
    const Expr fraction = abs(in[0] - in[0].builder->apply(Fn::Round, {in[0]}));
    const Expr sine = sin_cos_within_turn(fraction * std::numbers::pi).sin;
    // Dividing the sine by pi first could flush it: Arm tests for a denormal before it rounds.
    const Expr result = (number(sine, std::log(std::numbers::pi)) - log(sine)) - in[1];
    return select(0 < fraction, result, number(result, kInfinity));
  };
  // lgamma(-a) is -log(sin(pi a) / pi) - lgamma(a + 1).
  return unless_rare(x < 0, of_magnitude, {a, select(is_small, near, of_magnitude + log_a)},
                     reflected);
}

Expr pow(Expr x, Expr y) {
  Builder& b = *x.builder;
  const auto is_whole = [&](Expr value) { return equals(b.apply(Fn::Trunc, {value}), value); };
  const Expr magnitude = abs(x);
  const Expr is_one = equals(y, 0) | equals(x, 1) | (equals(x, -1) & equals(abs(y), kInfinity));
  const Expr power = power_of_magnitude(magnitude, y);
  const Expr if_whole = select(is_whole(y * 0.5), power, flip_sign(power, sign_bit(x)));
  const Expr if_fractional = select((x < 0) & (magnitude < kInfinity), number(x, kNaN), power);
  return select(is_one, number(x, 1), select(is_whole(y), if_whole, if_fractional));
}

}  // namespace headrace::tile::elementary
