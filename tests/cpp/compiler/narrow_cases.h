#pragma once

// Products and convolutions of narrow operands, with the interpreter's results. They run on this
// CPU in narrow_products_test.cpp, and on other CPUs in tests/emulated/.

#include <memory>
#include <string>
#include <vector>

#include "base/micro_kernels.h"
#include "base/sizes/symbols.h"
#include "ir/graph.h"
#include "tile/kernel.h"

namespace headrace::testing {

/// The micro-kernels with an instruction of their own, then those that widen, and then nibbles.
std::vector<MicroKernel> narrow_kernels();
/// "pmaddwd_int16_int8", for instance.
std::string label_of(const MicroKernel& kernel);
/// A CPU with the registers of `isa`, whose only feature is the micro-kernel's instruction.
tile::Target target_for(Isa isa, const MicroKernel& kernel);

struct NarrowCase {
  std::string name;
  std::unique_ptr<Symbols> symbols;
  ir::GraphPtr graph;  ///< It has one result.
  std::vector<Tensor> arguments;
  std::vector<int64_t> sizes;  ///< The values of the symbols.
  Tensor wanted;
  double allowed_error = 0;  ///< Zero for integers.
  /// Whether a schedule that did without the micro-kernel's instruction would be at fault.
  bool needs_instruction = false;
};

/// The cases for a micro-kernel's operand types. They are the same in every run.
std::vector<NarrowCase> narrow_cases(const MicroKernel& kernel);

/// A case as kernels and buffers, which need no runtime and so can run on any CPU.
struct BareProgram {
  struct Launch {
    tile::Kernel kernel;
    std::vector<int32_t> slots;  ///< Positions in `buffers`.
    std::vector<int64_t> settings;
  };
  /// Arguments, constants, packed weights, and what the kernels write, which starts as all ones.
  std::vector<Tensor> buffers;
  std::vector<Launch> launches;
  int result = -1;

  bool uses(Feature instruction) const;
};

/// Takes a case through the compiler's passes, schedules and packer. The case must outlive this.
BareProgram bare_program(const NarrowCase& one, const tile::Target& target);

}  // namespace headrace::testing
