#pragma once

// The file in which a process names its generated code for Linux perf and other profilers.

#include <cstddef>
#include <string>
#include <string_view>

namespace headrace::platform {

std::string perf_map_path(int pid);

/// Adds a line to this process's file, unless another user has put something in its place.
void add_to_perf_map(std::string_view name, const void* code, size_t bytes);

}  // namespace headrace::platform
