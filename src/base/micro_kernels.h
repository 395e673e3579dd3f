#pragma once

// What each CPU can do in the innermost loop of a matrix product. The passes read this table to
// learn in which types to give a product its operands, and the one product schedule reads it for
// the layout of the weights and the instruction.

#include <span>

#include "base/isa.h"
#include "headrace/dtype.h"

namespace headrace {

struct MicroKernel {
  std::string_view name;
  DType left;
  DType right;
  DType sums;
  /// How many neighbouring terms of a sum go into one lane at each step. The packed weights hold
  /// that many of each column side by side: [panel][k / terms][column][terms].
  int terms = 1;
  /// The instruction that multiplies and adds those terms. Without one, the operands are widened in
  /// registers to the type of the sums.
  std::optional<Feature> instruction = {};
  /// The vector registers that it needs beside the tile of sums and a row of the right operand.
  int spare_registers = 1;
  /// How many steps one pass of the innermost loop takes.
  int steps = 1;
  /// Whether it adds the products of its two steps in 16 bits. That needs weights with the headroom
  /// of ir/headroom.h.
  bool needs_headroom = false;

  int terms_at_once() const { return steps * terms; }
};

/// Those with an instruction of their own, the fastest first.
std::span<const MicroKernel> micro_kernels();

/// The fastest that a CPU has for such weights and sums, or null if it would widen them.
const MicroKernel* fastest_micro_kernel(Features cpu, DType right, DType sums,
                                        bool has_headroom = false);
/// The one that a CPU uses for exactly these types, if `depth` terms lie side by side.
MicroKernel micro_kernel_for(Features cpu, DType left, DType right, DType sums, int depth,
                             bool has_headroom);

}  // namespace headrace
