#include "engine/load/trace_choice.h"

#include <algorithm>
#include <tuple>

#include "base/elements.h"

namespace headrace::engine {
namespace {

using formats::Argument;
using formats::StructureLeaf;

// Whether a call with tensors alone gives the argument the value that it was traced with.
bool needs_no_python_value(const Argument& argument) {
  if (argument.value.has_tensors) return !argument.value.has_constants;
  if (argument.default_value) return argument.default_value->identity == argument.value.identity;
  return !argument.value.has_constants;
}

// The trace with the least demands is the one that a plain call means: first by the tensors that
// must be given, then by those that stand for defaults, then by how deeply they are nested.
std::tuple<int, int, size_t> demands_of(const Trace& trace) {
  int required = 0;
  int optional = 0;
  size_t depth = 0;
  for (const StructureLeaf& input : trace.described->inputs) {
    ++(default_of(trace, input).defined() ? optional : required);
    depth += input.path.size();
  }
  return {required, optional, depth};
}

bool have_same_places(const Trace& a, const Trace& b) {
  return std::ranges::equal(a.described->inputs, b.described->inputs, {}, &StructureLeaf::path,
                            &StructureLeaf::path);
}

bool have_same_results(const Trace& a, const Trace& b) {
  return std::ranges::equal(a.described->outputs, b.described->outputs,
                            [](const StructureLeaf& x, const StructureLeaf& y) {
                              return x.path == y.path && x.composite_type == y.composite_type;
                            });
}

// Whether their arguments differ in nothing but the dtypes and shapes of dense tensors.
bool have_same_arguments(const Trace& a, const Trace& b) {
  return std::ranges::equal(a.arguments, b.arguments, [](const Argument& x, const Argument& y) {
    return x.value.identity == y.value.identity;
  });
}

bool takes_all_of(const Trace& wide, const Trace& narrow) {
  const auto covers = [](const StructureLeaf& a, const StructureLeaf& b) {
    const auto extent_covers = [](int64_t x, int64_t y) { return x < 0 || x == y; };
    return a.type.code == b.type.code &&
           (!a.shape || (b.shape && std::ranges::equal(*a.shape, *b.shape, extent_covers)));
  };
  return std::ranges::equal(wide.described->inputs, narrow.described->inputs, covers);
}

}  // namespace

std::string arguments_text(const Trace& trace) {
  std::string text;
  for (const Argument& argument : trace.arguments) {
    if (!text.empty()) text += ", ";
    if (!argument.name.empty()) text += argument.name + "=";
    text += argument.value.text;
  }
  return text.empty() ? "no arguments" : text;
}

const Argument* argument_of(const Trace& trace, const StructureLeaf& input) {
  const auto found = std::ranges::find_if(trace.arguments, [&](const Argument& argument) {
    return input.path.size() >= argument.path.size() &&
           std::equal(argument.path.begin(), argument.path.end(), input.path.begin());
  });
  return found == trace.arguments.end() ? nullptr : &*found;
}

Tensor default_of(const Trace& trace, const StructureLeaf& input) {
  const Argument* argument = argument_of(trace, input);
  const std::optional<DType> dtype = input.type.dtype();
  if (argument == nullptr || argument->path != input.path || !argument->default_value || !dtype)
    return {};
  const Tensor& value = argument->default_value->tensor;
  const auto fits = [](int64_t extent, int64_t wanted) { return wanted < 0 || extent == wanted; };
  if (!value.defined() || (input.shape && !std::ranges::equal(value.shape(), *input.shape, fits)))
    return {};
  if (value.dtype() == *dtype) return value;
  // TensorFlow converts a Python integer to any number, and a Python float to any but an integer.
  const bool is_real = is_float(*dtype) || is_complex(*dtype);
  if (value.rank() != 0) return {};
  if (value.dtype() == DType::I64 && is_integer(*dtype)) {
    const Tensor narrowed = integer_scalar_of(*dtype, *value.data<int64_t>());
    return to_doubles(narrowed) == to_doubles(value) ? narrowed : Tensor();
  }
  const bool is_number = value.dtype() == DType::I64 || value.dtype() == DType::F64;
  return is_number && is_real ? scalar_of(*dtype, to_doubles(value)[0]) : Tensor();
}

std::vector<size_t> default_traces(std::span<const Trace> traces) {
  std::vector<size_t> callable;
  for (size_t t = 0; t < traces.size(); ++t) {
    if (std::ranges::all_of(traces[t].arguments, needs_no_python_value)) callable.push_back(t);
  }
  if (callable.empty()) return {};
  const Trace& first =
      traces[std::ranges::min(callable, {}, [&](size_t t) { return demands_of(traces[t]); })];
  std::vector<size_t> chosen;
  for (const size_t t : callable) {
    const Trace& trace = traces[t];
    if (!have_same_places(first, trace)) continue;
    // One set of keys would stand for both, and nothing in a call could tell which is meant.
    if (!have_same_arguments(first, trace)) return {};
    const auto comes_first = [&](size_t earlier) { return takes_all_of(traces[earlier], trace); };
    if (std::ranges::any_of(chosen, comes_first)) continue;
    if (!have_same_results(first, trace)) return {};
    chosen.push_back(t);
  }
  return chosen;
}

}  // namespace headrace::engine
