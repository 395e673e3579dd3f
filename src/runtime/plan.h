#pragma once

// A compiled stage: buffers, and the steps that fill them. Nothing here knows of the compiler.

#include <functional>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "base/sizes/size_program.h"
#include "base/workers.h"
#include "headrace/tensor.h"
#include "runtime/arena.h"
#include "runtime/invocation.h"
#include "runtime/observer.h"
#include "runtime/open_step_info.h"

namespace headrace::runtime {

struct Plan;
using PlanPtr = std::shared_ptr<const Plan>;
/// An index into a running plan's table of buffer addresses.
using Slot = int32_t;

/// A buffer seen as a tensor.
struct Operand {
  Slot slot = -1;
  DType dtype = DType::F32;
  std::vector<Size> shape;
};

struct KernelStep {
  void (*fn)(void* const* table, const Slot* slots, const int64_t* settings, void* scratch,
             int64_t begin, int64_t end) = nullptr;
  std::vector<Slot> slots;
  /// Settings that are all fixed lie here. Otherwise they lie in registers, from `first_register`
  /// on.
  std::vector<int64_t> settings;
  int first_register = -1;
  Size scratch_bytes;
  Size tasks = 1;
  /// The kernel takes about `cycles_per_unit` for each of its units of work.
  Size units = 1;
  double cycles_per_unit = 0;
};

struct CopyStep {
  Slot from;
  Slot to;
  DType dtype;
  Size count;
};

/// Library code. With a `unless` slot, it runs only if the bool there is false.
struct CallStep {
  std::function<void(std::span<const Tensor>, std::span<Tensor>, Workers&)> fn;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  Slot unless = -1;
};

/// A nested plan, and the caller's buffers that stand for its arguments and then its results.
struct Nested {
  PlanPtr plan;
  std::vector<Slot> bindings;
};

/// Runs `body`, which updates its state and `proceed` in place, while `proceed` is true.
struct LoopStep {
  Nested body;
  Slot proceed;
  Slot frame;
};

struct CaseStep {
  std::vector<Nested> branches;
  Slot index;
  Slot frame;
};

/// Runs `body` for each tile. Its arguments are the tile's number and then `operands`.
struct TiledStep {
  /// Each tile gives `rows` runs of `run_bytes`, which interleave with those of the other tiles. A
  /// result that is not `joined` is the first tile's.
  struct Result {
    Slot slot;
    int64_t rows;
    int64_t run_bytes;
    bool joined;
  };
  PlanPtr body;
  int64_t count;
  std::vector<Slot> operands;
  std::vector<Result> results;
};

struct Step {
  std::variant<KernelStep, CopyStep, CallStep, LoopStep, CaseStep, TiledStep> work;
  StepInfoPtr info;  ///< Null for a copy.
  /// This step and the next `wave - 1` are independent, and run side by side.
  int wave = 1;
  double cycles = 0;  ///< For typical sizes.
  /// Set if `info` describes only the sizes for which the plan was built.
  std::shared_ptr<const OpenStepInfo> open_info = {};
};

/// The table starts with the arguments and then the results. A frame holds the table and the arena.
struct Plan {
  struct Placed {
    Slot slot;
    Size offset;  ///< From the start of the frame.
    Size bytes;
  };
  struct Fixed {
    Slot slot;
    void* address;
  };
  int arguments = 0;
  std::vector<Operand> results;
  /// For each result, the argument that it overwrites, or -1.
  std::vector<int> replaces;
  int slots = 0;
  Size frame_bytes;
  std::vector<Placed> placed;
  std::vector<Fixed> constants;
  /// Strings and objects, which need constructing.
  std::vector<Operand> constructed;
  std::vector<Step> steps;
  /// From this step on variables are being overwritten, so the call cannot be cancelled.
  size_t commit_step = SIZE_MAX;
  double cycles = 0;
  /// In the outermost plan: computes every Size, in it and in its nested plans, for one call.
  SizeProgram sizes;
  /// Weights and machine code.
  std::vector<std::shared_ptr<const void>> keep_alive;
};

/// Runs a plan, and sets the results to new tensors or to the arguments that they overwrite.
void execute(const Plan& plan, const Invocation& call, ArenaCache& arenas);

std::string to_text(const Plan& plan);

}  // namespace headrace::runtime
