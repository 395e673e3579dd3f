#pragma once

// The functions of complex numbers, as arithmetic on their real and imaginary parts.

#include "ir/build.h"

namespace headrace::passes {

/// Two real tensors of one shape.
struct ComplexParts {
  ir::Value re;
  ir::Value im;
};

/// The absolute value, which overflows only if the result does.
ir::Value magnitude(const ComplexParts& z);
/// A function from one complex number to another, such as Exp.
ComplexParts complex_function(ir::Fn fn, const ComplexParts& z);
/// Add, Sub, Mul, Div or Pow.
ComplexParts complex_function(ir::Fn fn, const ComplexParts& z, const ComplexParts& w);

}  // namespace headrace::passes
