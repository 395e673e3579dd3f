#pragma once

// Joins the inputs of several requests along their first axis, and cuts the outputs apart again.

#include <span>
#include <vector>

#include "headrace/tensor.h"

namespace headrace::serve {

using Tensors = std::vector<Tensor>;

/// The first extent that all the inputs have, or 0 if they have none in common.
int64_t rows_of(const Tensors& inputs);
/// Whether two requests that both have rows differ at most in their number.
bool have_like_rows(const Tensors& a, const Tensors& b);

Tensors joined_rows(std::span<const Tensors* const> requests);
/// These rows of each output. They share its memory.
Tensors some_rows(const Tensors& outputs, int64_t first, int64_t count);

}  // namespace headrace::serve
