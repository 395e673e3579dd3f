#pragma once

// The convolution that XLA defines, which the quantised ops share. Beyond the primitive, it takes
// axes in any order, gaps between the input's pixels, and groups within the batch.
//
// The operands keep their dtypes until `convolve` casts them, right under the primitive, so that
// the passes can see when they have only 8 bits.

#include "formats/models/dimension_numbers.h"
#include "lower/op.h"

namespace headrace::lower {

/// Each list has an entry for each spatial axis.
struct GeneralConvolution {
  formats::ConvolutionAxes axes;
  Shape strides;
  Shape input_dilations;
  Shape filter_dilations;
  int64_t feature_groups = 1;
  int64_t batch_groups = 1;
  Extents low = {};  ///< Padding, which crops where it is negative.
  Extents high = {};

  /// Throws unless everything but the padding fits these operands.
  void validate(Value input, Value filter) const;

  /// The operands in the primitive's layout, and its result in the op's.
  Value arranged_input(Value input) const;
  Value arranged_filter(Value filter) const;
  Value arranged_result(Value result) const;

  /// An arranged input with `fill` in its padding and its gaps.
  Value padded(Value image, const ir::Operand& fill) const;
  /// The number of equal blocks of output channels that each read their own part of the input.
  int64_t groups() const;
  /// Convolves arranged operands in `dtype`, with zeros for the padding and the gaps.
  Value convolve(Value image, Value filter, DType dtype) const;
  /// The same for an image that is `padded` already.
  Value convolve_padded(Value image, Value filter, DType dtype) const;
};

/// The length that `count` elements cover when they are `dilation` apart.
Extent dilated(const Extent& count, int64_t dilation);

}  // namespace headrace::lower
