#pragma once

// Inputs and outputs as the commands report them.

#include <span>
#include <string>
#include <vector>

#include "headrace/model.h"
#include "observe/json.h"

namespace headrace::cli {

/// A line for each, in aligned columns.
std::string specs_text(std::span<const TensorSpec> inputs, std::span<const TensorSpec> outputs);
/// By name. An unknown dtype, rank or extent is null.
observe::Json specs_json(std::span<const TensorSpec> specs);

}  // namespace headrace::cli
