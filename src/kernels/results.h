#pragma once

#include "headrace/tensor.h"

namespace headrace::kernels {

/// `Tensor::empty` for a routine's result, which is freed soon and asked for again by the next
/// call. A large one reuses the memory of an earlier one of about its size, whose pages are in
/// place.
Tensor empty_result(DType dtype, Shape shape);

}  // namespace headrace::kernels
