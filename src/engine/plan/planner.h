#pragma once

#include "engine/plan/kernels.h"
#include "passes/passes.h"

namespace headrace::engine {

/// What the plans of one stage share.
struct Planning {
  passes::PassContext& passes;
  KernelSet& kernels;
  int branches;  ///< How many jobs may run side by side.
  SizeProgramWriter sizes = {};
  /// The frame that each nested plan needs.
  std::unordered_map<const runtime::Plan*, Extent> frame_bytes = {};
  /// The first register of each kernel's settings, if any of them is open.
  std::unordered_map<const tile::Kernel*, int> settings = {};
  /// The versioned constants that the plans read, each with its place in `Invocation::weights`.
  std::unordered_map<ConstantPtr, int> weights = {};
};

struct Nesting {
  bool top = false;  ///< Its aliases are variables, which an error must leave as they were.
  bool in_tile = false;
  bool gives_final_results = false;  ///< As in passes::Placement.
  bool repeats = false;              ///< Whether it is the body of a loop.
  /// For such a body, the definition of the sizes that the loop carries, or -1.
  int definition = -1;
  /// Which results it allocates for its caller, who does not know their shapes.
  std::vector<bool> allocated_results = {};
};

/// Optimises, fuses and plans a graph. Its kernel steps have no code until `kernels.compile`.
std::shared_ptr<runtime::Plan> make_plan(ir::GraphPtr graph, const std::vector<ir::Alias>& aliases,
                                         Planning& planning, Nesting nesting);

}  // namespace headrace::engine
