#pragma once

// Lowers a fused group to a kernel.

#include <optional>

#include "tile/form.h"
#include "tile/kernel.h"

namespace headrace::tile {

struct Options {
  Target target;
  /// How many threads will share the tasks. It changes no result.
  int threads = 1;
  /// Whether plans for other sizes are expected. A float constant may then be one over a size, so
  /// it is read at run time, and their kernels can share machine code.
  bool sizes_vary = false;
};

/// What one of a kernel's buffers holds.
struct Binding {
  enum class Role : uint8_t {
    Scratch,
    Input,   ///< group.inputs[index].
    Output,  ///< group.outputs[index].
    /// The Dot's right operand, as [batch][n / width][k / terms][width][terms], where `index` is
    /// the width.
    Packed,
  };
  Role role;
  int index = 0;
  int terms = 1;
};

struct Scheduled {
  Kernel kernel;
  std::vector<Binding> bindings;  ///< For each of the kernel's buffers.
};

/// For every kind of group but Library.
Scheduled schedule(const IsolatedGroup& subject, const Options& options);

}  // namespace headrace::tile
