#pragma once

// What the rules that call on src/kernels have in common.

#include <algorithm>

#include "kernels/interrupts.h"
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

/// `call_library` for a function that refuses bad inputs even when its results are empty.
template <class Function, class... Attributes>
Values call_validating(const Op& op, const Values& inputs, std::vector<Type> results,
                       Function function, Attributes... attributes) {
  const bool may_be_skipped = std::ranges::all_of(results, [](const Type& type) {
    return type.shape.may_be_empty() || element_count(type.shape).is(0);
  });
  return ir::call(op.graph(),
                  {routine_of(op, function, std::move(attributes)...), std::move(results)}, inputs,
                  /*effect=*/may_be_skipped);
}

/// A tensor of `rank` extents that are all found, and numbered from 0.
FoundType found_shape(DType dtype, int64_t rank);

/// A routine reports a size that none of its results has, such as the width of a sparse matrix, as
/// an extent of an empty tensor. These give that tensor, its type and the size.
Tensor size_carrier(int64_t size);
inline FoundType carrier_type(Found size) { return {DType::Bool, {0, size}}; }
inline Extent carried_size(Value carrier) { return carrier.extent(1); }

/// Replaces the shape of a sparse matrix (indices, values and shape) by a carrier of its width.
Tensors with_carried_width(Tensors matrix);

/// `call_dynamic` for a function that gives a sparse matrix through `with_carried_width`. The
/// result is indices, values and a shape that is known as extents.
template <class Function, class... Attributes>
Values call_for_sparse_matrix(const Op& op, const Values& inputs, DType dtype, const Extent& rows,
                              Function function, Attributes... attributes) {
  Values parts = call_dynamic(
      op, inputs, {{DType::I64, {Found{0}, 2}}, {dtype, {Found{0}}}, carrier_type(Found{1})},
      function, std::move(attributes)...);
  parts[2] = ir::integers(op.graph(), DType::I64, {rows, carried_size(parts[2])});
  return parts;
}

/// A guess at the cycles that an op takes for each of `texts`, from the lengths of a few.
double cycles_per_string(const Tensor& texts);

/// Calls `visit(string, position)` for each string of `texts`, in parallel.
template <class Visit>
void for_each_string(const Tensor& texts, Workers& workers, const Visit& visit) {
  const std::string* first = texts.data<std::string>();
  workers.parallel_for(texts.size(), cycles_per_string(texts), [&](int64_t begin, int64_t end) {
    kernels::Pacer pacer(workers);
    for (int64_t i = begin; i < end; ++i) {
      pacer.advance(16 + std::ssize(first[i]));
      visit(first[i], i);
    }
  });
}

/// Applies `function(string, attributes...)`, which captures nothing and gives an element of any
/// dtype.
template <class Function, class... Attributes>
Value map_strings(const Op& op, Value x, Function function, Attributes... attributes) {
  using Result = decltype(function(std::string(), attributes...));
  using Pointer = decltype(+function);
  const auto run = [](Inputs in, Outputs out, Workers& workers, Pointer each,
                      const Attributes&... given) {
    auto* results = out[0].data<Result>();
    for_each_string(in[0], workers,
                    [&](const std::string& text, int64_t i) { results[i] = each(text, given...); });
  };
  return call_for(op, {x}, {dtype_of<Result>, x.extents()}, run, +function,
                  std::move(attributes)...);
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
