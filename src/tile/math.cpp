#include "tile/math.h"

#include "tile/elementary.h"

namespace headrace::tile {
namespace {

bool is_literal(Expr x, double value) {
  Builder& builder = *x.builder;
  const Inst& inst = builder.inst(x.id);
  const Id scalar = inst.op == Op::Splat ? inst.args[0] : x.id;
  return scalar == builder.literal(x.dtype(), value).id;
}

Expr power(Expr x, Expr y) {
  Builder& builder = *x.builder;
  const int lanes = std::max(x.lanes(), y.lanes());
  if (is_literal(y, 1)) return builder.splat(x, lanes);
  if (is_literal(y, 2)) return builder.splat(x * x, lanes);
  if (is_literal(y, 3)) return builder.splat(x * x * x, lanes);
  if (is_literal(y, -1)) return builder.splat(builder.literal(x.dtype(), 1) / x, lanes);
  return elementary::pow(x, y);
}

/// No CPU divides vectors of integers, but float64 gives the exact quotients of int32. LLVM turns a
/// literal divisor into a product.
Expr divide_int32(Expr x, Expr y) {
  Builder& builder = *x.builder;
  const Inst& inst = builder.inst(y.id);
  const bool is_constant =
      builder.inst(inst.op == Op::Splat ? inst.args[0] : y.id).op == Op::Literal;
  if (is_constant || std::max(x.lanes(), y.lanes()) == 1) return builder.apply(Fn::Div, {x, y});
  // The one quotient that is out of range converts to the lowest number, to which it wraps too.
  const Expr quotient = builder.cast(x, DType::F64) / builder.cast(y, DType::F64);
  const Expr zero = builder.literal(DType::I32, 0);
  return builder.select(builder.apply(Fn::Eq, {y, zero}), zero, builder.cast(quotient, DType::I32));
}

Expr compute_float(Fn fn, const Exprs& operands) {
  const Expr x = operands[0];
  switch (fn) {
    case Fn::Exp: return elementary::exp(x);
    case Fn::Expm1: return elementary::expm1(x);
    case Fn::Log: return elementary::log(x);
    case Fn::Log1p: return elementary::log1p(x);
    case Fn::Sin: return elementary::sin(x);
    case Fn::Cos: return elementary::cos(x);
    case Fn::Tan: return elementary::tan(x);
    case Fn::Asin: return elementary::asin(x);
    case Fn::Acos: return elementary::acos(x);
    case Fn::Atan: return elementary::atan(x);
    case Fn::Sinh: return elementary::sinh(x);
    case Fn::Cosh: return elementary::cosh(x);
    case Fn::Tanh: return elementary::tanh(x);
    case Fn::Asinh: return elementary::asinh(x);
    case Fn::Acosh: return elementary::acosh(x);
    case Fn::Atanh: return elementary::atanh(x);
    case Fn::Erf: return elementary::erf(x);
    case Fn::Erfc: return elementary::erfc(x);
    case Fn::Lgamma: return elementary::lgamma(x);
    case Fn::Rem: return elementary::fmod(x, operands.at(1));
    case Fn::Atan2: return elementary::atan2(x, operands.at(1));
    case Fn::NextAfter: return elementary::nextafter(x, operands.at(1));
    case Fn::Pow: return power(x, operands.at(1));
    default: return x.builder->apply(fn, operands);
  }
}

}  // namespace

Expr compute(Fn fn, const Exprs& operands) {
  Builder& builder = *operands.at(0).builder;
  const DType dtype = operands.back().dtype();
  if (fn == Fn::Div && dtype == DType::I32) return divide_int32(operands[0], operands[1]);
  if (fn == Fn::Select || !is_float(dtype)) return builder.apply(fn, operands);
  if (dtype == DType::F32 || dtype == DType::F64) return compute_float(fn, operands);
  Exprs wide;
  for (Expr x : operands) wide.push_back(builder.cast(x, DType::F32));
  const Expr result = compute_float(fn, wide);
  return result.dtype() == DType::F32 ? builder.cast(result, dtype) : result;
}

}  // namespace headrace::tile
