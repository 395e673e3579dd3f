#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/model.h"

namespace headrace::formats {

/// The input that a file means by `name`, where "x" and "x:0" are alike. Null if there is none.
const TensorSpec* find_input(std::span<const TensorSpec> inputs, std::string_view name);
std::vector<std::string> names_of(std::span<const TensorSpec> inputs);
/// A file may hold more than the inputs, but a near miss for an optional input that `found` lacks
/// is refused, since the model would quietly use the default.
void refuse_misspelt(std::span<const std::string> names, std::span<const TensorSpec> inputs,
                     const NamedTensors& found);
/// The input that a file without names is for: the only one, or the only required one. Throws.
const TensorSpec& sole_input(std::span<const TensorSpec> inputs);

}  // namespace headrace::formats
