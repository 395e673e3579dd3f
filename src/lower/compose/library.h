#pragma once

// What the rules that call on src/kernels have in common.

#include "kernels/support.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {

using kernels::Inputs;
using kernels::Outputs;
using kernels::Tensors;

/// Calls library code whose result types are known, under the op's name.
Values call_library(const Op& op, const Values& inputs, std::vector<Type> results, ir::ExternFn run,
                    bool effect = false);
/// The same for one result and no effect.
Value call_for(const Op& op, const Values& inputs, Type result, ir::ExternFn run);
/// A rule that hands the op's `count` inputs to `kernel`, between two stages.
std::function<Values(const Op&)> dynamic_rule(int count, Tensors (*kernel)(Inputs));

/// Calls set(input string, result, position) for each string of `x`, in parallel.
Value map_strings(const Op& op, Value x, DType result,
                  std::function<void(const std::string&, const Tensor&, int64_t)> set);
/// Applies a function from a `const std::string&` to an element of any dtype.
template <class F>
Value map_strings(const Op& op, Value x, F function) {
  using Result = decltype(function(std::string()));
  return map_strings(op, x, dtype_of<Result>,
                     [function = std::move(function)](const std::string& text, const Tensor& to,
                                                      int64_t position) {
                       to.data<Result>()[position] = function(text);
                     });
}

/// `widen`, for an op that takes only floats and complex numbers.
Value at_least_float32(Value x);
/// As C's `round`.
Value round_half_away(Value x);

/// A list attribute's strings; none if it is absent.
std::vector<std::string> attr_strings(const Op& op, std::string_view name);
/// The position in `choices` of a string attribute, whose default is `otherwise`.
int attr_choice(const Op& op, std::string_view name,
                std::initializer_list<std::string_view> choices, const char* otherwise = nullptr);

}  // namespace headrace::lower
