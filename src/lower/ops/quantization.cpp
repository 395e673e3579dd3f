// Conversions to and from quantised integers, and their simulation in floats. A rounding can move a
// result by a whole step, so each rule does TensorFlow's arithmetic in TensorFlow's order.

#include <cmath>
#include <limits>

#include "lower/compose/extremes.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

// `range`, which is a scalar (axis -1) or has an entry for each position along `axis`, shaped to
// broadcast against `x`.
Value along(Value range, Value x, int64_t axis) {
  if (axis == -1) return as_scalar(range, "a range's bound");
  require(axis >= 0 && axis < x.rank(), "axis {} is out of range for shape {}", axis, x.extents());
  Shape shape(x.rank(), 1);
  shape[axis] = x.dim(axis);
  return reshape(of_shape(range, {x.dim(axis)}, "a range's bound"), shape);
}

Shape axes_except(Value x, int64_t kept) {
  Shape axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis != kept) axes.push_back(axis);
  }
  return axes;
}

// Fake quantisation.

enum class RangeFrom : uint8_t { Attributes, Scalars, Channels };

// A range, moved so that zero is one of its steps.
struct Grid {
  Value low;
  Value high;
  Value step;
  Value inverse_step;
  Value is_unset;  // Both bounds are zero, as they are before training.
};

Grid nudged_grid(const Op& op, int input, RangeFrom from) {
  const int64_t bits = op.attr_int("num_bits", 8);
  require(bits >= 2 && bits <= 16, "num_bits must be between 2 and 16, but is {}", bits);
  const int first = op.attr_bool("narrow_range", false) ? 1 : 0;
  const int last = (1 << bits) - 1;
  Value low;
  Value high;
  if (from == RangeFrom::Attributes) {
    require(op.attr_float("min", -6) < op.attr_float("max", 6), "min must be less than max");
    low = ir::scalar(op.graph(), DType::F32, op.attr_float("min", -6));
    high = ir::scalar(op.graph(), DType::F32, op.attr_float("max", 6));
  } else {
    const int axis = from == RangeFrom::Channels ? normalize_axis(-1, op[input].rank()) : -1;
    low = along(op[input + 1], op[input], axis);
    high = along(op[input + 2], op[input], axis);
  }
  const Value step = (high - low) / (last - first);
  const Value zero = round_half_away(clamp(first - low / step, first, last));
  return {(first - zero) * step, (last - zero) * step, step, (last - first) / (high - low),
          low == 0 && high == 0};
}

Value fake_quant(const Op& op, RangeFrom from) {
  const Grid grid = nudged_grid(op, 0, from);
  const Value zero = floor(-grid.low * grid.inverse_step + 0.5);
  const Value shifted = maximum(minimum(op[0], grid.high), grid.low) - grid.low;
  const Value steps =
      from == RangeFrom::Scalars ? shifted / grid.step : shifted * grid.inverse_step;
  return select(grid.is_unset, 0, floor(steps - zero + 0.5) * grid.step);
}

Values fake_quant_gradient(const Op& op, RangeFrom from) {
  const Grid grid = nudged_grid(op, 1, from);
  const Value x = op[1];
  const Value gradient = of_shape(op[0], x.extents(), "the gradient");
  const auto where = [&](Value mask) { return gradient * cast(mask, gradient.dtype()); };
  const Value passed = where(grid.is_unset || (x >= grid.low && x <= grid.high));
  if (from == RangeFrom::Attributes) return {passed};
  const Shape axes = axes_except(x, from == RangeFrom::Channels ? x.rank() - 1 : -1);
  return {passed, reduce(Fn::Add, where(!grid.is_unset && x < grid.low), axes),
          reduce(Fn::Add, where(!grid.is_unset && x > grid.high), axes)};
}

// QuantizeAndDequantize.

Value quantize_and_dequantize(const Op& op, Value low, Value high, int64_t bits, bool range_given) {
  const Value x = op[0];
  const bool is_signed = op.attr_bool("signed_input", true);
  require(bits > 0 && bits < (is_signed ? 62 : 63), "num_bits is out of range: {}", bits);
  require(is_float(x.dtype()), "expected floats, got {}", x.dtype());
  const int64_t axis = op.attr_int("axis", -1);
  require(axis >= -1 && axis < x.rank(), "axis {} is out of range for shape {}", axis, x.extents());
  if (range_given) {
    low = along(low, x, axis);
    high = along(high, x, axis);
    ir::check(!(low > high), "input_min must not be above input_max");
  } else {
    low = reduce(Fn::Min, without_nan(Fn::Min, x), axes_except(x, axis), true);
    high = reduce(Fn::Max, without_nan(Fn::Max, x), axes_except(x, axis), true);
  }
  const int64_t half = int64_t{1} << (bits - 1);
  const int64_t first = is_signed ? -half + (op.attr_bool("narrow_range", false) ? 1 : 0) : 0;
  const int64_t last = is_signed ? half - 1 : 2 * half - 1;
  const double largest = x.dtype() == DType::F64   ? std::numeric_limits<double>::max()
                         : x.dtype() == DType::F16 ? 65504
                                                   : 0x1.FEp127;
  const Value low_scale = select(first * low > 0, first / low, largest);
  const Value high_scale = select(last * high > 0, last / high, largest);
  const Value low_binds = low_scale < high_scale;
  const Value step = select(low_binds, low / first, high / last);
  Value scaled = x;
  if (range_given) {
    scaled = maximum(minimum(x, select(low_binds, last * step, high)),
                     select(low_binds, low, first * step));
  }
  scaled = scaled * select(low_binds, low_scale, high_scale);
  const bool half_up = attr_choice(op, "round_mode", {"HALF_TO_EVEN", "HALF_UP"}, "HALF_TO_EVEN");
  return (half_up ? floor(scaled + 0.5) : ir::map(Fn::Round, {scaled})) * step;
}

Values quantize_and_dequantize_gradient(const Op& op) {
  const Value x = op[1];
  const int64_t axis = op.attr_int("axis", -1);
  const Value inside = x >= along(op[2], x, axis) && x <= along(op[3], x, axis);
  const Value none = ir::zeros(op.graph(), {x.dtype(), axis == -1 ? Shape{} : Shape{x.dim(axis)}});
  return {of_shape(op[0], x.extents(), "the gradient") * cast(inside, x.dtype()), none, none};
}

// Real quantisation.

enum class Mode : uint8_t { MinCombined, MinFirst, Scaled };

Mode mode_of(const Op& op) {
  return static_cast<Mode>(
      attr_choice(op, "mode", {"MIN_COMBINED", "MIN_FIRST", "SCALED"}, "MIN_COMBINED"));
}

struct Levels {
  double lowest;
  double highest;
  double steps() const { return highest - lowest; }
};

Levels levels_of(DType dtype) {
  require(is_integer(dtype) && size_of(dtype) <= 4, "{} is not a quantised type", dtype);
  const double count = std::ldexp(1, 8 * static_cast<int>(size_of(dtype)));
  return is_signed(dtype) ? Levels{-count / 2, count / 2 - 1} : Levels{0, count - 1};
}

Value in_double(Value x) { return cast(x, DType::F64); }
Value in_float(Value x) { return cast(x, DType::F32); }

Values quantize(const Op& op) {
  const Value x = op[0];
  const DType dtype = op.attr_dtype("T");
  const Levels levels = levels_of(dtype);
  const int64_t axis = op.attr_int("axis", -1);
  const Value given_low = along(op[1], x, axis);
  const Value given_high = along(op[2], x, axis);
  ir::check(!(given_high < given_low), "max_range must not be below min_range");
  const Value least_range = maximum(1, maximum(abs(given_low), abs(given_high))) *
                            op.attr_float("ensure_minimum_range", 0.01F);
  Value low = minimum(0, given_low);
  Value high = maximum(0, maximum(given_high, low + least_range));
  Value level;
  if (mode_of(op) == Mode::Scaled) {
    const double first = levels.lowest + (op.attr_bool("narrow_range", false) ? 1 : 0);
    const double none = std::numeric_limits<float>::max();
    const Value scale = minimum(select(first * low > 0, first / low, none),
                                select(levels.highest * high > 0, levels.highest / high, none));
    low = first / scale;
    high = levels.highest / scale;
    const Value scaled = maximum(minimum(x, high), low) * scale;
    const bool to_even = attr_choice(op, "round_mode", {"HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"},
                                     "HALF_AWAY_FROM_ZERO");
    level = to_even ? ir::map(Fn::Round, {scaled}) : round_half_away(scaled);
  } else {
    const Value scale = in_float(levels.steps() / in_double(high - low));
    if (mode_of(op) == Mode::MinFirst) {
      level = clamp(round_half_away(x * scale) - (round_half_away(low * scale) - levels.lowest),
                    levels.lowest, std::min(levels.highest, 2147483520.0));
    } else {
      const Value scaled = (clamp(x, low, high) - low) * scale;
      level = is_signed(dtype) ? round_half_away(scaled + levels.lowest) : scaled + 0.5;
    }
  }
  const Shape range_shape = axis == -1 ? Shape{} : Shape{x.dim(axis)};
  return {cast(level, dtype), reshape(low, range_shape), reshape(high, range_shape)};
}

Value dequantize(const Op& op) {
  const Levels levels = levels_of(op[0].dtype());
  const Value x = in_float(op[0]);
  const Value low = along(op[1], x, op.attr_int("axis", -1));
  const Value high = along(op[2], x, op.attr_int("axis", -1));
  Value result;
  if (mode_of(op) == Mode::MinCombined) {
    result = (x - levels.lowest) * ((high - low) / levels.steps()) + low;
  } else if (mode_of(op) == Mode::MinFirst) {
    const Value step = in_float(in_double(high - low) / levels.steps());
    const Value start = select(high == low, low, round_half_away(low / step) * step);
    result = (start - levels.lowest * step) + x * step;
  } else {
    const double first = levels.lowest + (op.attr_bool("narrow_range", false) ? 1 : 0);
    const Value step = high / levels.highest;
    result = x * (levels.lowest == 0 ? step : maximum(low / first, step));
  }
  return cast(result, op.attr_dtype("dtype", DType::F32));
}

}  // namespace

void add_quantization(OpTable& table) {
  for (auto [suffix, source] :
       {std::pair{"Args", RangeFrom::Attributes}, std::pair{"Vars", RangeFrom::Scalars},
        std::pair{"VarsPerChannel", RangeFrom::Channels}}) {
    const std::string name = std::string("FakeQuantWithMinMax") + suffix;
    const RangeFrom from = source;
    table.add(name, [from](const Op& op) { return fake_quant(op, from); });
    OpDef& gradient = table.add(name + "Gradient",
                                [from](const Op& op) { return fake_quant_gradient(op, from); });
    if (from != RangeFrom::Attributes) {
      gradient.outputs({{"backprops_wrt_input"}, {"backprop_wrt_min"}, {"backprop_wrt_max"}});
    }
  }

  table.add("QuantizeAndDequantize", [](const Op& op) {
    const auto bound = [&](const char* name) {
      return ir::scalar(op.graph(), op[0].dtype(), op.attr_float(name, 0));
    };
    return quantize_and_dequantize(op, bound("input_min"), bound("input_max"),
                                   op.attr_int("num_bits", 8), op.attr_bool("range_given", false));
  });
  for (const char* name : {"QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4"}) {
    table.add(name, [](const Op& op) {
      return quantize_and_dequantize(op, op[1], op[2], op.attr_int("num_bits", 8),
                                     op.attr_bool("range_given", false));
    });
  }
  table.add("QuantizeAndDequantizeV3", [](const Op& op) {
    return quantize_and_dequantize(op, op[1], op[2], op.integer(3),
                                   op.attr_bool("range_given", true));
  });
  table.add("QuantizeAndDequantizeV4Grad", quantize_and_dequantize_gradient)
      .outputs({{"input_backprop"}, {"input_min_backprop"}, {"input_max_backprop"}});

  table.add("QuantizeV2", quantize).outputs({{"output"}, {"output_min"}, {"output_max"}});
  table.add("Dequantize", dequantize);
}

}  // namespace headrace::lower
