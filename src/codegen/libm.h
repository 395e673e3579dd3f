#pragma once

#include <cstdint>

namespace headrace::codegen {

/// The one symbol that generated code imports: a pointer to `apply_libm`.
inline constexpr const char* kLibmSymbol = "headrace_libm";

/// Sets a[i] to fn(a[i]) or fn(a[i], b[i]), for an ir::Fn of floats or doubles.
void apply_libm(int32_t fn, int32_t element_bytes, int32_t count, void* a, const void* b) noexcept;

}  // namespace headrace::codegen
