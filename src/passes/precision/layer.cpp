#include "passes/precision/layer.h"

#include <cstring>

#include "base/micro_kernels.h"
#include "ir/headroom.h"
#include "ir/nibbles.h"
#include "passes/precision/derive.h"

namespace headrace::passes {
namespace {

using ir::Value;

// Every instruction for bytes takes a number of terms that divides this.
constexpr int64_t kTermsInWord = 4;

Value column_sums(Value levels, PassContext& context) {
  const auto fill = [](const Matrix& matrix, std::span<const Tensor> results, Workers& workers) {
    matrix.for_each_strip(workers, [&](const Strip& strip) {
      std::array<uint32_t, Strip::kWidth> sums{};
      for (const Strip::Row& row : strip.rows) {
        for (int c = 0; c < Strip::kWidth; ++c) sums[c] += static_cast<int32_t>(row[c]);
      }
      std::copy_n(sums.begin(), strip.columns, results[0].data<int32_t>() + strip.first_column);
    });
  };
  return derive(levels, Derivation::ColumnSums, {{DType::I32, {levels.extent(-1)}}}, fill,
                context)[0];
}

/// `levels` with rows of zeros after the channels of each tap.
Value with_channels(Value levels, int64_t padded, PassContext& context) {
  Extents shape = levels.extents();
  shape[shape.size() - 2] = padded;
  const auto fill = [padded, channels = levels.dim(-2)](
                        const Matrix& matrix, std::span<const Tensor> results, Workers& workers) {
    std::memset(results[0].raw(), 0, results[0].bytes());
    matrix.for_each_strip(workers, [&](const Strip& strip) {
      for (int64_t r = 0; r < matrix.rows; ++r) {
        int8_t* out = results[0].data<int8_t>() + strip.first_column +
                      (r / channels * padded + r % channels) * matrix.columns;
        for (int c = 0; c < strip.columns; ++c) out[c] = static_cast<int8_t>(strip.rows[r][c]);
      }
    });
  };
  return derive(levels, Derivation::PaddedChannels, {{DType::I8, shape}}, fill, context)[0];
}

}  // namespace

std::optional<Layer> Layer::of(const ir::Node& node, const ir::Values& inputs) {
  const Value weights = inputs[1];
  if (!weights.extents().is_fixed() || weights.size() == 0 || ir::nibbles_of(node))
    return std::nullopt;
  if (node.prim == ir::Prim::Dot && weights.extent(0).is(1)) return Layer{inputs[0], weights, {}};
  if (node.prim == ir::Prim::Conv && node.conv().groups == 1)
    return Layer{inputs[0], weights, node.conv()};
  return std::nullopt;
}

// A 1x1 convolution's strides do not count, since `push_strides` removes them for some sizes.
LayerShape Layer::shape() const {
  const int64_t taps = depth() / weights.dim(-2);
  return {taps, weights.dim(-2), columns(),
          conv ? std::min(element_count(conv->strides), taps) : 1};
}

Shape Layer::scaled_axes() const {
  Shape axes;
  for (int axis = conv ? 1 : 2; axis < input.rank(); ++axis) axes.push_back(axis);
  return axes;
}

Layer Layer::with_padding_in_input() const {
  if (!conv) return *this;
  const auto margins = [](const Extents& spatial) {
    return joined(joined({0}, spatial), Extents{0});
  };
  ir::ConvSpec spec = *conv;
  spec.low = spec.high = Extents(spec.low.size(), 0);
  return {ir::pad(input, margins(conv->low), margins(conv->high), 0), weights, spec};
}

Value Layer::times(Value left, Value right, DType sums) const {
  return conv ? ir::conv(left, right, *conv, sums) : ir::dot(left, right, sums);
}

Value Layer::sums_of(Value left) const {
  const Value of_channels = ir::reduce(ir::Fn::Add, left, {-1}, true);
  if (!conv) return of_channels;
  const Extents window = joined(subshape(weights.extents(), 0, weights.rank() - 2), Extents{1, 1});
  return ir::conv(of_channels, ir::broadcast_to(ir::scalar(left.graph(), left.dtype(), 1), window),
                  *conv);
}

Value Layer::integer_product(Value bytes, Value zero, Value levels, bool has_headroom,
                             PassContext& context) const {
  const MicroKernel* kernel =
      fastest_micro_kernel(context.costs.features(), DType::I8, DType::I32, has_headroom);
  const bool is_signed = kernel != nullptr && kernel->left == DType::I8;
  Value left = is_signed ? ir::bitcast(bytes ^ 128, DType::I8)
                         : ir::cast(bytes, kernel != nullptr ? kernel->left : DType::U8);
  const int stored_zero = is_signed ? 128 : 0;
  const Value excess = ir::splat_of(zero) == stored_zero
                           ? Value()
                           : (zero - stored_zero) * column_sums(levels, context);
  const int64_t channels = levels.dim(-2);
  const int64_t multiple = has_headroom ? ir::Headroom::kTerms : kTermsInWord;
  if (const int64_t padded = round_up(channels, multiple); padded > channels) {
    Extents high(left.rank(), 0);
    high.back() = padded - channels;
    left = ir::pad(left, Extents(left.rank(), 0), high, 0);
    levels = with_channels(levels, padded, context);
  }
  const Value product = times(left, levels, DType::I32);
  const Value sums = has_headroom ? ir::with_headroom(product) : product;
  return excess.defined() ? sums - excess : sums;
}

}  // namespace headrace::passes
