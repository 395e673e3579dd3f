#pragma once

// The interpreter's primitives on tensors. Operands have passed the shape rules of ir/build.h.

#include "ir/nibbles.h"

namespace headrace::reference {

/// Fn::Cast. Gives `x` itself if it has `dtype` already.
Tensor convert(const Tensor& x, DType dtype);
Tensor map(ir::Fn fn, std::span<const Tensor> operands, DType result);

Tensor view(const Tensor& x, const Shape& shape, const ir::ViewMap& map);
Tensor concat(std::span<const Tensor> parts, int axis);
Tensor pad(const Tensor& x, const Tensor& fill, const Shape& shape, const ir::Padding& padding);
Tensor dynamic_slice(const Tensor& x, int axis, int64_t start, const Shape& shape);
Tensor dynamic_update(const Tensor& x, const Tensor& update, int axis, int64_t start);
Tensor gather(const Tensor& x, const Tensor& indices, int axis, const Shape& shape);
Tensor select(const Tensor& condition, const Tensor& if_true, const Tensor& if_false);

Tensor scatter(const Tensor& x, const Tensor& indices, const Tensor& updates, ir::Fn fn);
Tensor reduce(ir::Fn fn, const Tensor& x, int axes, const Shape& shape);
Tensor dot(const Tensor& a, const Tensor& b, Workers& workers);
/// The float32 weights that such words stand for.
Tensor weights_of(const Tensor& words, ir::Nibbles nibbles);
Tensor conv(const Tensor& x, const Tensor& filter, const ir::ConvSpec& spec, const Shape& shape,
            Workers& workers);

Tensor random(ir::Distribution distribution, const ir::Type& type, uint64_t key,
              uint64_t counter_low, uint64_t counter_high);

}  // namespace headrace::reference
