#pragma once

// The messages in the `dimension_numbers` attributes of XLA's ops and of the quantised
// convolutions. They say which axis of each tensor plays which part. Reading one checks only its
// encoding, since whether it fits depends on the operands.

#include <string_view>

#include "base/shape.h"

namespace headrace::formats {

struct DotAxes {
  struct Operand {
    Shape batch;
    Shape summed;
  };
  Operand left;
  Operand right;
};

/// Each list is the permutation that brings its tensor into the order given beside it.
struct ConvolutionAxes {
  Shape input;   ///< [batch, spatial..., channels]
  Shape filter;  ///< [window..., in, out]
  Shape output;  ///< [batch, spatial..., channels]
};

struct GatherAxes {
  Shape offsets;            ///< The axes of the result that run along a slice.
  Shape collapsed;          ///< The axes of the operand that a slice drops.
  Shape indexed;            ///< The axis of the operand for each coordinate of a start.
  Shape operand_batch;      ///< These axes of the operand are paired with
  Shape indices_batch;      ///< these axes of the indices.
  int64_t coordinates = 0;  ///< The axis of the indices along which a start's coordinates lie.
};

DotAxes read_xla_dot_axes(std::string_view bytes);
ConvolutionAxes read_xla_convolution_axes(std::string_view bytes);
GatherAxes read_xla_gather_axes(std::string_view bytes);
/// A message that names no spatial axes stands for the channels-first layout of `rank`.
ConvolutionAxes read_uniform_convolution_axes(std::string_view bytes, int rank);

}  // namespace headrace::formats
