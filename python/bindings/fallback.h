#pragma once

#include "interpreter.h"

namespace headrace::python {

/// Runs ops through a `headrace._tensorflow.fallback.OpRunner`.
Fallback fallback_through(nb::object runner);

/// The fallback for a model that came from a file, which may not reach outside itself. TensorFlow
/// is imported only if an op needs it.
Fallback fallback_for_files();

}  // namespace headrace::python
