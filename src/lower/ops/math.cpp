// Elementwise arithmetic, its gradients, comparisons and logic.

#include <limits>

#include "lower/compose/numeric.h"

namespace headrace::lower {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Direct {
  std::string_view name;
  Fn fn;
};

/// Ops that are one primitive.
constexpr auto kDirect = std::to_array<Direct>({
    {"Abs", Fn::Abs},        {"Acos", Fn::Acos},      {"Acosh", Fn::Acosh},
    {"Add", Fn::Add},        {"AddV2", Fn::Add},      {"Asin", Fn::Asin},
    {"Asinh", Fn::Asinh},    {"Atan", Fn::Atan},      {"Atan2", Fn::Atan2},
    {"Atanh", Fn::Atanh},    {"BitwiseAnd", Fn::And}, {"BitwiseOr", Fn::Or},
    {"BitwiseXor", Fn::Xor}, {"Ceil", Fn::Ceil},      {"Complex", Fn::Complex},
    {"ComplexAbs", Fn::Abs}, {"Cos", Fn::Cos},        {"Cosh", Fn::Cosh},
    {"Erf", Fn::Erf},        {"Erfc", Fn::Erfc},      {"Exp", Fn::Exp},
    {"Expm1", Fn::Expm1},    {"Floor", Fn::Floor},    {"Imag", Fn::Imag},
    {"Invert", Fn::Not},     {"LeftShift", Fn::Shl},  {"Less", Fn::Lt},
    {"LessEqual", Fn::Le},   {"Lgamma", Fn::Lgamma},  {"Log", Fn::Log},
    {"Log1p", Fn::Log1p},    {"LogicalAnd", Fn::And}, {"LogicalNot", Fn::Not},
    {"LogicalOr", Fn::Or},   {"Maximum", Fn::Max},    {"Minimum", Fn::Min},
    {"Mul", Fn::Mul},        {"Neg", Fn::Neg},        {"NextAfter", Fn::NextAfter},
    {"Real", Fn::Real},      {"RightShift", Fn::Shr}, {"Rint", Fn::Round},
    {"Sin", Fn::Sin},        {"Sinh", Fn::Sinh},      {"Sqrt", Fn::Sqrt},
    {"Sub", Fn::Sub},        {"Tan", Fn::Tan},        {"Tanh", Fn::Tanh},
});

Value apply_direct(const Op& op, Fn fn) {
  return arity_of(fn) == 1 ? map(fn, {op[0]}) : map(fn, {op[0], op[1]});
}

/// The result of a composition on widened operands, in the dtype that the op gives.
Value narrowed(Value result, Value operand) {
  return result.dtype() == widen(operand).dtype() ? cast(result, operand.dtype()) : result;
}

void add_unary(OpTable& table, std::string_view name, Value (*f)(Value)) {
  table.add(name, [f](const Op& op) { return narrowed(f(widen(op[0])), op[0]); });
}

void add_binary(OpTable& table, std::string_view name, Value (*f)(Value, Value)) {
  table.add(name, [f](const Op& op) {
    require(op[0].dtype() == op[1].dtype(), "the operands are {} and {}, but must agree",
            op[0].dtype(), op[1].dtype());
    return narrowed(f(widen(op[0]), widen(op[1])), op[0]);
  });
}

/// The elements of `y` that meet an element of `x`, which are none if `x` turns out to be empty.
Value meeting(Value x, Value y) {
  if (!x.extents().may_be_empty()) return y;
  return broadcast_to(y, broadcast_shapes(x.extents(), y.extents()));
}

/// `y`, checked as the divisor of `x`. An empty quotient divides nothing.
Value divisor(Value x, Value y) {
  if (is_integer(y.dtype()) && !x.count().is(0)) check_divisor(meeting(x, y));
  return y;
}

Value divide(Value x, Value y) { return x / divisor(x, y); }

// Here and in floor_div, a short float's quotient is rounded to its own dtype first.
Value truncate_div(const Op& op) {
  const Value quotient = divide(op[0], op[1]);
  return is_float(quotient.dtype()) ? map(Fn::Trunc, {quotient}) : quotient;
}

Value truncate_mod(Value x, Value y) { return rem(x, divisor(x, y)); }

Value floor_div(const Op& op) {
  const Value x = op[0];
  const Value y = op[1];
  const Value quotient = divide(x, y);
  if (is_float(x.dtype())) return floor(quotient);
  return select(quotient * y != x && (x < 0) != (y < 0), quotient - 1, quotient);
}

Value power(Value x, Value y) {
  if (is_signed(y.dtype()) && !x.count().is(0) && splat_of(y).value_or(-1) < 0) {
    check(meeting(x, y) >= 0, "integers cannot be raised to negative powers");
  }
  return pow(x, y);
}

Value squared_difference(Value x, Value y) { return conj(x - y) * (x - y); }

bool broadcastable(const Extents& a, const Extents& b) {
  for (auto x = a.rbegin(), y = b.rbegin(); x != a.rend() && y != b.rend(); ++x, ++y) {
    if (*x != *y && *x != 1 && *y != 1) return false;
  }
  return true;
}

Value equality(const Op& op, Fn fn) {
  if (!op.attr_bool("incompatible_shape_error", true) &&
      !broadcastable(op[0].extents(), op[1].extents())) {
    return constant(op.graph(), Tensor::scalar(fn == Fn::Ne));
  }
  return map(fn, {op[0], op[1]});
}

Value approximate_equal(const Op& op) {
  const Value gap = abs(op[0] - of_shape(op[1], op[0].extents(), "y"));
  return gap <= op.attr_float("tolerance", 1e-5F);
}

// Select's vector condition picks rows, where SelectV2's broadcasts from the last axis.
Value select_rows(const Op& op) {
  Value condition = op[0];
  const Value x = op[1];
  if (condition.rank() == 1 && x.rank() > 1) {
    condition = along_axis(of_shape(condition, {x.extent(0)}, "a vector condition"), 0, x.rank());
  } else if (condition.rank() > 0) {
    of_shape(condition, x.extents(), "the condition");
  }
  return select(condition, x, of_shape(op[2], x.extents(), "the second choice"));
}

// A bound of NaN is ignored, unlike in Maximum and Minimum. Complex numbers are clipped by part.
Value clipped(Value x, Value low, Value high) {
  if (is_complex(x.dtype())) {
    const auto part = [&](Fn fn) { return clipped(map(fn, {x}), map(fn, {low}), map(fn, {high})); };
    return map(Fn::Complex, {part(Fn::Real), part(Fn::Imag)});
  }
  const Value capped = select(high < x, high, x);
  return select(capped < low, low, capped);
}

Value clip_by_value(const Op& op) {
  for (Value bound : {op[1], op[2]}) {
    if (bound.rank() > 0) of_shape(bound, op[0].extents(), "a bound that is not a scalar");
  }
  return clipped(op[0], op[1], op[2]);
}

Value add_n(const Op& op) {
  Value total = widen(op[0]);
  for (Value term : op.inputs(1))
    total = total + widen(of_shape(term, op[0].extents(), "each term"));
  return cast(total, op[0].dtype());
}

Value cross(Value a, Value b) {
  require(a.extents() == b.extents() && a.rank() > 0 && a.extent(-1) == 3,
          "both operands must have one shape that ends in 3, but have {} and {}", a.extents(),
          b.extents());
  const auto part = [](Value x, int i) { return slice_axis(x, -1, i % 3, 1); };
  Values parts;
  for (int i = 1; i <= 3; ++i) {
    parts.push_back(part(a, i) * part(b, i + 1) - part(a, i + 1) * part(b, i));
  }
  return concat(parts, -1);
}

// A complex quotient by zero or by infinity is NaN, so these two treat such divisors apart.

Value reciprocal_root(Value x) {
  if (!is_complex(x.dtype())) return 1 / sqrt(x);
  const Value size = abs(x);
  const Value pole = map(Fn::Complex, {1 / size, size * kInfinity});
  return select(size == 0, pole, select(size == kInfinity, 0, 1 / sqrt(x)));
}

Value logistic(Value x) {
  if (!is_complex(x.dtype())) return ir::sigmoid(x);
  const Value power = exp(x);
  return select(abs(map(Fn::Real, {power})) == kInfinity, 1, power / (power + 1));
}

Value reciprocal_grad(Value y, Value dy) { return select(dy == 0, 0, -square(conj(y)) * dy); }

void add_arithmetic(OpTable& table) {
  add_unary(table, "Angle",
            [](Value z) { return map(Fn::Atan2, {map(Fn::Imag, {z}), map(Fn::Real, {z})}); });
  add_unary(table, "Conj", conj);
  add_unary(table, "Inv", [](Value x) { return 1 / x; });
  add_unary(table, "PopulationCount",
            [](Value x) { return cast(map(Fn::Popcount, {x}), DType::U8); });
  add_unary(table, "Reciprocal", [](Value x) { return 1 / x; });
  add_unary(table, "Round",
            [](Value x) { return is_integer(x.dtype()) ? x : map(Fn::Round, {x}); });
  add_unary(table, "Rsqrt", reciprocal_root);
  add_unary(table, "Sigmoid", logistic);
  add_unary(table, "Sign", sign);
  add_unary(table, "Square", square);

  add_binary(table, "Cross", cross);
  add_binary(table, "Div", divide);
  add_binary(table, "DivNoNan", [](Value x, Value y) { return select(y == 0, 0, x / y); });
  add_binary(table, "FloorMod", [](Value x, Value y) { return floor_mod(x, divisor(x, y)); });
  add_binary(table, "Mod", truncate_mod);
  add_binary(table, "MulNoNan", [](Value x, Value y) { return select(y == 0, 0, x * y); });
  add_binary(table, "Pow", power);
  add_binary(table, "RealDiv", divide);
  add_binary(table, "SquaredDifference", squared_difference);
  add_binary(table, "TruncateMod", truncate_mod);
  add_binary(table, "Xdivy", [](Value x, Value y) { return select(x == 0, 0, x / y); });
  add_binary(table, "Xlog1py",
             [](Value x, Value y) { return select(x == 0, 0, x * map(Fn::Log1p, {y})); });
  add_binary(table, "Xlogy", [](Value x, Value y) { return select(x == 0, 0, x * log(y)); });

  table.add("AccumulateNV2", add_n);
  table.add("AddN", add_n);
  table.add("ClipByValue", clip_by_value);
  table.add("FloorDiv", floor_div);
  table.add("TruncateDiv", truncate_div);
}

// Each takes the forward op's result and the gradient that arrives at it.
void add_gradients(OpTable& table) {
  add_binary(table, "InvGrad", reciprocal_grad);
  add_binary(table, "ReciprocalGrad", reciprocal_grad);
  add_binary(table, "RsqrtGrad", [](Value y, Value dy) {
    return select(dy == 0, 0, -0.5 * (dy * conj(y)) * square(conj(y)));
  });
  add_binary(table, "SigmoidGrad", [](Value y, Value dy) { return dy * y * (1 - y); });
  add_binary(table, "SqrtGrad",
             [](Value y, Value dy) { return select(dy == 0, 0, 0.5 * dy / conj(y)); });
  add_binary(table, "TanhGrad", [](Value y, Value dy) { return dy * (1 - square(y)); });
}

void add_comparisons(OpTable& table) {
  add_unary(table, "IsFinite", is_finite);
  add_unary(table, "IsInf", [](Value x) { return abs(x) == kInfinity; });
  add_unary(table, "IsNan", is_nan);
  table.add("ApproximateEqual", approximate_equal);
  table.add("Equal", [](const Op& op) { return equality(op, Fn::Eq); });
  table.add("Greater", [](const Op& op) { return op[0] > op[1]; });
  table.add("GreaterEqual", [](const Op& op) { return op[0] >= op[1]; });
  table.add("NotEqual", [](const Op& op) { return equality(op, Fn::Ne); });
  table.add("Select", select_rows);
  table.add("SelectV2", [](const Op& op) { return select(op[0], op[1], op[2]); });
}

}  // namespace

void add_math(OpTable& table) {
  for (const Direct& direct : kDirect) {
    table.add(direct.name, [fn = direct.fn](const Op& op) { return apply_direct(op, fn); });
  }
  add_arithmetic(table);
  add_gradients(table);
  add_comparisons(table);
}

}  // namespace headrace::lower
