#pragma once

// Shorthand for writing functions of float32 and float64 as vector code.

#include <limits>
#include <span>

#include "tile/builder.h"

namespace headrace::tile::elementary {

using tile::operator+;
using tile::operator-;
using tile::operator*;
using tile::operator<;

using Numbers = std::span<const double>;

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

inline bool is_single(Expr x) { return x.dtype() == DType::F32; }
inline int fraction_bits(Expr x) { return is_single(x) ? 23 : 52; }
inline int exponent_bias(Expr x) { return is_single(x) ? 127 : 1023; }
inline Numbers for_dtype(Expr x, Numbers single, Numbers twice) {
  return is_single(x) ? single : twice;
}

inline Expr number(Expr like, double value) { return like.builder->literal(like.dtype(), value); }
inline Expr operator+(Expr x, double value) { return x + number(x, value); }
inline Expr operator-(Expr x, double value) { return x - number(x, value); }
inline Expr operator*(Expr x, double value) { return x * number(x, value); }
inline Expr operator<(Expr x, double value) { return x < number(x, value); }
inline Expr operator<(double value, Expr x) { return number(x, value) < x; }
inline Expr equals(Expr x, Expr y) { return x.builder->apply(Fn::Eq, {x, y}); }
inline Expr equals(Expr x, double value) { return equals(x, number(x, value)); }
inline Expr fma(Expr a, Expr b, Expr c) { return a.builder->fma(a, b, c); }
inline Expr fma(Expr a, double b, Expr c) { return fma(a, number(a, b), c); }
inline Expr select(Expr condition, Expr a, Expr b) { return a.builder->select(condition, a, b); }
inline Expr abs(Expr x) { return x.builder->apply(Fn::Abs, {x}); }
// These three keep a NaN.
inline Expr at_most(Expr x, double limit) { return x.builder->lesser(number(x, limit), x); }
inline Expr at_least(Expr x, double limit) { return x.builder->greater(number(x, limit), x); }
inline Expr clamp(Expr x, double low, double high) { return at_most(at_least(x, low), high); }

inline Expr bits_of(Expr x) {
  return x.builder->bitcast(x, is_single(x) ? DType::U32 : DType::U64);
}
inline Expr float_of(Expr bits) {
  return bits.builder->bitcast(bits, bits.dtype() == DType::U32 ? DType::F32 : DType::F64);
}
inline Expr word(Expr like, uint64_t bits) {
  return like.builder->literal_bits(like.dtype(), bits);
}
inline Expr operator<<(Expr x, int count) { return x.builder->apply(Fn::Shl, {x, word(x, count)}); }
inline Expr operator>>(Expr x, int count) { return x.builder->apply(Fn::Shr, {x, word(x, count)}); }
inline Expr sign_bit(Expr x) { return bits_of(x) & bits_of(number(x, -0.0)); }
inline Expr flip_sign(Expr x, Expr sign) { return float_of(bits_of(x) ^ sign); }
/// A float64 with only its leading `count` bits.
inline Expr leading_bits(Expr x, int count) {
  return float_of(bits_of(x) & word(bits_of(x), ~uint64_t{0} << (53 - count)));
}

inline Expr polynomial(Expr x, Numbers coefficients, double factor = 1) {
  Expr sum = number(x, factor * coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) {
    sum = fma(sum, x, number(x, factor * coefficients[i]));
  }
  return sum;
}

inline Expr sqrt(Expr x) { return x.builder->apply(Fn::Sqrt, {x}); }
/// True for -0 too.
inline Expr has_sign_bit(Expr x) {
  return x.builder->bitcast(x, is_single(x) ? DType::I32 : DType::I64) < 0;
}

/// `usual`, except in the lanes of `is_rare`, which get `rare(operands)`. That is computed only if
/// there is such a lane.
Expr unless_rare(Expr is_rare, Expr usual, Exprs operands,
                 const std::function<Expr(const Exprs&)>& rare);

}  // namespace headrace::tile::elementary
