#pragma once

// The IR's primitives on strings, which get no generated code. Each sets every string of `out`, on
// all threads. ir/build.h says what they mean.

#include "kernels/support.h"

namespace headrace::kernels {

/// `start`, `axis` and `step` are those of an ir::ViewMap.
void view_strings(const Tensor& x, const Shape& start, const Shape& axis, const Shape& step,
                  const Tensor& out, Workers& workers);
void concat_strings(Inputs parts, int axis, const Tensor& out, Workers& workers);
void pad_strings(const Tensor& x, const Tensor& filler, const Shape& low, const Shape& interior,
                 const Tensor& out, Workers& workers);
void gather_strings(const Tensor& x, const Tensor& indices, int axis, const Tensor& out,
                    Workers& workers);
/// The updates are appended if `appends`, and otherwise the last one replaces its row. An `x` of
/// one string stands for any number of copies.
void scatter_strings(const Tensor& x, const Tensor& indices, const Tensor& updates, bool appends,
                     const Tensor& out, Workers& workers);

// For these, an operand of one string stands for any number of copies.

void select_strings(const Tensor& condition, const Tensor& if_true, const Tensor& if_false,
                    const Tensor& out, Workers& workers);
/// `out` says where they are equal, or with `negates` where they differ.
void compare_strings(const Tensor& a, const Tensor& b, bool negates, const Tensor& out,
                     Workers& workers);
void join_strings(Inputs parts, std::string_view separator, const Tensor& out, Workers& workers);

}  // namespace headrace::kernels
