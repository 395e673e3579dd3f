#pragma once

// Special functions of doubles, with TensorFlow's values at the edges of their domains.

namespace headrace::kernels {

double polygamma(double order, double x);
/// Hurwitz's: the sum of (q + k)^-x over k from 0.
double zeta(double x, double q);

/// The regularised incomplete gamma functions, lower and upper.
double igamma(double a, double x);
double igammac(double a, double x);
/// The derivative of `igamma` by `a`.
double igamma_grad_a(double a, double x);
/// The derivative by `a` of a sample `x` of Gamma(a, 1), at a fixed quantile.
double gamma_sample_grad(double a, double x);
/// The regularised incomplete beta function.
double betainc(double a, double b, double x);

/// Modified Bessel functions of order 0 or 1, scaled by exp(-|x|) and by exp(x).
double scaled_bessel_i(int order, double x);
double scaled_bessel_k(int order, double x);

double dawson(double x);
double exponential_integral(double x);
double fresnel_cos(double x);
double fresnel_sin(double x);
/// The dilogarithm of 1 - x.
double spence(double x);

}  // namespace headrace::kernels
