#pragma once

// Rounds weights to narrow numbers. Each function fills tensors that its caller has made. A column
// that holds a NaN or an infinity gets a step of NaN.

#include "ir/nibbles.h"
#include "passes/precision/matrix.h"

namespace headrace::passes {

/// A smaller step would have no finite inverse.
constexpr float kLeastStep = 1e-30F;

/// What is taken out of each row of a matrix before it is rounded: its mean, and then its spread.
///
///   weights[i][j] = spread[i] * (balanced[i][j] + centre[i])
///
/// Rounding gives all the weights of a column errors of one size. Without this step, a few large
/// rows would set that size for the rest, as they do in a language model's last layer.
struct Balance {
  std::span<float> spreads;
  std::span<float> centres;
};
void find_balance(const Matrix& weights, const Balance& balance, Workers& workers);

/// A balance without centres, for a layer whose inputs are rounded too. Training gives small
/// weights to a channel whose values are large, and such a channel would set the step of all the
/// others. So a row that is smaller than most gets a spread below 1, by which its input shrinks. No
/// input grows.
void find_damping(const Matrix& weights, const Balance& balance, Workers& workers);

/// weights[i][j] = levels[i][j] * steps[j], with levels from -127 to 127. They are written with the
/// given strides. If there is a `balance`, they stand for the balanced weights.
struct ByteLayout {
  int8_t* levels;
  int64_t row_stride;
  int64_t column_stride;
  /// If this is not zero, the steps are large enough for the headroom of ir/headroom.h. Its groups
  /// of terms start anew after so many rows, which are the channels of one tap.
  int64_t rows_with_headroom = 0;
};
void round_to_bytes(const Matrix& weights, const Balance* balance, const ByteLayout& layout,
                    std::span<float> steps, Workers& workers);

/// Writes the balanced weights as compact nibbles.
void round_to_nibbles(const Matrix& weights, const Balance& balance, ir::Nibbles nibbles,
                      const Tensor& words, Workers& workers);

/// `rounded` is of float16 or bfloat16.
void round_to_halves(const Matrix& weights, const Tensor& rounded, Workers& workers);

}  // namespace headrace::passes
