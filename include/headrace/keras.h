#pragma once

#include <string>
#include <vector>

namespace headrace {

/// Chooses the Python that exports `.keras` and `.h5` files when they are first loaded. By default
/// it is the `python3` beside the running program, or else the one on the PATH. The environment
/// variable HEADRACE_KERAS_PYTHON overrules both. `module_path`, unless it is empty, replaces that
/// Python's `sys.path`.
void set_keras_python(std::string program, std::vector<std::string> module_path = {});

}  // namespace headrace
