#include "engine/inputs.h"

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "kernels/arrays/conversion.h"
#include "kernels/results.h"

namespace headrace::engine {
namespace {

std::vector<std::string> keys_of(const Blueprint& blueprint) {
  std::vector<std::string> keys;
  keys.reserve(blueprint.inputs.size());
  for (const TensorSpec& input : blueprint.inputs) keys.push_back(input.name);
  return keys;
}

bool has_shape(const Tensor& tensor, const TensorSpec& spec) {
  const auto fits = [](int64_t extent, int64_t wanted) { return wanted < 0 || extent == wanted; };
  return !spec.shape || std::ranges::equal(tensor.shape(), *spec.shape, fits);
}

Tensor converted(const Blueprint& blueprint, const TensorSpec& spec, const Tensor& tensor) {
  if (!spec.dtype || tensor.dtype() == *spec.dtype) return tensor;
  const DType dtype = *spec.dtype;
  if (tensor.size() == 0) return Tensor::empty(dtype, tensor.shape());
  if (!is_plain(tensor.dtype()) || !is_plain(dtype) ||
      (is_complex(tensor.dtype()) && !is_complex(dtype))) {
    fail("input {} has dtype {}, but {} takes {}", in_quotes(spec.name), tensor.dtype(),
         blueprint.title, dtype);
  }
  Tensor result = kernels::empty_result(dtype, tensor.shape());
  if (const std::optional<double> misfit = kernels::convert_checked(tensor, result)) {
    fail("input {} has dtype {} and holds {}, which does not fit the {} that {} takes",
         in_quotes(spec.name), tensor.dtype(), *misfit, dtype, blueprint.title);
  }
  return result;
}

std::string type_text(std::optional<DType> dtype, const std::optional<Shape>& shape) {
  return std::string(dtype ? name_of(*dtype) : "?") + (shape ? shape_text(*shape) : "[...]");
}

[[noreturn]] void refuse_traces(const Blueprint& blueprint, std::span<const Tensor> inputs) {
  std::string given;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    given += fmt::format("{}{}={}", given.empty() ? "" : ", ", printable(blueprint.inputs[i].name),
                         type_text(inputs[i].dtype(), inputs[i].shape()));
  }
  std::string taken;
  for (const Blueprint& trace : blueprint.traces) {
    const char* separator = taken.empty() ? "" : "; or ";
    for (const TensorSpec& spec : trace.inputs) {
      taken += separator + printable(spec.name) + "=" + type_text(spec.dtype, spec.shape);
      separator = ", ";
    }
  }
  fail("{} was given {}, but was traced for {}", blueprint.title, given, taken);
}

}  // namespace

size_t choose_trace(const Blueprint& blueprint, std::span<const Tensor> inputs) {
  require(inputs.size() == blueprint.inputs.size(), "{} takes {} inputs, but was given {}",
          blueprint.title, blueprint.inputs.size(), inputs.size());
  const auto is_exact = [](const Tensor& tensor, const TensorSpec& spec) {
    return !tensor.defined() || (tensor.dtype() == spec.dtype && has_shape(tensor, spec));
  };
  const auto may_convert = [](const Tensor& tensor, const TensorSpec& spec) {
    if (!tensor.defined()) return true;
    const DType wanted = spec.dtype.value_or(tensor.dtype());
    return has_shape(tensor, spec) && is_plain(tensor.dtype()) == is_plain(wanted) &&
           (!is_float(tensor.dtype()) || is_float(wanted) || is_complex(wanted));
  };
  const std::vector<Blueprint>& traces = blueprint.traces;
  for (size_t t = 0; t < traces.size(); ++t) {
    if (std::ranges::equal(inputs, traces[t].inputs, is_exact)) return t;
  }
  // Traces for different dtypes may compute different things, so a conversion must not decide.
  std::optional<size_t> first;
  for (size_t t = 0; t < traces.size(); ++t) {
    if (!std::ranges::equal(inputs, traces[t].inputs, may_convert)) continue;
    if (!first) first = t;
    if (!std::ranges::equal(traces[*first].inputs, traces[t].inputs, {}, &TensorSpec::dtype,
                            &TensorSpec::dtype)) {
      refuse_traces(blueprint, inputs);
    }
  }
  if (!first) refuse_traces(blueprint, inputs);
  return *first;
}

int find_input(const Blueprint& blueprint, std::string_view key) {
  const std::vector<TensorSpec>& inputs = blueprint.inputs;
  auto found = std::ranges::find(inputs, key, &TensorSpec::name);
  if (found == inputs.end() && !key.empty())
    found = std::ranges::find(inputs, key, &TensorSpec::alias);
  if (found == inputs.end()) {
    const std::string tensor = full_tensor_name(key);
    found = std::ranges::find_if(inputs, [&](const TensorSpec& input) {
      return input.tensor == tensor && full_tensor_name(input.name) == tensor;
    });
  }
  if (found != inputs.end()) {
    const auto last =
        std::ranges::find(inputs.rbegin(), inputs.rend(), found->tensor, &TensorSpec::tensor);
    return static_cast<int>(inputs.rend() - last) - 1;
  }
  if (inputs.empty()) fail("{} takes no inputs, but was given {}", blueprint.title, in_quotes(key));
  fail("{} has no input {}; its inputs are {}", blueprint.title, in_quotes(key),
       quoted_list(keys_of(blueprint)));
}

bool are_exact(const Blueprint& blueprint, std::span<const Tensor> inputs) {
  return std::ranges::equal(
      inputs, blueprint.inputs, [](const Tensor& tensor, const TensorSpec& spec) {
        return tensor.defined() && (!spec.dtype || tensor.dtype() == *spec.dtype) &&
               has_shape(tensor, spec);
      });
}

std::vector<Tensor> conformed(const Blueprint& blueprint, std::span<const Tensor> inputs,
                              bool checks_shapes) {
  require(inputs.size() == blueprint.inputs.size(), "{} takes {} inputs, but was given {}",
          blueprint.title, blueprint.inputs.size(), inputs.size());
  std::vector<Tensor> tensors(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& spec = blueprint.inputs[i];
    if (inputs[i].defined()) {
      tensors[i] = converted(blueprint, spec, inputs[i]);
      if (!checks_shapes || has_shape(inputs[i], spec)) continue;
      fail("input {} has shape {}, but {} takes {}", in_quotes(spec.name), inputs[i].shape(),
           blueprint.title, shape_text(spec.shape.value_or(Shape{})));
    }
    if (spec.required) {
      fail("input {} is missing; {} takes {}", in_quotes(spec.name), blueprint.title,
           quoted_list(keys_of(blueprint)));
    }
    const auto value = blueprint.defaults.find(spec.name);
    if (value != blueprint.defaults.end()) tensors[i] = value->second;
  }
  return tensors;
}

}  // namespace headrace::engine
