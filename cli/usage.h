#pragma once

// The time and the memory that this process has used.

#include "platform/process.h"

namespace headrace::cli {

double wall_seconds();
double cpu_seconds();
using platform::peak_memory;
using platform::reset_peak_memory;

}  // namespace headrace::cli
