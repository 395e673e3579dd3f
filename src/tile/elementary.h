#pragma once

// Elementary functions of float32 and float64 as straight-line vector code, for tile/math.cpp and
// tile/random.cpp. docs/numerics.md gives their error bounds.

#include "tile/builder.h"

namespace headrace::tile::elementary {

Expr exp(Expr x);
Expr expm1(Expr x);
Expr log(Expr x);
Expr log1p(Expr x);
Expr sin(Expr x);
Expr cos(Expr x);
Expr tan(Expr x);
Expr sinh(Expr x);
Expr cosh(Expr x);
Expr tanh(Expr x);
Expr erf(Expr x);
Expr erfc(Expr x);
Expr lgamma(Expr x);
Expr pow(Expr x, Expr y);

// These are in inverse_functions.cpp.

Expr asin(Expr x);
Expr acos(Expr x);
Expr atan(Expr x);
Expr atan2(Expr y, Expr x);
Expr asinh(Expr x);
Expr acosh(Expr x);
Expr atanh(Expr x);

// These are in exact_functions.cpp.

Expr fmod(Expr x, Expr y);
Expr nextafter(Expr x, Expr y);

/// The logarithm of a finite number that is positive and not denormal.
Expr log_of_positive(Expr x);

struct SinCos {
  Expr sin;
  Expr cos;
};
/// Of an angle in [0, 2 pi].
SinCos sin_cos_within_turn(Expr x);

}  // namespace headrace::tile::elementary
