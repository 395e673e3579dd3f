#pragma once

// What the rules that call on src/kernels have in common.

#include "kernels/support.h"
#include "lower/compose/numeric.h"

namespace headrace::lower {

using kernels::Inputs;
using kernels::Outputs;
using kernels::Tensors;

/// A routine under the op's name.
template <class Function, class... Attributes>
Routine routine_of(const Op& op, Function function, Attributes... attributes) {
  return Routine(op.node().op, function, std::move(attributes)...);
}

/// Calls `function(inputs, outputs, workers, attributes...)`, whose result types are known.
template <class Function, class... Attributes>
Values call_library(const Op& op, const Values& inputs, std::vector<Type> results,
                    Function function, Attributes... attributes) {
  return ir::call(op.graph(),
                  {routine_of(op, function, std::move(attributes)...), std::move(results)}, inputs);
}

/// The same for one result.
template <class Function, class... Attributes>
Value call_for(const Op& op, const Values& inputs, Type result, Function function,
               Attributes... attributes) {
  return call_library(op, inputs, {std::move(result)}, function, std::move(attributes)...)[0];
}

/// Calls `function(inputs, workers, attributes...)`, which allocates its results: see Op::dynamic.
template <class Function, class... Attributes>
Values call_dynamic(const Op& op, const Values& inputs, const std::vector<FoundType>& results,
                    Function function, Attributes... attributes) {
  return op.dynamic(inputs, results, routine_of(op, function, std::move(attributes)...));
}

// TRANSITION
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
