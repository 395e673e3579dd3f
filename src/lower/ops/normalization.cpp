// Batch normalisation and local response normalisation, with their gradients.

#include <algorithm>
#include <limits>

#include "lower/compose/numeric.h"
#include "lower/compose/windows.h"

namespace headrace::lower {
namespace {

Layout layout_of(const Op& op, Value x) {
  require(x.rank() == 4 || x.rank() == 5, "the input must have rank 4 or 5, but has shape {}",
          x.extents());
  return {op, x.rank() - 2};
}

/// An input that has an element for each channel of `x`.
Value per_channel(const Op& op, int input, Value x, std::string_view what) {
  return widen(of_shape(op[input], {x.extent(-1)}, what));
}

Value inverse_deviation(const Op& op, Value variance) {
  return 1 / sqrt(variance + op.attr_float("epsilon", 1e-4F));
}

/// Bessel's correction of the variance of `count` elements.
Value unbiased(Value variance, const Extent& count) {
  if (count.is_fixed()) {
    const auto number = static_cast<double>(count.fixed());
    return variance * (number / std::max(number - 1, 1.0));
  }
  const Value number = integer(variance.graph(), DType::F64, count);
  return variance * cast(number / maximum(number - 1, 1), variance.dtype());
}

/// `statistic`, or `otherwise` in a call in which `x` is empty.
Value unless_empty(Value x, Value statistic, double otherwise) {
  if (x.count().is(0)) return full_like(statistic, otherwise);
  if (!x.extents().may_be_empty()) return statistic;
  return select(integer(x.graph(), DType::I64, x.count()) > 0, statistic, otherwise);
}

// The results are y, the running mean and variance, and the batch's mean and variance.
Values fused_batch_norm(const Op& op) {
  const Layout layout = layout_of(op, op[0]);
  const Value x = widen(layout.to_channels_last(op[0], "the input"));
  const Value scale = per_channel(op, 1, x, "scale");
  const Value offset = per_channel(op, 2, x, "offset");
  const auto restored = [&](Value y) { return layout.from_channels_last(cast(y, op[0].dtype())); };
  if (!op.attr_bool("is_training", true)) {
    const Value centre = per_channel(op, 3, x, "mean");
    const Value variance = per_channel(op, 4, x, "variance");
    const Value factor = scale * inverse_deviation(op, variance);
    const double nan = std::numeric_limits<double>::quiet_NaN();
    return {restored(x * factor + (offset - centre * factor)), unless_empty(x, centre, nan),
            unless_empty(x, variance, nan), centre, variance};
  }
  const Shape axes = axis_range(0, x.rank() - 1);
  const Value centre = mean(x, axes);
  const Value variance = mean(square(x - centre), axes);
  const Value y = (x - centre) * (scale * inverse_deviation(op, variance)) + offset;
  const double rate = op.attr_float("exponential_avg_factor", 1.0F);
  const auto running = [&](int input, Value latest, std::string_view what) {
    return rate == 1 ? latest : (1 - rate) * per_channel(op, input, x, what) + rate * latest;
  };
  return {restored(y), running(3, centre, "mean"),
          running(4, unbiased(variance, extent_of(x, 0, x.rank() - 1)), "variance"), centre,
          variance};
}

Values fused_batch_norm_v3(const Op& op) {
  Values results = fused_batch_norm(op);
  results.push_back(zero_of(results.back()));
  return results;
}

Values fused_batch_norm_grad(const Op& op) {
  const Layout layout = layout_of(op, op[1]);
  const Value x = widen(layout.to_channels_last(op[1], "the input"));
  const Value dy =
      widen(layout.to_channels_last(of_shape(op[0], op[1].extents(), "the gradient"), ""));
  const Value centred = x - per_channel(op, 3, x, "mean");
  const Value inverse = inverse_deviation(op, per_channel(op, 4, x, "variance"));
  const Shape axes = axis_range(0, x.rank() - 1);
  const Value d_offset = sum(dy, axes);
  const Value d_scale = unless_empty(x, sum(dy * centred, axes) * inverse, 0);
  Value through = dy;
  if (op.attr_bool("is_training", true)) {
    const Extent count = extent_of(x, 0, x.rank() - 1);
    through = dy - d_offset / count - centred * (d_scale * inverse / count);
  }
  const Value dx = through * (per_channel(op, 2, x, "scale") * inverse);
  const Value unused = zeros(op.graph(), {d_scale.dtype(), {0}});
  return {layout.from_channels_last(cast(dx, op[1].dtype())), d_scale, d_offset, unused, unused};
}

Value global_batch_norm(const Op& op) {
  const Value x = widen(of_rank(op[0], 4, "the input"));
  Value factor = 1 / sqrt(per_channel(op, 2, x, "variance") + op.attr_float("variance_epsilon"));
  if (op.attr_bool("scale_after_normalization")) factor = factor * per_channel(op, 4, x, "gamma");
  const Value shift = per_channel(op, 3, x, "beta") - per_channel(op, 1, x, "mean") * factor;
  return cast(x * factor + shift, op[0].dtype());
}

/// The sum of each element and its neighbours along the channels.
Value neighbourhood_sums(const Op& op, Value x) {
  const int64_t given = op.attr_int("depth_radius", 5);
  require(given >= 0, "depth_radius must not be negative, but is {}", given);
  const int64_t radius = std::min(given, x.dim(3));
  const Shape margins = {0, 0, 0, radius};
  return sum(windows(pad(x, margins, margins, 0), 3, {2 * radius + 1}, {1}, {1}), {-1});
}

Value response_norm(const Op& op, Value x) {
  return op.attr_float("bias", 1.0F) +
         op.attr_float("alpha", 1.0F) * neighbourhood_sums(op, square(x));
}

/// `x` divided by `norm` to the power of the op's beta.
Value damped(const Op& op, Value x, Value norm) {
  const float beta = op.attr_float("beta", 0.5F);
  if (beta == 0.5F) return x / sqrt(norm);
  if (beta == 0.75F) return x / (sqrt(norm) * sqrt(sqrt(norm)));
  return x * pow(norm, -beta);
}

Value lrn(const Op& op) {
  const Value x = widen(of_rank(op[0], 4, "the input"));
  return cast(damped(op, x, response_norm(op, x)), op[0].dtype());
}

Value lrn_grad(const Op& op) {
  const Value x = widen(of_rank(op[1], 4, "the input"));
  const Value dy = widen(of_shape(op[0], x.extents(), "the gradient"));
  const Value y = widen(of_shape(op[2], x.extents(), "the output"));
  const Value norm = response_norm(op, x);
  const float slope = 2 * op.attr_float("alpha", 1.0F) * op.attr_float("beta", 0.5F);
  return cast(damped(op, dy, norm) - slope * x * neighbourhood_sums(op, dy * y / norm),
              op[0].dtype());
}

}  // namespace

void add_normalization(OpTable& table) {
  std::vector<OutputDef> forward = {
      {"y"}, {"batch_mean"}, {"batch_variance"}, {"reserve_space_1"}, {"reserve_space_2"}};
  table.add("FusedBatchNorm", fused_batch_norm).outputs(forward);
  table.add("FusedBatchNormV2", fused_batch_norm).outputs(forward);
  forward.push_back({"reserve_space_3"});
  table.add("FusedBatchNormV3", fused_batch_norm_v3).outputs(forward);

  const auto backward = [](const char* fourth, const char* fifth) {
    return std::vector<OutputDef>{
        {"x_backprop"}, {"scale_backprop"}, {"offset_backprop"}, {fourth}, {fifth}};
  };
  for (const char* name : {"FusedBatchNormGrad", "FusedBatchNormGradV2"}) {
    table.add(name, fused_batch_norm_grad).outputs(backward("reserve_space_3", "reserve_space_4"));
  }
  table.add("FusedBatchNormGradV3", fused_batch_norm_grad)
      .outputs(backward("reserve_space_4", "reserve_space_5"));

  table.add("BatchNormWithGlobalNormalization", global_batch_norm);
  table.add("LRN", lrn);
  table.add("LRNGrad", lrn_grad);
}

}  // namespace headrace::lower
