#pragma once

#include <optional>

#include "interpreter.h"

// Copies strings to and from eager tensors. Both need the GIL, and give no value where
// string_api.h gives none.

namespace headrace::python {

std::optional<Tensor> strings_from_tensorflow(nb::handle eager);
std::optional<nb::object> strings_to_tensorflow(const Tensor& strings);

}  // namespace headrace::python
