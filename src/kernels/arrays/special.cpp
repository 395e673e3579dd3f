#include "kernels/arrays/special.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <limits>
#include <numbers>

namespace headrace::kernels {
namespace {

using Complex = std::complex<double>;
using std::numbers::pi;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
constexpr int kMostTerms = 20000;

// The Bernoulli numbers B(2), B(4) and so on.
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};

// Unlike std::lgamma, it writes no global.
double log_gamma(double x) {
  int sign = 0;
  return ::lgamma_r(x, &sign);
}

double digamma(double x) {
  if (x <= 0) {
    return x == std::floor(x) ? kNan : digamma(1 - x) - pi / std::tan(pi * (x - std::round(x)));
  }
  double result = 0;
  while (x < 10) result -= 1 / x++;
  double power = 1;
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    power /= x * x;
    result -= kBernoulli[k - 1] * power / (2 * k);
  }
  return result + std::log(x) - 0.5 / x;
}

// first + a(1) / (b(1) + a(2) / (b(2) + ...)) by Lentz's method, where term(k) is {a(k), b(k)}.
template <class T, class Term>
T continued_fraction(T first, const Term& term) {
  const auto nonzero = [](T value) { return std::abs(value) < 1e-150 ? T(1e-150) : value; };
  T result = nonzero(first);
  T upper = result;
  T lower = 0;
  // Converged steps in a row. One is not enough, as a term may vanish while its derivative does
  // not.
  int settled = 0;
  for (int k = 1; k < kMostTerms && settled < 2; ++k) {
    const auto [a, b] = term(k);
    lower = 1.0 / nonzero(b + a * lower);
    upper = nonzero(b + a / upper);
    const T step = upper * lower;
    result *= step;
    settled = std::abs(step - 1.0) > 2 * kEpsilon ? 0 : settled + 1;
  }
  return result;
}

// Whether the upper incomplete gamma function converges faster than the lower.
bool in_upper_tail(double a, double x) { return x > 1 && x > a; }

// The incomplete gamma function of that tail, over x^a exp(-x) / Gamma(a).
template <class T>
T gamma_tail(T a, double x) {
  if (in_upper_tail(std::real(a), x)) {
    return 1.0 / continued_fraction<T>(x + 1 - a, [&](double k) {
             return std::array<T, 2>{k * (a - k), x + 1 + 2 * k - a};
           });
  }
  T term = 1.0 / a;
  T sum = term;
  for (int k = 1; k < kMostTerms && std::real(term) > kEpsilon * std::real(sum); ++k) {
    term *= x / (a + static_cast<double>(k));
    sum += term;
  }
  return sum;
}

double gamma_scale(double a, double x) { return std::exp(a * std::log(x) - x - log_gamma(a)); }

double incomplete_gamma(double a, double x, bool upper) {
  if (x == 0 && !upper) return 0;
  if (!(a > 0 && x >= 0)) return kNan;
  if (std::isinf(x)) return upper ? 0 : 1;
  const double tail = gamma_scale(a, x) * gamma_tail(a, x);
  return in_upper_tail(a, x) == upper ? tail : 1 - tail;
}

// The derivative of `igamma` by a, over `gamma_scale`. A tiny imaginary step in `a` gives the
// tail's derivative with no cancellation; a large one makes the fraction's convergence test see it.
double scaled_igamma_grad(double a, double x) {
  const double step = 1e-7 * std::min(a, 1.0);
  const Complex tail = gamma_tail(Complex(a, step), x);
  const double slope = tail.imag() / step + tail.real() * (std::log(x) - digamma(a));
  return in_upper_tail(a, x) ? -slope : slope;
}

// Sums first, first * ratio(1), first * ratio(1) * ratio(2) and so on, to full precision.
template <class T, class Ratio>
T series(T first, const Ratio& ratio) {
  T sum = first;
  T term = first;
  for (int k = 1; k < kMostTerms && std::abs(term) > 0.25 * kEpsilon * std::abs(sum); ++k) {
    term *= ratio(k);
    sum += term;
  }
  return sum;
}

// C(x) + i S(x).
Complex fresnel(double x) {
  if (std::isnan(x)) return {kNan, kNan};
  if (x < 0) return -fresnel(-x);
  if (x > 36974) return {0.5, 0.5};
  const double angle = pi / 2 * x * x;
  if (x < 1.6) {
    return series(Complex(x),
                  [&](double k) { return Complex(0, angle / k * (2 * k - 1) / (2 * k + 1)); });
  }
  const auto fraction = continued_fraction<Complex>({1, -2 * angle}, [&](double k) {
    return std::array<Complex, 2>{-(2 * k - 1) * 2 * k, Complex(1 + 4 * k, -2 * angle)};
  });
  return Complex(0.5, 0.5) - x * std::polar(1.0, angle) / fraction;
}

}  // namespace

double zeta(double x, double q) {
  if (x == 1) return kInfinity;
  if (!(x > 1) || std::isnan(q)) return kNan;
  if (q <= 0 && q == std::floor(q)) return std::fmod(x, 2) == 0 ? kInfinity : kNan;
  if ((q < 0 && x != std::floor(x)) || q < -kMostTerms * 100.0) return kNan;
  // Euler-Maclaurin summation, from a point that is far enough out for its terms to shrink.
  double sum = 0;
  while (q < 12 + x) {
    const double term = std::pow(q++, -x);
    sum += term;
    if (q > 1 && !(std::abs(term) > 0.01 * kEpsilon * std::abs(sum))) return sum;
  }
  const double last = std::pow(q, -x);
  if (std::isinf(q)) return 0;
  sum += std::pow(q, 1 - x) / (x - 1) + last / 2;
  double factor = last * x / (2 * q);
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    sum += kBernoulli[k - 1] * factor;
    factor *= (x + 2 * k - 1) * (x + 2 * k) / ((2 * k + 1) * (2 * k + 2) * q * q);
  }
  return sum;
}

double polygamma(double order, double x) {
  if (order < 0 || order != std::floor(order)) return kNan;
  if (order == 0) return digamma(x);
  return (std::fmod(order, 2) == 0 ? -1 : 1) * std::tgamma(order + 1) * zeta(order + 1, x);
}

double igamma(double a, double x) { return incomplete_gamma(a, x, false); }
double igammac(double a, double x) { return incomplete_gamma(a, x, true); }

double igamma_grad_a(double a, double x) {
  if (x == 0) return 0;
  if (!(a > 0 && x > 0)) return kNan;
  return std::isinf(x) ? 0 : gamma_scale(a, x) * scaled_igamma_grad(a, x);
}

double gamma_sample_grad(double a, double x) {
  if (x == 0) return 0;
  if (!(a > 0 && x > 0)) return kNan;
  return std::isinf(x) ? 0 : -x * scaled_igamma_grad(a, x);
}

double betainc(double a, double b, double x) {
  if (!(a > 0 && b > 0 && x >= 0 && x <= 1)) return kNan;
  if (x == 0 || x == 1) return x;
  const double scale = std::exp(log_gamma(a + b) - log_gamma(a) - log_gamma(b) + a * std::log(x) +
                                b * std::log1p(-x));
  const bool mirrored = x > (a + 1) / (a + b + 2);
  if (mirrored) {
    std::swap(a, b);
    x = 1 - x;
  }
  const double fraction = continued_fraction(1.0, [&](int k) {
    const double m = std::floor(k / 2.0);
    const double top = k % 2 == 0 ? m * (b - m) : -(a + m) * (a + b + m);
    return std::array{top * x / ((a + k - 1) * (a + k)), 1.0};
  });
  const double tail = scale / (a * fraction);
  return mirrored ? 1 - tail : tail;
}

double scaled_bessel_i(int order, double x) {
  if (x < 0) return (order == 0 ? 1 : -1) * scaled_bessel_i(order, -x);
  if (x < 25) {
    return std::exp(-x) *
           series(order == 0 ? 1 : x / 2, [&](double k) { return x * x / (4 * k * (k + order)); });
  }
  return series(1 / std::sqrt(2 * pi * x),
                [&](double k) { return ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * x); });
}

// The integral of exp(x - x cosh t) cosh(order t) over t > 0, on which the trapezoid rule converges
// exponentially.
double scaled_bessel_k(int order, double x) {
  if (x <= 0) return kInfinity;
  if (!std::isfinite(x)) return 1 / x;
  const double step = std::min(0.2, 0.5 / std::sqrt(x));
  double sum = 0.5;
  for (int k = 1; k < kMostTerms; ++k) {
    const double half = std::sinh(k * step / 2);
    const double exponent = x * half * half * 2;
    if (exponent > 45) break;
    sum += std::exp(-exponent) * std::cosh(order * k * step);
  }
  return sum * step;
}

double dawson(double x) {
  if (std::abs(x) > 6.5) return series(0.5 / x, [&](double k) { return (k - 0.5) / (x * x); });
  return std::exp(-x * x) *
         series(x, [&](double k) { return x * x / k * (2 * k - 1) / (2 * k + 1); });
}

double exponential_integral(double x) {
  if (x < 0) return kNan;
  if (x > 45) return std::exp(x) * series(1 / x, [&](double k) { return k / x; });
  return std::numbers::egamma + std::log(x) +
         series(x, [&](double k) { return x * k / ((k + 1) * (k + 1)); });
}

double fresnel_cos(double x) { return fresnel(x).real(); }
double fresnel_sin(double x) { return fresnel(x).imag(); }

double spence(double x) {
  if (x < 0) return kNan;
  if (x == 0) return pi * pi / 6;
  if (x > 1) return -spence(1 / x) - std::log(x) * std::log(x) / 2;
  if (x < 0.5) return pi * pi / 6 - std::log(x) * std::log1p(-x) - spence(1 - x);
  return series(1 - x, [&](double k) { return (1 - x) * k * k / ((k + 1) * (k + 1)); });
}

}  // namespace headrace::kernels
