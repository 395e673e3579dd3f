#include <algorithm>

#include "ir/build_node.h"

namespace headrace::ir {
namespace {

bool varies_along(Value x, size_t axis) {
  return !x.extents()[axis].is(1) && (x.prim() != Prim::View || x.node().view().axis[axis] >= 0);
}

// `x` without its repeats along the axes on which `core` is 1. It reads the view's source, since
// the view itself may have no first element there.
Value unbroadcast(Value x, const Extents& core) {
  return x.prim() == Prim::View ? view(x.input(0), core, x.node().view()) : x;
}

// Identities that hold for every value, NaN and signed zeros included.
Value simplified(Fn fn, const Values& operands) {
  if (operands.size() == 1) {
    const Value x = operands[0];
    const bool undone =
        (fn == Fn::Neg || fn == Fn::Not) && x.prim() == Prim::Map && x.node().fn == fn;
    return undone ? x.input(0) : Value();
  }
  const Value a = operands[0];
  const Value b = operands[1];
  const std::optional<double> left = splat_of(a);
  if (fn == Fn::Select)
    return left ? operands[*left != 0 ? 1 : 2] : b.is(operands[2]) ? b : Value();
  const std::optional<double> right = splat_of(b);
  const bool exact = is_integer(a.dtype());
  const auto neutral = [&](double identity) {
    return right == identity ? a : left == identity ? b : Value();
  };
  const auto absorbing = [&](double zero) {
    return right == zero ? b : left == zero ? a : Value();
  };
  const auto either = [](Value first, Value second) { return first.defined() ? first : second; };
  switch (fn) {
    case Fn::Add: return exact ? neutral(0) : Value();
    case Fn::Sub: return exact && right == 0 ? a : Value();
    case Fn::Mul: return either(neutral(1), exact ? absorbing(0) : Value());
    case Fn::Div: return right == 1 ? a : Value();
    case Fn::Pow:
      return right == 1                             ? a
             : right == 2                           ? a * a
             : right == 3 && size_of(a.dtype()) > 2 ? a * a * a
                                                    : Value();
    case Fn::And:
      if (a.is(b)) return a;
      return a.dtype() == DType::Bool ? either(neutral(1), absorbing(0)) : absorbing(0);
    case Fn::Or: return a.dtype() == DType::Bool ? either(neutral(0), absorbing(1)) : neutral(0);
    default: return {};
  }
}

Value add_map(Fn fn, DType dtype, Values operands) {
  Extents shape = operands[0].extents();
  for (Value operand : operands) {
    if (!operand.extents().is(shape)) shape = broadcast_shapes(shape, operand.extents());
  }
  if (is_empty(shape)) return empty(operands[0].graph(), {dtype, shape});
  for (Value& operand : operands) operand = broadcast_to(operand, shape);
  if (const Value simpler = simplified(fn, operands); simpler.defined()) return simpler;

  // Work along an axis on which no operand varies is done once, and broadcast.
  Extents core = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto varies = [&](Value x) { return varies_along(x, axis); };
    if (std::ranges::none_of(operands, varies)) core[axis] = 1;
  }
  if (!core.is(shape)) {
    for (Value& operand : operands) operand = unbroadcast(operand, core);
  }
  const Value result =
      add_node(operands[0].graph(), {.prim = Prim::Map, .fn = fn, .type = {dtype, core}}, operands);
  return broadcast_to(result, shape);
}

}  // namespace

Value map(Fn fn, Values operands) {
  HR_ASSERT(fn != Fn::Cast && fn != Fn::Bitcast && std::ssize(operands) == arity_of(fn));
  const DType dtype = operands.back().dtype();
  const DType other = operands[fn == Fn::Select ? 1 : 0].dtype();
  require(dtype == other, "{} needs operands of one dtype, got {} and {}", name_of(fn), other,
          dtype);
  require(accepts(fn, dtype), "{} is not defined for {}", name_of(fn), dtype);
  require(fn != Fn::Select || operands[0].dtype() == DType::Bool,
          "a condition must be bool, not {}", operands[0].dtype());
  return add_map(fn, result_of(fn, dtype), std::move(operands));
}

Value cast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  require(is_plain(x.dtype()) && is_plain(dtype), "cannot cast {} to {}", x.dtype(), dtype);
  return add_map(Fn::Cast, dtype, {x});
}

Value bitcast(Value x, DType dtype) {
  if (x.dtype() == dtype) return x;
  require(is_plain(x.dtype()) && is_plain(dtype) && size_of(x.dtype()) == size_of(dtype),
          "cannot bitcast {} to {}", x.dtype(), dtype);
  // A bool holds 0 or 1 and nothing else.
  if (x.dtype() == DType::Bool || dtype == DType::Bool) return cast(x, dtype);
  return add_map(Fn::Bitcast, dtype, {x});
}

Value Operand::beside(const Operand& other) const {
  if (const auto* value = std::get_if<Value>(&held_)) return *value;
  const auto* partner = std::get_if<Value>(&other.held_);
  HR_ASSERT(partner != nullptr);
  if (const auto* whole = std::get_if<Extent>(&held_))
    return integer(partner->graph(), partner->dtype(), *whole);
  return scalar(partner->graph(), partner->dtype(), std::get<double>(held_));
}

Value binary(Fn fn, const Operand& a, const Operand& b) {
  return map(fn, {a.beside(b), b.beside(a)});
}

Value select(Value condition, const Operand& if_true, const Operand& if_false) {
  return map(Fn::Select, {condition, if_true.beside(if_false), if_false.beside(if_true)});
}

Value operator+(const Operand& a, const Operand& b) { return binary(Fn::Add, a, b); }
Value operator-(const Operand& a, const Operand& b) { return binary(Fn::Sub, a, b); }
Value operator*(const Operand& a, const Operand& b) { return binary(Fn::Mul, a, b); }
Value operator/(const Operand& a, const Operand& b) { return binary(Fn::Div, a, b); }
Value operator&(const Operand& a, const Operand& b) { return binary(Fn::And, a, b); }
Value operator|(const Operand& a, const Operand& b) { return binary(Fn::Or, a, b); }
Value operator^(const Operand& a, const Operand& b) { return binary(Fn::Xor, a, b); }
Value operator<<(const Operand& a, const Operand& b) { return binary(Fn::Shl, a, b); }
Value operator>>(const Operand& a, const Operand& b) { return binary(Fn::Shr, a, b); }
Value operator==(const Operand& a, const Operand& b) { return binary(Fn::Eq, a, b); }
Value operator!=(const Operand& a, const Operand& b) { return binary(Fn::Ne, a, b); }
Value operator<(const Operand& a, const Operand& b) { return binary(Fn::Lt, a, b); }
Value operator<=(const Operand& a, const Operand& b) { return binary(Fn::Le, a, b); }
Value operator>(const Operand& a, const Operand& b) { return binary(Fn::Lt, b, a); }
Value operator>=(const Operand& a, const Operand& b) { return binary(Fn::Le, b, a); }

}  // namespace headrace::ir
