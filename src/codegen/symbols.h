#pragma once

#include <memory>
#include <string_view>

namespace headrace::codegen {

/// Gives machine code a name in gdb, for as long as the result lives. With HEADRACE_PERF_MAP=1 it
/// also adds a line to /tmp/perf-PID.map, where Linux perf and `headrace hotspots` look.
std::shared_ptr<void> announce(std::string_view name, const void* code, size_t bytes);

}  // namespace headrace::codegen
