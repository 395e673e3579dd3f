#pragma once

#include <string_view>

namespace headrace::observe {

/// Starts the verbose log on standard output, if the environment asks for one. Only the first call
/// does anything. `isa` is the code generator's name for the instruction set.
void start_verbose_log(std::string_view isa);

}  // namespace headrace::observe
