#pragma once

#include <string>

#include "base/isa.h"
#include "tile/kernel.h"

namespace headrace::codegen {

/// Differs between CPU models, since code is tuned to one.
const std::string& cpu_signature();

/// The registers of `isa`, with this machine's caches and no features.
tile::Target target_of(Isa isa);

}  // namespace headrace::codegen
