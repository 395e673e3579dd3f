#pragma once

#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::kernels {

/// The sum of two tensors of one dtype and shape, for tensors that no plan knows, such as those in
/// a list. Integers wrap round, and strings are joined.
Tensor add_tensors(const Tensor& a, const Tensor& b, Workers& workers);

}  // namespace headrace::kernels
