#pragma once

// Copies of whole rows, of any dtype, on all threads.

#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::kernels {

/// The listed positions along the first axis.
Tensor take_rows(const Tensor& from, std::span<const int64_t> rows, Workers& workers);

/// The reverse of `take_rows`. Writes each row of `from` at its place in `to`, which is taken for a
/// list of such rows. Place -1 drops a row. A scalar goes to every place. If places may repeat,
/// `workers` must be one thread, and the last row wins.
void put_rows(const Tensor& to, std::span<const int64_t> places, const Tensor& from,
              Workers& workers);

/// Repeats all of `pattern`, whose size must divide that of `to`.
void fill_rows(const Tensor& to, const Tensor& pattern, Workers& workers);

/// Copies between tensors of one dtype and size.
void copy_all(const Tensor& to, const Tensor& from, Workers& workers);

}  // namespace headrace::kernels
