#include "kernels/arrays/special.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

namespace headrace::kernels {
namespace {

using std::numbers::pi;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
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
  // The terms 1 / x of the recurrence are added as one fraction.
  double top = 0;
  double bottom = 1;
  for (; x < 10; ++x) {
    top = top * x + bottom;
    bottom *= x;
  }
  const double inverse = 1 / x;
  double tail = 0;
  for (size_t k = kBernoulli.size(); k > 0; --k)
    tail = (tail + kBernoulli[k - 1] / static_cast<double>(2 * k)) * (inverse * inverse);
  return -top / bottom - tail + std::log(x) - 0.5 * inverse;
}

/// A number and its derivative.
struct Dual {
  Dual(double number, double derivative = 0)  // NOLINT(google-explicit-constructor)
      : value(number), slope(derivative) {}
  double value;
  double slope;
};
Dual operator+(Dual a, Dual b) { return {a.value + b.value, a.slope + b.slope}; }
Dual operator-(Dual a, Dual b) { return {a.value - b.value, a.slope - b.slope}; }
Dual operator*(Dual a, double b) { return {a.value * b, a.slope * b}; }
Dual operator*(Dual a, Dual b) {
  return {a.value * b.value, a.slope * b.value + a.value * b.slope};
}
Dual operator/(Dual a, Dual b) {
  const double inverse = 1 / b.value;
  return {a.value * inverse, (a.slope - a.value * inverse * b.slope) * inverse};
}
double value_of(double x) { return x; }
double value_of(Dual x) { return x.value; }
double size_of(double x) { return std::abs(x); }
double size_of(Dual x) { return std::abs(x.value) + std::abs(x.slope); }

// 1 / (first + a(1) / (b(1) + a(2) / (b(2) + ...))), where term(k) is {a(k), b(k)}. Numerators and
// denominators follow Wallis's recurrence, so that no step waits for a division.
template <class T, class Term>
T continued_fraction(T first, double tolerance, const Term& term) {
  std::array<T, 2> top = {0, 1};  // The last but one, and the last.
  std::array<T, 2> bottom = {1, first};
  T change = 1;  // The last step's, times both denominators.
  for (int k = 1; k < kMostTerms; ++k) {
    const auto [a, b] = term(k);
    top = {top[1], b * top[1] + a * top[0]};
    bottom = {bottom[1], b * bottom[1] + a * bottom[0]};
    change = change * a;
    if (!(size_of(change) > tolerance * std::abs(value_of(top[1]) * value_of(bottom[0])))) break;
    if (size_of(top[1]) > 0x1p-100 && size_of(top[1]) < 0x1p100) continue;
    const double scale = size_of(top[1]) < 1 ? 0x1p50 : 0x1p-50;
    top = {top[0] * scale, top[1] * scale};
    bottom = {bottom[0] * scale, bottom[1] * scale};
    change = change * (scale * scale);
  }
  return top[1] / bottom[1];
}

// Whether the upper incomplete gamma function converges faster than the lower.
bool in_upper_tail(double a, double x) { return x > 1 && x > a; }

// The incomplete gamma function of that tail, over x^a exp(-x) / Gamma(a).
template <class T>
T gamma_tail(T a, double x, double tolerance) {
  if (in_upper_tail(value_of(a), x)) {
    // Each level is divided by x, so that none overflows.
    const double unit = 1 / x;
    const auto level = [&](double k) {
      return std::array<T, 2>{(a - k) * unit * (k * unit), (x - a + (1 + 2 * k)) * unit};
    };
    return continued_fraction<T>((x - a + 1) * unit, tolerance, level) * unit;
  }
  T term = 1.0 / a;
  T sum = term;
  for (int k = 1; k < kMostTerms && value_of(term) > tolerance * value_of(sum); ++k) {
    term = term * (x / (a + static_cast<double>(k)));
    sum = sum + term;
  }
  return sum;
}

/// `kFunction(x)`, which is remembered. A shape parameter is usually shared by many elements.
template <double (*kFunction)(double)>
double remembered(double x) {
  struct Call {
    double argument = kNan;
    double result = kNan;
  };
  static constinit thread_local Call last;
  if (x != last.argument) last = {x, kFunction(x)};
  return last.result;
}

double gamma_scale(double a, double x) {
  return std::exp(a * std::log(x) - x - remembered<log_gamma>(a));
}

double incomplete_gamma(double a, double x, bool upper, double tolerance) {
  if (x == 0 && !upper) return 0;
  if (!(a > 0 && x >= 0)) return kNan;
  if (std::isinf(x)) return upper ? 0 : 1;
  const double tail = gamma_scale(a, x) * gamma_tail(a, x, tolerance);
  return in_upper_tail(a, x) == upper ? tail : 1 - tail;
}

// The derivative of `igamma` by a, over `gamma_scale`.
double scaled_igamma_grad(double a, double x, double tolerance) {
  const Dual tail = gamma_tail(Dual(a, 1), x, tolerance);
  const double slope = tail.slope + tail.value * (std::log(x) - remembered<digamma>(a));
  return in_upper_tail(a, x) ? -slope : slope;
}

/// q to the power of -x. A small whole x, as `polygamma` has, takes a few products.
double inverse_power(double q, double x) {
  constexpr double kLargestByProducts = 32;
  if (!(x <= kLargestByProducts) || x != static_cast<int>(x)) return std::pow(q, -x);
  double result = 1;
  double power = 1 / q;
  for (int bits = static_cast<int>(x); bits > 0; bits /= 2, power *= power)
    result *= bits % 2 == 1 ? power : 1;
  return result;
}

}  // namespace

double zeta(double x, double q, double tolerance) {
  if (x == 1) return kInfinity;
  if (!(x > 1) || std::isnan(q)) return kNan;
  if (q <= 0 && q == std::floor(q)) return std::fmod(x, 2) == 0 ? kInfinity : kNan;
  if ((q < 0 && x != std::floor(x)) || q < -kMostTerms * 100.0) return kNan;
  // Euler-Maclaurin summation, from a point that is far enough out for its terms to shrink.
  double sum = 0;
  while (q < (tolerance < 1e-10 ? 12 : 5) + x) {
    const double term = inverse_power(q++, x);
    sum += term;
    if (q > 1 && !(std::abs(term) > 0.01 * tolerance * std::abs(sum))) return sum;
  }
  if (std::isinf(q)) return 0;
  const double integral = inverse_power(q, x - 1);
  const double inverse = 1 / q;
  const double last = integral * inverse;
  sum += integral / (x - 1) + last / 2;
  double factor = last * x * inverse / 2;
  for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
    sum += kBernoulli[k - 1] * factor;
    factor *= (x + 2 * k - 1) * inverse * ((x + 2 * k) * inverse) / ((2 * k + 1) * (2 * k + 2));
  }
  return sum;
}

double polygamma(double order, double x, double tolerance) {
  if (order < 0 || order != std::floor(order)) return kNan;
  if (order == 0) return digamma(x);
  // The factorial, whose sign alternates. Past this order it is infinite.
  constexpr double kHighestFinite = 170;
  double factor = order <= kHighestFinite ? -1 : std::fmod(order, 2) == 0 ? -kInfinity : kInfinity;
  for (int k = 1; order <= kHighestFinite && k <= order; ++k) factor *= -k;
  return factor * zeta(order + 1, x, tolerance);
}

double igamma(double a, double x, double tolerance) {
  return incomplete_gamma(a, x, false, tolerance);
}
double igammac(double a, double x, double tolerance) {
  return incomplete_gamma(a, x, true, tolerance);
}

double igamma_grad_a(double a, double x, double tolerance) {
  if (x == 0) return 0;
  if (!(a > 0 && x > 0)) return kNan;
  return std::isinf(x) ? 0 : gamma_scale(a, x) * scaled_igamma_grad(a, x, tolerance);
}

double gamma_sample_grad(double a, double x, double tolerance) {
  if (x == 0) return 0;
  if (!(a > 0 && x > 0)) return kNan;
  return std::isinf(x) ? 0 : -x * scaled_igamma_grad(a, x, tolerance);
}

double betainc(double a, double b, double x, double tolerance) {
  if (!(a > 0 && b > 0 && x >= 0 && x <= 1)) return kNan;
  if (x == 0 || x == 1) return x;
  const double scale = std::exp(log_gamma(a + b) - log_gamma(a) - log_gamma(b) + a * std::log(x) +
                                b * std::log1p(-x));
  const bool mirrored = x > (a + 1) / (a + b + 2);
  if (mirrored) {
    std::swap(a, b);
    x = 1 - x;
  }
  const double fraction = continued_fraction(1.0, tolerance, [&](int k) {
    const int pairs = k / 2;
    const double m = pairs;
    const double top = k % 2 == 0 ? m * (b - m) : -(a + m) * (a + b + m);
    return std::array{top * x / ((a + k - 1) * (a + k)), 1.0};
  });
  const double tail = scale * fraction / a;
  return mirrored ? 1 - tail : tail;
}

}  // namespace headrace::kernels
