#pragma once

// The time and the memory that this process has used.

#include <cstdint>

namespace headrace::cli {

double wall_seconds();
double cpu_seconds();
/// The most memory that it has held, in bytes.
int64_t peak_memory();
/// Lowers that peak to what it holds now, if the system allows.
void reset_peak_memory();

}  // namespace headrace::cli
