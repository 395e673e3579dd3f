#pragma once

#include <string>

#include "headrace/tensor.h"

namespace headrace::cli {

/// The elements in nested brackets, for people. Of a large tensor, only the ends of each axis.
std::string tensor_text(const Tensor& tensor);

}  // namespace headrace::cli
