#pragma once

#include <string_view>

#include "lower/stages/stage.h"

namespace headrace::lower {

/// Whether a request runs the caller's Python code, which may read and write any variable. A call
/// commits its writes before such a request, and reads the variables again after it. A loop over
/// a dataset has an op that does nothing else, for pipelines that run Python.
inline bool runs_python(const Request& request) {
  if (request.kind != Request::Kind::Host || !request.origin) return false;
  const std::string_view op = request.origin->op;
  return op == "EagerPyFunc" || op == "PyFunc" || op.ends_with(">Data>Publish");
}

}  // namespace headrace::lower
