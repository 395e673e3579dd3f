#pragma once

// What the system says about the processor. An x86-64 processor also answers for itself, by CPUID.

#include <cstdint>
#include <string>

namespace headrace::platform {

/// Where `processor_name` comes from.
inline constexpr const char* kProcessorNameSource = "/proc/cpuinfo";
/// Empty if the system does not say, as is usual on AArch64.
std::string processor_name();

/// The size of a core's data cache at level 1 or 2, or zero if the system does not say.
int64_t data_cache_bytes(int level);

/// False only if the system says that every core runs one thread.
bool cores_may_be_shared();

#if defined(__aarch64__)
bool has_arm_dot_products();
/// The register that names the core's maker, model and revision, or zero if it cannot be read.
uint64_t arm_main_id();
#endif

}  // namespace headrace::platform
