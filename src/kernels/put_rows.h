#pragma once

#include "headrace/tensor.h"

namespace headrace::kernels {

/// The reverse of `take_rows`. Writes each row of `from` at its place in `to`, which is taken for a
/// list of such rows. Place -1 drops a row. A scalar goes to every place.
void put_rows(const Tensor& to, std::span<const int64_t> places, const Tensor& from);

}  // namespace headrace::kernels
