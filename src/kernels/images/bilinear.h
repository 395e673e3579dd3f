#pragma once

#include "kernels/support.h"

namespace headrace::kernels {

/// The most channels that `resize_bilinear` takes. It holds one pixel in a vector.
inline constexpr int kMostPixelChannels = 4;

/// For each position along one axis of the result: the two positions that it lies between, as int32
/// `[2, positions]`, and their float32 weights in the same shape.
struct BilinearTaps {
  const Tensor& sources;
  const Tensor& weights;
};

/// Resizes one uint8 or float32 image, `[1, height, width, channels]`, into a float32 one.
void resize_bilinear(const Tensor& image, BilinearTaps rows, BilinearTaps columns,
                     const Tensor& result, Workers& workers);

}  // namespace headrace::kernels
