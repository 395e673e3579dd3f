#pragma once

// Finding a signature's inputs and outputs by the names in a request.

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "headrace/model.h"

namespace headrace::serve {

std::optional<size_t> find_position(std::span<const TensorSpec> specs, std::string_view name);
/// The same, but if there is none it throws an InvalidArgument that lists the names, and calls them
/// `kind`: "input" or "output".
size_t position_of(std::span<const TensorSpec> specs, std::string_view name, std::string_view kind);
/// `"a", "b"`
std::string quoted_names(std::span<const TensorSpec> specs);

/// The positions of the outputs that a request names, or of all if it names none. Refuses a name
/// that repeats.
std::vector<size_t> chosen_outputs(std::span<const TensorSpec> outputs,
                                   std::span<const std::string> names);

/// Throws InvalidArgument unless a shape from a request is whole, and its tensor would take at most
/// `limit` bytes, even if its empty axes were not. Gives the bytes.
int64_t claimed_bytes(const Shape& shape, int64_t element_bytes, int64_t limit);

}  // namespace headrace::serve
