#pragma once

#include <memory>
#include <span>

#include "base/workers.h"
#include "tile/kernel.h"

namespace headrace::codegen {

/// This CPU, under the cap of HEADRACE_MAX_ISA or ONEDNN_MAX_CPU_ISA.
const tile::Target& host_target();
/// "avx2", for instance.
std::string_view host_isa();

struct Code {
  tile::KernelFn fn = nullptr;
  std::shared_ptr<const void> owner;  ///< Keeps the machine code mapped.
  bool cache_hit = false;
  double seconds = 0;  ///< Spent finding or compiling it.
};

/// How a kernel that has no machine code yet is compiled.
enum class Reuse {
  /// With every setting compiled in.
  Exact,
  /// For a program whose shapes have changed: any cached code that fits is taken, and new code
  /// reads
  /// at run time the settings that differ from those of the nearest kernel of the same structure.
  General,
};

/// Machine code for each kernel, from the memory cache, the disk cache or LLVM. Thread-safe.
std::vector<Code> compile(std::span<const tile::Kernel* const> kernels, Reuse reuse,
                          Workers& workers);

}  // namespace headrace::codegen
