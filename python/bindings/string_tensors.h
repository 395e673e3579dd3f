#pragma once

#include <optional>

#include "interpreter.h"

// Copies strings to and from eager tensors through TensorFlow's C API. The way through NumPy makes
// a Python object of each string, and so costs more than most ops on strings do. Everything here
// needs the GIL, and gives no value if this TensorFlow lacks one of the functions or refuses the
// tensor.

namespace headrace::python {

/// `library` is the file of TensorFlow's extension, and `context` the capsule of its eager context.
void connect_strings(const char* library, nb::handle context);

std::optional<Tensor> strings_from_tensorflow(nb::handle eager);
std::optional<nb::object> strings_to_tensorflow(const Tensor& strings);

}  // namespace headrace::python
