// Most of these have one approximation near zero and another far from it. Both are computed, and
// one is kept. special_coefficients.h says what each approximates, and where.

#include "lower/compose/special_functions.h"

#include <limits>
#include <numbers>

#include "lower/compose/special_coefficients.h"

namespace headrace::lower {
namespace {

using ir::Fn;
using ir::Value;
using std::numbers::pi;
using Numbers = std::span<const double>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Value polynomial(Value x, Numbers coefficients) {
  Value sum = full_like(x, coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = sum * x + coefficients[i];
  return sum;
}

/// A polynomial, or a ratio of two, for float32 and for float64.
struct Fit {
  Numbers single;
  Numbers twice;
  Numbers single_below = {};
  Numbers twice_below = {};

  Value operator()(Value x) const {
    const bool is_single = x.dtype() == DType::F32;
    const Value above = polynomial(x, is_single ? single : twice);
    if (single_below.empty()) return above;
    return above / polynomial(x, is_single ? single_below : twice_below);
  }
};

constexpr std::array<Fit, 2> kNearI = {{{kNearIZero32, kNearIZero64}, {kNearIOne32, kNearIOne64}}};
constexpr std::array<Fit, 2> kFarI = {{{kFarIZero32, kFarIZero64}, {kFarIOne32, kFarIOne64}}};
constexpr std::array<Fit, 2> kNearK = {{{kNearKZero32, kNearKZero64}, {kNearKOne32, kNearKOne64}}};
constexpr std::array<Fit, 2> kNearJ = {{{kNearJZero32, kNearJZero64}, {kNearJOne32, kNearJOne64}}};
constexpr std::array<Fit, 2> kNearY = {{{kNearYZero32, kNearYZero64}, {kNearYOne32, kNearYOne64}}};
constexpr std::array<Fit, 2> kFarK = {
    {{kFarKZero32, kFarKZero64, kFarKZero32Below, kFarKZero64Below},
     {kFarKOne32, kFarKOne64, kFarKOne32Below, kFarKOne64Below}}};
constexpr std::array<Fit, 2> kHankelP = {
    {{kHankelPZero32, kHankelPZero64, kHankelPZero32Below, kHankelPZero64Below},
     {kHankelPOne32, kHankelPOne64, kHankelPOne32Below, kHankelPOne64Below}}};
constexpr std::array<Fit, 2> kHankelQ = {
    {{kHankelQZero32, kHankelQZero64, kHankelQZero32Below, kHankelQZero64Below},
     {kHankelQOne32, kHankelQOne64, kHankelQOne32Below, kHankelQOne64Below}}};
constexpr Fit kFarDawson = {kFarDawson32, kFarDawson64};
constexpr Fit kNearExpint = {kNearExpint32, kNearExpint64, kNearExpint32Below, kNearExpint64Below};
constexpr Fit kFarExpint = {kFarExpint32, kFarExpint64};
constexpr Fit kFresnelC = {kFresnelC32, kFresnelC64};
constexpr Fit kFresnelS = {kFresnelS32, kFresnelS64};
constexpr Fit kDilogarithm = {kDilogarithm32, kDilogarithm64};
constexpr Fit kNearDawson = {kNearDawson32, kNearDawson64, kNearDawson32Below, kNearDawson64Below};
constexpr Fit kFresnelF = {kFresnelF32, kFresnelF64, kFresnelF32Below, kFresnelF64Below};
constexpr Fit kFresnelG = {kFresnelG32, kFresnelG64, kFresnelG32Below, kFresnelG64Below};

Value sin(Value x) { return ir::map(Fn::Sin, {x}); }
Value cos(Value x) { return ir::map(Fn::Cos, {x}); }
Value times_power(Value y, Value x, int order) { return order == 0 ? y : y * x; }
Value odd(Value of_magnitude, Value x) { return select(x < 0, -of_magnitude, of_magnitude); }

/// The Bessel functions J and Y, or the Fresnel integrals C and S.
struct Waves {
  Value first;
  Value second;
};

Waves far_bessel(int order, Value x) {
  const Value inverse = 1 / x;
  const Value p = kHankelP.at(order)(inverse * inverse);
  const Value q = kHankelQ.at(order)(inverse * inverse) * inverse;
  // The phase lags by an eighth of a turn. To subtract that from a large x would round.
  const Value cosine = cos(x) + sin(x);
  const Value sine = sin(x) - cos(x);
  const Value scale = sqrt(inverse) * std::numbers::inv_sqrtpi;
  const Value along = (p * cosine - q * sine) * scale;
  const Value across = (p * sine + q * cosine) * scale;
  return order == 0 ? Waves{along, across} : Waves{across, -along};
}

Waves fresnel(Value x) {
  const Value a = abs(x);
  const Value square = x * x;
  const Value inverse = 1 / a;
  const Value t = (inverse * inverse) * (inverse * inverse);
  const Value f = kFresnelF(t) * inverse;
  const Value g = kFresnelG(t) * (inverse * inverse * inverse);
  // Whole turns are dropped first, which is exact.
  const Value angle = (square - 4 * ir::map(Fn::Round, {square * 0.25})) * (pi / 2);
  const auto piecewise = [&](Value near, Value swing) {
    // TensorFlow takes the limit from this point on.
    return select(a < 1.5, near, odd(0.5 + select(a > 36974, 0, swing), x));
  };
  return {piecewise(x * kFresnelC(square * square), f * sin(angle) - g * cos(angle)),
          piecewise(x * square * kFresnelS(square * square), -(f * cos(angle) + g * sin(angle)))};
}

}  // namespace

Value bessel_i(int order, Value x, Scaling scaling) {
  const Value a = abs(x);
  const Value near = times_power(kNearI.at(order)(x * x), a, order);
  const Value far = kFarI.at(order)(1 / a) / sqrt(a);
  const Value result = scaling == Scaling::None ? select(a < 12, near, far * exp(a))
                                                : select(a < 12, near * exp(-a), far);
  return order == 0 ? result : odd(result, x);
}

Value bessel_k(int order, Value x, Scaling scaling) {
  const Value regular = kNearK.at(order)(x * x);
  const Value singular = log(x) * kNearI.at(order)(x * x);
  const Value near = order == 0 ? regular - singular : regular / x + singular * x;
  const Value far = kFarK.at(order)(1 / x) / sqrt(x);
  const Value result = scaling == Scaling::None ? select(x < 1, near, far * exp(-x))
                                                : select(x < 1, near * exp(x), far);
  return select(x <= 0, kInfinity, result);
}

Value bessel_j(int order, Value x) {
  const Value a = abs(x);
  const Value near = times_power(kNearJ.at(order)(x * x), a, order);
  const Value result = select(a < 2, near, far_bessel(order, a).first);
  return order == 0 ? result : odd(result, x);
}

Value bessel_y(int order, Value x) {
  const Value regular = kNearY.at(order)(x * x);
  const Value singular = log(x) * times_power(kNearJ.at(order)(x * x), x, order);
  const Value near = (singular - (order == 0 ? regular : regular / x)) * (2 / pi);
  return select(x <= 0, -kInfinity, select(x < 2, near, far_bessel(order, x).second));
}

Value dawson(Value x) {
  const Value inverse = 1 / x;
  return select(abs(x) < 6, x * kNearDawson(x * x), inverse * kFarDawson(inverse * inverse));
}

Value exponential_integral(Value x) {
  const Value near = log(x) + std::numbers::egamma + x * exp(x) * kNearExpint(x);
  return select(x < 12, near, exp(x) / x * kFarExpint(24 / x - 1));
}

Value fresnel_cos(Value x) { return fresnel(x).first; }
Value fresnel_sin(Value x) { return fresnel(x).second; }

// The series holds from 1/2 to 2. Reflection and inversion lead there from either side.
Value spence(Value x) {
  const Value is_large = x > 2;
  const Value is_outside = is_large || x < 0.5;
  const Value log_x = log(x);
  const Value u = -select(is_outside, ir::map(Fn::Log1p, {-select(is_large, 1 / x, x)}), log_x);
  const Value series = u * (kDilogarithm(u * u) - 0.25 * u);
  const Value reflected = pi * pi / 6 - select(x == 0, 0, abs(log_x) * u) - series;
  return select(is_large, -reflected - 0.5 * log_x * log_x, select(is_outside, reflected, series));
}

}  // namespace headrace::lower
