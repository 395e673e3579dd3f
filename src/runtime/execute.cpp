#include <cstring>

#include "base/elements.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "runtime/plan.h"
#include "runtime/pool.h"

namespace headrace::runtime {
namespace {

// Less work than this is not worth a word to the pool.
constexpr double kInlineCycles = 6000;
constexpr double kCyclesBetweenPolls = 1e8;
constexpr int64_t kCopyChunk = 32 << 10;

/// The calling thread alone, for work that is already one of many parallel pieces.
class Alone final : public Workers {
 public:
  explicit Alone(Workers& team) : team_(team) {}
  void poll() override { team_.poll(); }

 private:
  Workers& team_;
};

struct RunContext {
  Workers* workers;
  /// The values of the plan's sizes in this call.
  const int64_t* registers;
  Observer* observer;
  int depth = 0;
  std::optional<ForkDelay>* overwriting = nullptr;
};

/// A plan's table of addresses, laid over `memory`. The caller fills in arguments and results.
class Frame {
 public:
  Frame(const Plan& plan, void* memory, const int64_t* registers)
      : table_(static_cast<void**>(memory)) {
    const Guard guard = guard_mode();
    for (const Plan::Placed& buffer : plan.placed) {
      table_[buffer.slot] =
          guard == Guard::None
              ? static_cast<char*>(memory) + buffer.offset.in(registers)
              : owned_.emplace_back(allocate_guarded(buffer.bytes.in(registers), guard)).get();
    }
    for (const Plan::Fixed& constant : plan.constants) table_[constant.slot] = constant.address;
    for (const Operand& buffer : plan.constructed) {
      table_[buffer.slot] =
          owned_
              .emplace_back(Tensor::empty(buffer.dtype, shape_in(buffer.shape, registers)).owner())
              .get();
    }
  }
  Frame(const Nested& nested, void* const* caller, Slot memory, const int64_t* registers)
      : Frame(*nested.plan, caller[memory], registers) {
    for (size_t i = 0; i < nested.bindings.size(); ++i) table_[i] = caller[nested.bindings[i]];
  }
  void** table() const { return table_; }

 private:
  void** table_;
  std::vector<std::shared_ptr<void>> owned_;
};

void run_steps(std::span<const Step> steps, void* const* table, const RunContext& context);

StepInfoPtr info_of(const Step& step, const RunContext& context) {
  return step.open_info ? step.open_info->at(context.registers) : step.info;
}

void in_parallel(const Step& step, int64_t count, double cycles, const RunContext& context,
                 RangeFn body) {
  const auto stride = static_cast<int64_t>(kCyclesBetweenPolls / std::max(cycles, 1.0)) + 1;
  context.workers->parallel_for(count, cycles, [&](int64_t begin, int64_t end) {
    const int64_t start = context.observer != nullptr ? now() : 0;
    for (int64_t first = begin; first < end; first += stride) {
      context.workers->poll();
      body(first, std::min(first + stride, end));
    }
    if (context.observer != nullptr) context.observer->span(info_of(step, context), start, now());
  });
}

void run(const KernelStep& kernel, const Step& step, void* const* table,
         const RunContext& context) {
  const int64_t* registers = context.registers;
  const int64_t* settings =
      kernel.first_register < 0 ? kernel.settings.data() : registers + kernel.first_register;
  const int64_t scratch_bytes = kernel.scratch_bytes.in(registers);
  const auto body = [&](int64_t begin, int64_t end) {
    const Scratch scratch(scratch_bytes);
    kernel.fn(table, kernel.slots.data(), settings, scratch.data(), begin, end);
  };
  const int64_t tasks = kernel.tasks.in(registers);
  const double cycles = kernel.cycles_per_unit * static_cast<double>(kernel.units.in(registers));
  if (cycles < kInlineCycles && context.observer == nullptr) {
    body(0, tasks);
  } else {
    in_parallel(step, tasks, cycles / static_cast<double>(tasks), context, body);
  }
}

void run(const CopyStep& copy, const Step& /*step*/, void* const* table,
         const RunContext& context) {
  auto* from = static_cast<char*>(table[copy.from]);
  auto* to = static_cast<char*>(table[copy.to]);
  const int64_t count = copy.count.in(context.registers);
  if (!is_plain(copy.dtype)) {
    copy_elements(Tensor::borrow(copy.dtype, {count}, to), 0,
                  Tensor::borrow(copy.dtype, {count}, from), 0, count);
    return;
  }
  const auto bytes = static_cast<int64_t>(count * size_of(copy.dtype));
  if (bytes <= kCopyChunk) {
    std::memcpy(to, from, bytes);
    return;
  }
  context.workers->parallel_for(
      ceil_div(bytes, kCopyChunk), kCopyChunk / 12.0, [&](int64_t begin, int64_t end) {
        const int64_t offset = begin * kCopyChunk;
        std::memcpy(to + offset, from + offset, std::min(end * kCopyChunk, bytes) - offset);
      });
}

void run(const CallStep& call, const Step& /*step*/, void* const* table,
         const RunContext& context) {
  if (call.unless >= 0 && *static_cast<const bool*>(table[call.unless])) return;
  const auto tensors_of = [&](const std::vector<Operand>& operands) {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const Operand& operand : operands)
      tensors.push_back(Tensor::borrow(operand.dtype, shape_in(operand.shape, context.registers),
                                       table[operand.slot]));
    return tensors;
  };
  std::vector<Tensor> outputs = tensors_of(call.outputs);
  call.fn(tensors_of(call.inputs), outputs, *context.workers);
  // The callee may have replaced a tensor instead of filling it.
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Operand& wanted = call.outputs[i];
    if (outputs[i].raw() == table[wanted.slot]) continue;
    const Tensor target =
        Tensor::borrow(wanted.dtype, shape_in(wanted.shape, context.registers), table[wanted.slot]);
    copy_elements(target, 0, outputs[i], 0, target.size());
  }
}

void run(const LoopStep& loop, const Step& /*step*/, void* const* table, RunContext context) {
  ++context.depth;
  const Frame frame(loop.body, table, loop.frame, context.registers);
  const auto* proceed = static_cast<const bool*>(table[loop.proceed]);
  for (uint32_t trip = 0; *proceed; ++trip) {
    if (trip % 16 == 0) context.workers->poll();
    run_steps(loop.body.plan->steps, frame.table(), context);
  }
}

void run(const CaseStep& choice, const Step& /*step*/, void* const* table, RunContext context) {
  ++context.depth;
  const auto index = *static_cast<const uint32_t*>(table[choice.index]);
  const Nested& branch = choice.branches[std::min<size_t>(index, choice.branches.size() - 1)];
  const Frame frame(branch, table, choice.frame, context.registers);
  run_steps(branch.plan->steps, frame.table(), context);
}

void run_tiles(const TiledStep& tiled, int64_t begin, int64_t end, void* const* table,
               const RunContext& context) {
  const Plan& body = *tiled.body;
  const auto bytes_of = [](const TiledStep::Result& result) {
    return round_up(result.rows * result.run_bytes, kAlignment);
  };
  const auto is_direct = [](const TiledStep::Result& result) {
    return result.joined && result.rows == 1;
  };
  const int64_t frame_bytes = body.frame_bytes.in(context.registers);
  int64_t bytes = frame_bytes;
  for (const TiledStep::Result& result : tiled.results) bytes += bytes_of(result);
  // Apart from the arenas of calls, or each of these small frames would grow as large as one.
  // A thread keeps its own, which its cache still holds.
  thread_local ArenaCache frames;
  const ArenaCache::Lease memory(frames, bytes);
  const Frame frame(body, memory.data(), context.registers);
  void** const inner = frame.table();
  int64_t tile = begin;
  inner[0] = &tile;
  for (size_t i = 0; i < tiled.operands.size(); ++i) inner[i + 1] = table[tiled.operands[i]];
  char* next = memory.data() + frame_bytes;
  for (size_t r = 0; r < tiled.results.size(); ++r) {
    inner[body.arguments + r] = next;
    next += bytes_of(tiled.results[r]);
  }

  Alone alone(*context.workers);
  for (; tile < end; ++tile) {
    for (size_t r = 0; r < tiled.results.size(); ++r) {
      const TiledStep::Result& result = tiled.results[r];
      if (is_direct(result))
        inner[body.arguments + r] =
            static_cast<char*>(table[result.slot]) + tile * result.run_bytes;
    }
    run_steps(body.steps, inner,
              {.workers = &alone, .registers = context.registers, .observer = nullptr});
    for (size_t r = 0; r < tiled.results.size(); ++r) {
      const TiledStep::Result& result = tiled.results[r];
      if (is_direct(result) || (!result.joined && tile > 0)) continue;
      const auto* from = static_cast<const char*>(inner[body.arguments + r]);
      auto* to = static_cast<char*>(table[result.slot]);
      for (int64_t row = 0; row < result.rows; ++row) {
        std::memcpy(to + (row * tiled.count + tile) * result.run_bytes,
                    from + row * result.run_bytes, result.run_bytes);
      }
    }
  }
}

void run(const TiledStep& tiled, const Step& step, void* const* table, const RunContext& context) {
  in_parallel(step, tiled.count, tiled.body->cycles, context,
              [&](int64_t begin, int64_t end) { run_tiles(tiled, begin, end, table, context); });
}

void run_step(const Step& step, void* const* table, const RunContext& context) {
  std::visit([&](const auto& work) { run(work, step, table, context); }, step.work);
}

void run_wave(std::span<const Step> wave, void* const* table, const RunContext& context) {
  double cycles = 0;
  for (const Step& step : wave) cycles += step.cycles;
  context.workers->parallel_for(std::ssize(wave), cycles / static_cast<double>(wave.size()),
                                [&](int64_t begin, int64_t end) {
                                  Alone alone(*context.workers);
                                  RunContext inner = context;
                                  inner.workers = &alone;
                                  for (int64_t i = begin; i < end; ++i)
                                    run_step(wave[i], table, inner);
                                });
}

void run_steps(std::span<const Step> steps, void* const* table, const RunContext& context) {
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    if (context.observer != nullptr && step.info) {
      const int64_t start = now();
      run_step(step, table, context);
      context.observer->step(info_of(step, context), context.depth, start, now());
    } else if (step.wave > 1) {
      run_wave(steps.subspan(i, step.wave), table, context);
      i += step.wave - 1;
    } else {
      run_step(step, table, context);
    }
  }
}

void run_stage(const Plan& plan, void* const* table, RunContext context) {
  const std::span<const Step> steps = plan.steps;
  run_steps(steps.first(std::min(plan.commit_step, steps.size())), table, context);
  if (plan.commit_step >= steps.size()) return;
  if (context.overwriting != nullptr) context.overwriting->emplace(ForkDelay::Kind::Cooperative);
  Team uninterruptible(context.workers->threads());
  context.workers = &uninterruptible;
  run_steps(steps.subspan(plan.commit_step), table, context);
}

Tensor new_result(const Operand& result, const int64_t* registers) {
  Shape shape = shape_in(result.shape, registers);
  if (!is_plain(result.dtype)) return Tensor::empty(result.dtype, std::move(shape));
  std::shared_ptr<void> memory = allocate_recycled(element_count(shape) * size_of(result.dtype));
  void* start = memory.get();
  return Tensor::borrow(result.dtype, std::move(shape), start, std::move(memory));
}

Tensor guarded(DType dtype, const Shape& shape) {
  std::shared_ptr<void> memory =
      allocate_guarded(element_count(shape) * size_of(dtype), guard_mode());
  return Tensor::borrow(dtype, shape, memory.get(), memory);
}

// Runs on copies of the arguments and results that have guard pages.
void execute_guarded(const Plan& plan, std::span<const Tensor> arguments, std::span<Tensor> results,
                     void** table, const RunContext& context) {
  std::vector<Tensor> copies;
  for (const Tensor& tensor : arguments) copies.push_back(tensor);
  for (const Tensor& tensor : results) copies.push_back(tensor);
  for (size_t i = 0; i < copies.size(); ++i) {
    if (!is_plain(copies[i].dtype())) continue;
    copies[i] = guarded(copies[i].dtype(), copies[i].shape());
    if (i < arguments.size()) copy_elements(copies[i], 0, arguments[i], 0, arguments[i].size());
    table[i] = copies[i].raw();
  }
  const auto copy_back = [&](bool succeeded) {
    for (size_t r = 0; r < results.size(); ++r) {
      const int replaced = plan.replaces[r];
      const Tensor& copy = copies[replaced >= 0 ? replaced : arguments.size() + r];
      if (is_plain(copy.dtype()) && (succeeded || replaced >= 0))
        copy_elements(results[r], 0, copy, 0, copy.size());
    }
  };
  try {
    run_stage(plan, table, context);
  } catch (...) {
    copy_back(false);  // Or a test could not see a write that came too early.
    throw;
  }
  copy_back(true);
}

}  // namespace

void execute(const Plan& plan, const Invocation& call, ArenaCache& arenas) {
  const auto& [arguments, results, workers, sizes, overwriting] = call;
  SizeProgram::Registers registers;
  if (!plan.sizes.empty() && !plan.sizes.run(sizes, registers))
    fail(ErrorCode::ResourceExhausted, "the call needs more memory than there is");
  const ArenaCache::Lease memory(arenas, plan.frame_bytes.in(registers.data()));
  const Frame frame(plan, memory.data(), registers.data());
  void** const table = frame.table();
  for (int i = 0; i < plan.arguments; ++i) table[i] = arguments[i].raw();
  for (size_t r = 0; r < plan.results.size(); ++r) {
    const int replaced = plan.replaces[r];
    results[r] =
        replaced >= 0 ? arguments[replaced] : new_result(plan.results[r], registers.data());
    table[plan.arguments + r] = results[r].raw();
  }
  const RunContext context{.workers = &workers,
                           .registers = registers.data(),
                           .observer = observer().load(std::memory_order_acquire),
                           .overwriting = overwriting};
  if (guard_mode() == Guard::None) {
    run_stage(plan, table, context);
  } else {
    execute_guarded(plan, arguments, results, table, context);
  }
}

}  // namespace headrace::runtime
