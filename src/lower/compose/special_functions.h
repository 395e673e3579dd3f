#pragma once

// Special functions of a float32 or float64, as compositions. docs/numerics.md gives their errors.

#include "ir/build.h"

namespace headrace::lower {

/// Whether a modified Bessel function is divided by its growth: exp(|x|) for I, and exp(-x) for K.
enum class Scaling : uint8_t { None, Exponential };

// `order` is 0 or 1.
ir::Value bessel_i(int order, ir::Value x, Scaling scaling);
ir::Value bessel_k(int order, ir::Value x, Scaling scaling);
ir::Value bessel_j(int order, ir::Value x);
ir::Value bessel_y(int order, ir::Value x);

ir::Value dawson(ir::Value x);
ir::Value exponential_integral(ir::Value x);
ir::Value fresnel_cos(ir::Value x);
ir::Value fresnel_sin(ir::Value x);
/// The dilogarithm of 1 - x.
ir::Value spence(ir::Value x);

}  // namespace headrace::lower
