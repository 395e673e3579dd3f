#include "formats/tensors/input_spec.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace headrace::formats {
namespace {

std::string_view without_port(std::string_view name) {
  return name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
}

}  // namespace

const TensorSpec* find_input(std::span<const TensorSpec> inputs, std::string_view name) {
  const TensorSpec* alike = nullptr;
  for (const TensorSpec& input : inputs) {
    if (input.name == name) return &input;
    if (without_port(input.name) == without_port(name) || (!name.empty() && input.alias == name))
      alike = &input;
  }
  return alike;
}

std::vector<std::string> names_of(std::span<const TensorSpec> inputs) {
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const TensorSpec& input : inputs) names.push_back(input.name);
  return names;
}

void refuse_misspelt(std::span<const std::string> names, std::span<const TensorSpec> inputs,
                     const NamedTensors& found) {
  std::vector<std::string> left_out;
  for (const TensorSpec& input : inputs) {
    if (!input.required && !found.contains(input.name)) left_out.push_back(input.name);
  }
  for (const std::string& name : names) {
    if (find_input(inputs, name) != nullptr) continue;
    const std::string hint = suggestion(name, left_out);
    require(hint.empty(), "there is no input {}{}", in_quotes(name), hint);
  }
}

const TensorSpec& sole_input(std::span<const TensorSpec> inputs) {
  require(!inputs.empty(), "the model takes no inputs");
  const auto is_required = [](const TensorSpec& input) { return input.required; };
  if (inputs.size() == 1) return inputs[0];
  require(std::count_if(inputs.begin(), inputs.end(), is_required) == 1,
          "it does not say which input it is for; write NAME=FILE with one of {}",
          quoted_list(names_of(inputs)));
  return *std::find_if(inputs.begin(), inputs.end(), is_required);
}

}  // namespace headrace::formats
