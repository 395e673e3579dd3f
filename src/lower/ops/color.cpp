// Colour spaces and adjustments. Channels are the last axis.

#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

using Channels = std::array<Value, 3>;

// Applies `convert` to the three channels of input 0.
Value map_channels(const Op& op, const std::function<Channels(const Channels&)>& convert) {
  const Value x = at_least_float32(op[0]);
  require(x.rank() > 0 && x.extent(-1) == 3, "expected 3 channels, got shape {}", x.extents());
  const int axis = x.rank() - 1;
  const Channels result =
      convert({slice_axis(x, axis, 0, 1), slice_axis(x, axis, 1, 1), slice_axis(x, axis, 2, 1)});
  return cast(ir::concat({result.begin(), result.end()}, axis), op[0].dtype());
}

// A colour as its hue in sixths of a turn, its greatest channel, and that less its least channel.
struct Cone {
  Value hue;
  Value value;
  Value chroma;

  Value saturation() const { return select(value > 0, chroma / value, 0); }
};

Value propagating_nan(Fn fn, Value a, Value b) { return binary(fn, a, b); }
Value later_if_nan(Fn fn, Value a, Value b) { return select(fn == Fn::Max ? a > b : a < b, a, b); }

// `extreme` gives the maximum or the minimum of two channels.
Cone cone_of(const Channels& rgb, Value (*extreme)(Fn, Value, Value) = propagating_nan) {
  const auto& [red, green, blue] = rgb;
  const Value value = extreme(Fn::Max, extreme(Fn::Max, red, green), blue);
  const Value chroma = value - extreme(Fn::Min, extreme(Fn::Min, red, green), blue);
  const Value hue =
      select(red == value, (green - blue) / chroma,
             select(green == value, (blue - red) / chroma + 2, (red - green) / chroma + 4));
  return {select(chroma > 0, select(hue < 0, hue + 6, hue), 0), value, chroma};
}

Channels rgb_of(const Cone& cone) {
  const auto channel = [&](Value share) {
    return cone.value - cone.chroma * (1 - clamp(share, 0, 1));
  };
  return {channel(abs(cone.hue - 3) - 1), channel(2 - abs(cone.hue - 2)),
          channel(2 - abs(cone.hue - 4))};
}

Value amount(const Op& op, int input, Value beside) {
  return cast(as_scalar(op[input], "the adjustment"), beside.dtype());
}

Value adjust_hue(const Op& op) {
  return map_channels(op, [&](const Channels& rgb) {
    Cone cone = cone_of(rgb);
    const Value turned = cone.hue + 6 * amount(op, 1, cone.hue);
    cone.hue = turned - 6 * floor(turned / 6);
    return rgb_of(cone);
  });
}

Value adjust_saturation(const Op& op) {
  return map_channels(op, [&](const Channels& rgb) {
    Cone cone = cone_of(rgb);
    cone.chroma = cone.value * clamp(cone.saturation() * amount(op, 1, cone.hue), 0, 1);
    return rgb_of(cone);
  });
}

// Each channel's mean, summed by folding the image in half as TensorFlow does. The order shows,
// since tf.image.adjust_contrast hands this float32 result back as float64.
Value channel_means(Value x) {
  const int axis = x.rank() - 3;
  const Extents batch = subshape(x.extents(), 0, axis);
  const int64_t pixels = x.dim(-3) * x.dim(-2);
  Value sums = reshape(x, {element_count(batch), pixels, x.dim(-1)});
  while (sums.dim(1) > 1) {
    const int64_t right = sums.dim(1) / 2;
    const int64_t left = sums.dim(1) - right;
    sums = slice_axis(sums, 1, 0, left) +
           pad(slice_axis(sums, 1, left, right), {0, 0, 0}, {0, left - right, 0}, 0);
  }
  return reshape(sums, joined(batch, Extents{1, 1, x.dim(-1)})) * (1 / static_cast<float>(pixels));
}

Value with_contrast(const Op& op, Value x) {
  if (of_rank_at_least(x, 3, "images").count().is(0)) return x;
  const Value means = channel_means(x);
  return (x - means) * amount(op, 1, x) + means;
}

}  // namespace

void add_color(OpTable& table) {
  table.add("RGBToHSV", [](const Op& op) {
    return map_channels(op, [](const Channels& rgb) -> Channels {
      const Cone cone = cone_of(rgb, later_if_nan);
      return {cone.hue / 6, cone.saturation(), cone.value};
    });
  });
  table.add("HSVToRGB", [](const Op& op) {
    return map_channels(
        op, [](const Channels& hsv) { return rgb_of({hsv[0] * 6, hsv[2], hsv[1] * hsv[2]}); });
  });
  table.add("AdjustHue", adjust_hue);
  table.add("AdjustSaturation", adjust_saturation);
  table.add("AdjustContrast", [](const Op& op) {
    const Value x = with_contrast(op, cast(op[0], DType::F32));
    return maximum(minimum(x, amount(op, 3, x)), amount(op, 2, x));
  });
  table.add("AdjustContrastv2", [](const Op& op) {
    return cast(with_contrast(op, at_least_float32(op[0])), op[0].dtype());
  });
}

}  // namespace headrace::lower
