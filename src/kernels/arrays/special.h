#pragma once

// Special functions of doubles, with TensorFlow's values at the edges of their domains. A sum
// ends once its terms are below `tolerance` of the total.

namespace headrace::kernels {

double polygamma(double order, double x, double tolerance);
/// Hurwitz's: the sum of (q + k)^-x over k from 0.
double zeta(double x, double q, double tolerance);

/// The regularised incomplete gamma functions, lower and upper.
double igamma(double a, double x, double tolerance);
double igammac(double a, double x, double tolerance);
/// The derivative of `igamma` by `a`.
double igamma_grad_a(double a, double x, double tolerance);
/// The derivative by `a` of a sample `x` of Gamma(a, 1), at a fixed quantile.
double gamma_sample_grad(double a, double x, double tolerance);
/// The regularised incomplete beta function.
double betainc(double a, double b, double x, double tolerance);

}  // namespace headrace::kernels
