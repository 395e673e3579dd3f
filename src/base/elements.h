#pragma once

#include <vector>

#include "headrace/tensor.h"

namespace headrace {

/// The elements of an integer or bool tensor. Throws on any other dtype.
std::vector<int64_t> to_ints(const Tensor& tensor);
/// The elements of a bool, integer or float tensor. Throws on any other dtype.
std::vector<double> to_doubles(const Tensor& tensor);
/// A scalar of any numeric dtype or bool.
Tensor scalar_of(DType dtype, double value);
Tensor integer_scalar_of(DType dtype, int64_t value);
/// Copies `count` elements between tensors of one dtype, strings and objects included.
void copy_elements(const Tensor& to, int64_t to_offset, const Tensor& from, int64_t from_offset,
                   int64_t count);
/// Whether dtype, shape and every bit agree. Objects compare by identity.
bool identical(const Tensor& a, const Tensor& b);
/// A hash that agrees with `identical`.
uint64_t content_hash(const Tensor& tensor);

}  // namespace headrace
