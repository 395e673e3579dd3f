#pragma once

#include "headrace/tensor.h"

namespace headrace::cli {

/// Values that most models accept, and the same on every run: floats in [0, 1), integers that are
/// 1 (a valid token, mask or length), false, and empty strings.
Tensor made_up_tensor(DType dtype, const Shape& shape);

}  // namespace headrace::cli
