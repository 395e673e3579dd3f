#pragma once

#include <cstddef>

namespace headrace::codegen {

/// LLVM cannot recover cleanly from a failed allocation, so a compilation starts only where the
/// memory for it, and for those under way on other threads, is there to be had.
class Headroom {
 public:
  /// Throws ResourceExhausted unless a kernel of this many instructions is likely to fit.
  explicit Headroom(size_t instructions);
  Headroom(const Headroom&) = delete;
  Headroom& operator=(const Headroom&) = delete;
  ~Headroom();

 private:
  size_t bytes_;
};

}  // namespace headrace::codegen
