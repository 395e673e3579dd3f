#pragma once

#include <cstdint>

namespace headrace::runtime {

/// The control register's value while headrace computes: round to nearest, no traps, and denormals
/// read and written as zero, as in TensorFlow.
#if defined(__x86_64__)
constexpr uint64_t kComputeFloatMode = 0x9FC0;
inline uint64_t float_mode() { return __builtin_ia32_stmxcsr(); }
inline void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(static_cast<uint32_t>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t kComputeFloatMode = uint64_t{1} << 24;
inline uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "headrace runs on x86-64 and AArch64"
#endif

}  // namespace headrace::runtime
