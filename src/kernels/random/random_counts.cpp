// Gamma, Poisson and binomial variates.

#include <limits>

#include "base/error.h"
#include "kernels/interrupts.h"
#include "kernels/random/random.h"

namespace headrace::kernels {
namespace {

constexpr double kCyclesPerValue = 300;
/// An attempt succeeds more often than not, unless the result cannot be represented.
constexpr int kMostAttempts = 100000;
constexpr uint64_t kBlocksPerInversion = 42;

double log_factorial(double k) {
  int sign = 0;
  return lgamma_r(k + 1, &sign);
}

Draws<double> uniforms_of(Philox& stream) {
  return {stream, &Philox::uniforms<double>, Order::LastToFirst};
}

/// Sets each element of `out` to draw(parameter, number). Values are numbered through all the
/// samples of one parameter before the next, though they are stored the other way round.
template <class Draw>
void fill(const Tensor& out, int64_t parameters, Workers& workers, const Draw& draw) {
  if (out.size() == 0) return;
  const int64_t samples = out.size() / parameters;
  double* values = out.data<double>();
  workers.parallel_for(out.size(), kCyclesPerValue, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    for (int64_t i = begin; i < end; ++i) {
      pacer.advance();
      const int64_t parameter = i % parameters;
      values[i] = draw(parameter, static_cast<uint64_t>(parameter * samples + i / parameters));
    }
  });
}

/// Marsaglia and Tsang, "A simple method for generating gamma variables", 2000.
double gamma(Philox stream, double alpha) {
  Draws<double> uniform = uniforms_of(stream);
  if (alpha == 1) return -std::log1p(-uniform());
  Draws<double> normal(stream, &Philox::normals<double>, Order::LastToFirst);
  const double d = alpha + (alpha < 1 ? 2.0 / 3 : -1.0 / 3);
  const double c = 1.0 / 3 / std::sqrt(d);
  while (true) {
    const double x = normal();
    const double root = 1 + c * x;
    if (root <= 0) continue;
    const double v = root * root * root;
    const double u = uniform();
    const double square = x * x;
    if (u < 1 - 0.0331 * square * square || std::log(u) < square / 2 + d * (1 - v + std::log(v))) {
      return alpha < 1 ? d * v * std::pow(uniform(), 1 / alpha) : d * v;
    }
  }
}

/// Knuth's product of uniforms for small rates. For others, Hörmann, "The transformed rejection
/// method for generating Poisson random variables", 1993.
double poisson(Philox stream, double rate, double highest) {
  Draws<double> uniform = uniforms_of(stream);
  if (rate < 10) {
    const double threshold = std::exp(-rate);
    int events = 0;
    double product = uniform();
    for (; product > threshold; ++events) product *= uniform();
    return events;
  }
  if (!std::isfinite(rate)) return rate;
  const double b = 0.931 + 2.53 * std::sqrt(rate);
  const double a = -0.059 + 0.02483 * b;
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    const double u = uniform() - 0.5;
    const double v = uniform();
    const double margin = 0.5 - std::abs(u);
    const double k = std::floor((2 * a / margin + b) * u + rate + 0.43);
    if (k > highest) continue;
    if (margin >= 0.07 && v <= 0.9277 - 3.6224 / (b - 2)) return k;
    if (k < 0 || (margin < 0.013 && v > margin)) continue;
    const double height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (margin * margin) + b);
    if (std::log(height) <= -rate + k * std::log(rate) - log_factorial(k)) return k;
  }
  fail("a Poisson rate of {} gives counts above {}, the most that the dtype holds", rate, highest);
}

/// What Stirling's formula leaves out of log(k!).
double stirling_error(double k) {
  const double next = k + 1;
  if (k <= 9) {
    return log_factorial(k) - (k + 0.5) * std::log(next) + next -
           std::log(2 * std::numbers::pi) / 2;
  }
  return (1.0 / 12 - (1.0 / 360 - 1.0 / 1260 / (next * next)) / (next * next)) / next;
}

/// Counts the successes whose geometric waiting times fit in `n` trials.
double binomial_by_waiting(Philox stream, double n, double p) {
  Draws<double> uniform = uniforms_of(stream);
  const double log_failure = std::log1p(-p);
  double trials = 0;
  for (int successes = 0;; ++successes) {
    trials += std::ceil(std::log(uniform()) / log_failure);
    if (trials > n) return successes;
  }
}

/// Hörmann, "The generation of binomial random variates", 1993.
double binomial_by_rejection(Philox stream, double n, double p) {
  Draws<double> uniform = uniforms_of(stream);
  const double deviation = std::sqrt(n * p * (1 - p));
  const double b = 1.15 + 2.53 * deviation;
  const double a = -0.0873 + 0.0248 * b + 0.01 * p;
  const double odds = p / (1 - p);
  const double mode = std::floor((n + 1) * p);
  while (true) {
    const double u = uniform() - 0.5;
    const double v = uniform();
    const double margin = 0.5 - std::abs(u);
    const double k = std::floor((2 * a / margin + b) * u + (n * p + 0.5));
    if (margin >= 0.07 && v <= 0.92 - 4.2 / b) return k;
    if (k < 0 || k > n) continue;
    const double height = v * ((2.83 + 5.1 / b) * deviation) / (a / (margin * margin) + b);
    const double log_ratio_to_mode = (mode + 0.5) * std::log((mode + 1) / (odds * (n - mode + 1))) +
                                     (n + 1) * std::log((n - mode + 1) / (n - k + 1)) +
                                     (k + 0.5) * std::log(odds * (n - k + 1) / (k + 1)) +
                                     stirling_error(mode) + stirling_error(n - mode) -
                                     stirling_error(k) - stirling_error(n - k);
    if (std::log(height) <= log_ratio_to_mode) return k;
  }
}

}  // namespace

void sample_gamma(Philox stream, const Tensor& alphas, const Tensor& out, Workers& workers) {
  const double* alpha = alphas.data<double>();
  fill(out, alphas.size(), workers, [&](int64_t i, uint64_t number) {
    return gamma(stream.after(kBlocksPerValue * number), alpha[i]);
  });
}

void sample_poisson(Philox stream, const Tensor& rates, double highest, const Tensor& out,
                    Workers& workers) {
  const double* rate = rates.data<double>();
  fill(out, rates.size(), workers, [&](int64_t i, uint64_t number) {
    return poisson(stream.after(kBlocksPerValue * number), rate[i], highest);
  });
}

void sample_binomial(Philox stream, std::span<const Tensor> parameters, const Tensor& out,
                     Workers& workers) {
  const double* counts = parameters[0].data<double>();
  const double* probabilities = parameters[1].data<double>();
  const double* lesser = parameters[2].data<double>();
  const double* means = parameters[3].data<double>();
  fill(out, parameters[0].size(), workers, [&](int64_t i, uint64_t number) {
    const double n = counts[i];
    const double p = probabilities[i];
    if (n <= 0 || p <= 0) return 0.0;
    if (p >= 1) return n;
    if (std::isnan(means[i])) return std::numeric_limits<double>::quiet_NaN();
    const double rarer =
        means[i] >= 10
            ? binomial_by_rejection(stream.after(kBlocksPerValue * number), n, lesser[i])
            : binomial_by_waiting(stream.after(kBlocksPerInversion * number), n, lesser[i]);
    return p <= 0.5 ? rarer : n - rarer;
  });
}

}  // namespace headrace::kernels
