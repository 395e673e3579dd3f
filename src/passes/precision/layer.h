#pragma once

// A dense layer or a convolution, seen as an input times one matrix of weights.

#include "ir/build.h"
#include "passes/passes.h"

namespace headrace::passes {

struct Layer {
  /// No value for a batch of matrices, for groups, for weights of an open or empty shape, or for a
  /// product of nibbles.
  static std::optional<Layer> of(const ir::Node& node, const ir::Values& inputs);

  int64_t columns() const { return weights.dim(-1); }
  /// The terms of each sum.
  int64_t depth() const { return weights.size() / columns(); }
  LayerShape shape() const;
  /// The axes of the input that share a scale: those of a row, or of an image.
  Shape scaled_axes() const;

  /// The same layer, with a convolution's zeros made a part of its input.
  Layer with_padding_in_input() const;
  /// The layer's product, on other operands.
  ir::Value times(ir::Value left, ir::Value right, DType sums) const;
  /// The product of `left` with one column of ones.
  ir::Value sums_of(ir::Value left) const;

  /// The exact int32 product of `bytes - zero` with the int8 weight `levels`, by the fastest
  /// instruction that the CPU has. `bytes` is uint8, and `zero` is an int32 for each row or image.
  /// The layer must have no padding of its own. ir/headroom.h describes `has_headroom`.
  ir::Value integer_product(ir::Value bytes, ir::Value zero, ir::Value levels, bool has_headroom,
                            PassContext& context) const;

  /// A sum of so many products of bytes cannot overflow an int32.
  static constexpr int64_t kDeepestInBytes = 65536;

  ir::Value input;
  ir::Value weights;
  std::optional<ir::ConvSpec> conv;
};

}  // namespace headrace::passes
