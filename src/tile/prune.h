#pragma once

#include "tile/kernel.h"

namespace headrace::tile {

/// Drops the instructions, loops and carried values that no store needs, and numbers the rest in
/// the order of execution, a loop after its body. Buffers and settings keep their numbers.
Kernel prune(Kernel kernel);

}  // namespace headrace::tile
