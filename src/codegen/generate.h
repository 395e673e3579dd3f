#pragma once

// The door to LLVM, which is set up on first use. Both functions are thread-safe.

#include <string>

#include "codegen/structure.h"

namespace headrace::codegen {

/// An ELF object whose one function is the kernel. Any `isa` works on any host.
std::string generate_object(const tile::Kernel& kernel, const Fixed& fixed, Isa isa);

struct Listing {
  std::string llvm_ir;
  std::string assembly;
  std::string object;
};
/// The same code for people to read, under the kernel's name. The LLVM IR is verified.
Listing generate_listing(const tile::Kernel& kernel, const Fixed& fixed, Isa isa);

}  // namespace headrace::codegen
