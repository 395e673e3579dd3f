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
  /// Whether the kernel should keep its structure for other extents, at a small cost in speed.
  bool general = false;
};

/// What one of a kernel's buffers holds.
struct Binding {
  enum class Role : uint8_t {
    Scratch,
    Input,   ///< group.inputs[index].
    Output,  ///< group.outputs[index].
    Packed,  ///< The Dot's right operand, as [batch][n / width][k][width] with `width` = index.
  };
  Role role;
  int index = 0;
};

struct Scheduled {
  Kernel kernel;
  std::vector<Binding> bindings;  ///< For each of the kernel's buffers.
};

/// For every kind of group but Library.
Scheduled schedule(const IsolatedGroup& subject, const Options& options);

}  // namespace headrace::tile
