#pragma once

#include "kernels/arrays/ragged.h"

namespace headrace::kernels {

/// The indices, the values and the shape of the sparse tensor that equals `ragged`.
Tensors sparse_from_ragged(const Ragged& ragged, Workers& workers);

}  // namespace headrace::kernels
