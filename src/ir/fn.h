#pragma once

#include <cstdint>
#include <string_view>

#include "headrace/dtype.h"

namespace headrace::ir {

/// The scalar functions. Each is total: none traps, and integers wrap. float16 and bfloat16 are
/// computed in float32 and rounded.
enum class Fn : uint8_t {
  // One operand.
  Neg,
  Abs,  ///< Of a complex number: its real magnitude.
  Floor,
  Ceil,
  Round,  ///< Half to even.
  Trunc,
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Erf,
  Erfc,
  Lgamma,
  Not,  ///< Logical on bool, bitwise on integers.
  Popcount,
  Real,
  Imag,
  /// Float to integer truncates. 8 and 16 bits saturate, and NaN gives 0. For int32 and int64, NaN
  /// and overflow give the lowest value; uint32 and uint64 wrap through int64. Complex to real
  /// drops the imaginary part.
  Cast,
  Bitcast,  ///< Between plain dtypes of one size.
  // Two operands of one dtype.
  Add,  ///< Joins strings too.
  Sub,
  Mul,
  Div,  ///< Integers truncate; x / 0 is 0, and lowest / -1 is lowest.
  Rem,  ///< Takes the dividend's sign. For integers, x % 0 is 0.
  Pow,  ///< For integers, a negative exponent counts as 0.
  Atan2,
  NextAfter,
  Min,  ///< Propagates NaN, as Max does.
  Max,
  And,
  Or,
  Xor,
  Shl,  ///< The count is clamped to [0, bits - 1], as for Shr.
  Shr,  ///< Arithmetic for signed dtypes.
  Complex,
  Eq,  ///< Eq and Ne compare strings too.
  Ne,
  Lt,
  Le,
  // Three operands: a bool, and two of any one dtype.
  Select,
  None,
};

std::string_view name_of(Fn fn);
int arity_of(Fn fn);
/// Whether `fn` is defined for operands of `dtype`.
bool accepts(Fn fn, DType dtype);
/// The dtype that `fn` gives for operands of `dtype`. Not for Cast and Bitcast.
DType result_of(Fn fn, DType dtype);
/// Whether `fn` of floats has no instruction of its own on any CPU, as `exp` and `pow` have none.
bool is_library_function(Fn fn);
/// Whether `fn` rounds to a whole number.
bool is_rounding(Fn fn);
/// A rough count of vector instructions.
int cost_of(Fn fn);

}  // namespace headrace::ir
