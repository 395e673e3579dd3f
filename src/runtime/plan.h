#pragma once

// A compiled stage: buffers, and the steps that fill them. Nothing here knows of the compiler.

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "base/fork.h"
#include "base/workers.h"
#include "headrace/tensor.h"
#include "runtime/arena.h"
#include "runtime/observer.h"

namespace headrace::runtime {

struct Plan;
using PlanPtr = std::shared_ptr<const Plan>;
/// An index into a running plan's table of buffer addresses.
using Slot = int32_t;

/// A buffer seen as a tensor.
struct Operand {
  Slot slot = -1;
  DType dtype = DType::F32;
  Shape shape;
};

struct KernelStep {
  void (*fn)(void* const* table, const Slot* slots, const int64_t* settings, void* scratch,
             int64_t begin, int64_t end) = nullptr;
  std::vector<Slot> slots;
  std::vector<int64_t> settings;
  int64_t scratch_bytes = 0;
  int64_t tasks = 1;
  double cycles_per_task = 0;
};

struct CopyStep {
  Slot from;
  Slot to;
  DType dtype;
  int64_t count;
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
  double cycles = 0;
};

/// The table starts with the arguments and then the results. A frame holds the table and the arena.
struct Plan {
  struct Placed {
    Slot slot;
    int64_t offset;  ///< From the start of the frame.
    int64_t bytes;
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
  int64_t frame_bytes = 0;
  std::vector<Placed> placed;
  std::vector<Fixed> constants;
  /// Strings and objects, which need constructing.
  std::vector<Operand> constructed;
  std::vector<Step> steps;
  /// From this step on variables are being overwritten, so the call cannot be cancelled.
  size_t commit_step = SIZE_MAX;
  double cycles = 0;
  /// Weights and machine code.
  std::vector<std::shared_ptr<const void>> keep_alive;
};

/// Runs a plan, and sets `results` to new tensors or to the arguments that they overwrite.
/// `overwriting`, if given, is engaged before the first argument is overwritten.
void execute(const Plan& plan, std::span<const Tensor> arguments, std::span<Tensor> results,
             Workers& workers, ArenaCache& arenas, std::optional<ForkDelay>* overwriting = nullptr);

std::string to_text(const Plan& plan);

}  // namespace headrace::runtime
