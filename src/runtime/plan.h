#pragma once

// A compiled stage: buffers, and the steps that fill them. Nothing here knows of the compiler.

#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "base/routine.h"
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

/// A buffer in a block of memory.
struct Placed {
  Slot slot;
  Size offset;  ///< From the start of the block.
  Size bytes;
};

/// A buffer that is a tensor of its own, which the frame keeps at `holder`.
struct Held {
  Operand operand;
  int holder = -1;
};

/// The results of a step whose shapes are known only when it has run. The frame takes them over,
/// and reads the step's symbols from their shapes.
struct Finding {
  struct Symbol {
    Size size;
    int result;
    int axis;
    int64_t least;
  };
  int definition = -1;
  std::vector<Symbol> symbols;
  std::vector<Held> results;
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
  Routine routine;
  std::vector<Operand> inputs;
  /// A routine that allocates has its outputs in `finding` instead.
  std::vector<Operand> outputs;
  Finding finding = {};
  Slot unless = -1;
  /// What to put before the message of an error, to name its node.
  std::string location = {};
};

/// Gives memory to the buffers whose sizes have just become known.
struct PlaceStep {
  /// The holders of what no later step uses.
  std::vector<int> released;
  /// One block for all of `placed`. A loop keeps it from trip to trip while it is large enough.
  int holder = -1;
  Size bytes;
  std::vector<Placed> placed;
  /// Results, strings and objects.
  std::vector<Held> tensors;
};

/// A nested plan, and the caller's buffers that stand for its arguments and then its results. It
/// has -1 for any that the step supplies otherwise.
struct Nested {
  PlanPtr plan;
  std::vector<Slot> bindings;
};

/// Runs `body`, which updates its state and `proceed` in place, while `proceed` is true.
struct LoopStep {
  /// As ir::CarriedSize.
  struct CarriedSize {
    Size symbol;
    Size first;
    Size next;
  };
  /// A state whose shape changes. The body gives a new tensor for it, unless it is a store, which
  /// the body updates in place and which moves when its shape changes.
  struct Resized {
    int position;
    Operand initial;
    Held last;
    bool is_store;
  };
  Nested body;
  Slot proceed;
  Slot frame;
  int definition = -1;
  std::vector<CarriedSize> carried = {};
  std::vector<Resized> resized = {};
};

struct CaseStep {
  std::vector<Nested> branches;
  Slot index;
  Slot frame;
  /// For the results that the branches allocate, in their order.
  Finding finding = {};
};

/// Runs `body` for each tile. Its arguments are the tile's number and then `operands`.
struct TiledStep {
  /// Each tile gives `rows` runs of `run_bytes`, which interleave with those of the other tiles. A
  /// result that is not `joined` is the first tile's.
  struct Result {
    Slot slot;
    Size rows;
    Size run_bytes;
    bool joined;
  };
  PlanPtr body;
  Size count;
  std::vector<Slot> operands;
  std::vector<Result> results;
};

struct Step {
  std::variant<KernelStep, CopyStep, CallStep, PlaceStep, LoopStep, CaseStep, TiledStep> work;
  StepInfoPtr info;  ///< Null for a step that only moves or places data.
  /// The step is skipped if this is zero, as it is for a kernel whose tensors are empty.
  Size condition = 1;
  /// The earlier steps whose results or effects it needs. Steps that share memory keep their order
  /// too, and are not listed.
  std::vector<int> after = {};
  /// This step and the next `wave - 1` are independent, and run side by side.
  int wave = 1;
  double cycles = 0;  ///< For typical sizes.
  /// Set if `info` describes only the sizes for which the plan was built.
  std::shared_ptr<const OpenStepInfo> open_info = {};
};

/// The table starts with the arguments and then the results. A frame holds the table and the arena.
struct Plan {
  struct Fixed {
    Slot slot;
    void* address;
  };
  /// A buffer whose address is at `index` in `Invocation::weights`.
  struct Weight {
    Slot slot;
    int index;
  };
  int arguments = 0;
  std::vector<Operand> results;
  /// For each result, the argument that it overwrites, or -1.
  std::vector<int> replaces;
  /// For each result, its holder if the plan allocates it, or else -1.
  std::vector<int> result_holders;
  int slots = 0;
  int holders = 0;
  Size frame_bytes;
  std::vector<Placed> placed;
  std::vector<Fixed> constants;
  std::vector<Weight> weights;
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
