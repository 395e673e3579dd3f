#pragma once

// Small things that much of the library code needs.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/elements.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "base/workers.h"

namespace headrace::kernels {

using Tensors = std::vector<Tensor>;
using Strings = std::vector<std::string>;
using Inputs = std::span<const Tensor>;
using Outputs = std::span<Tensor>;

/// Gives `tensor` back, or throws an error that calls it `what`.
const Tensor& of_rank(const Tensor& tensor, int rank, std::string_view what);
/// Gives `tensor` back if it has exactly one element.
const Tensor& single(const Tensor& tensor, std::string_view what);
int64_t single_integer(const Tensor& tensor, std::string_view what);
const std::string& single_string(const Tensor& tensor, std::string_view what);

/// A vector of int32 or int64. Throws if a value does not fit.
Tensor integers_as(DType dtype, const Shape& values);
/// A vector that takes over `strings`.
Tensor string_tensor(Strings strings);
/// Repeats all of `pattern`, whose size must divide that of `to`.
void fill(const Tensor& to, const Tensor& pattern);
/// Joins tensors of one dtype along their first axis.
Tensor join_rows(Inputs parts);

/// The row splits of a ragged tensor, checked to rise from 0 to `total`.
Shape read_splits(const Tensor& splits, int64_t total);

/// Throws ResourceExhausted if `count` items of `bytes` each could not be held in memory.
void require_room(int64_t count, size_t bytes);

}  // namespace headrace::kernels
