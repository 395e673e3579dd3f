#include <cstring>

#include "base/elements.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/sharing.h"
#include "runtime/frame.h"
#include "runtime/pool.h"
#include "runtime/resized_loop.h"

namespace headrace::runtime {
namespace {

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
  CallSizes sizes;
  Observer* observer;
  int depth = 0;
  std::optional<ForkDelay>* overwriting = nullptr;
};

void run_steps(std::span<const Step> steps, Frame& frame, const RunContext& context);

StepInfoPtr info_of(const Step& step, const RunContext& context) {
  return step.open_info ? step.open_info->at(context.sizes.registers) : step.info;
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

[[gnu::always_inline]] inline void run_tasks(const KernelStep& kernel, const Frame& frame,
                                             const int64_t* registers, int64_t begin, int64_t end) {
  const int64_t* settings =
      kernel.first_register < 0 ? kernel.settings.data() : registers + kernel.first_register;
  const Scratch scratch(kernel.scratch_bytes.in(registers));
  kernel.fn(frame.table(), kernel.slots.data(), settings, scratch.data(), begin, end);
}

double cycles_of(const KernelStep& kernel, const int64_t* registers) {
  return kernel.cycles_per_unit * static_cast<double>(kernel.units.in(registers));
}

/// Whether a kernel is to run, and is not worth a word to the pool. Small models and the bodies of
/// loops are made of such steps, so they take the shortest way.
bool is_brief(const KernelStep& kernel, const Step& step, const int64_t* registers) {
  return step.condition.in(registers) != 0 && cycles_of(kernel, registers) < kLeastSharedCycles;
}

void run(const KernelStep& kernel, const Step& step, Frame& frame, const RunContext& context) {
  const int64_t* registers = context.sizes.registers;
  const int64_t tasks = kernel.tasks.in(registers);
  in_parallel(step, tasks, cycles_of(kernel, registers) / static_cast<double>(tasks), context,
              [&](int64_t begin, int64_t end) { run_tasks(kernel, frame, registers, begin, end); });
}

void run(const CopyStep& copy, const Step& /*step*/, Frame& frame, const RunContext& context) {
  auto* from = static_cast<char*>(frame.table()[copy.from]);
  auto* to = static_cast<char*>(frame.table()[copy.to]);
  const int64_t count = copy.count.in(context.sizes.registers);
  if (count == 0) return;
  if (!is_plain(copy.dtype)) {
    const Tensor target = Tensor::borrow(copy.dtype, {count}, to);
    const Tensor source = Tensor::borrow(copy.dtype, {count}, from);
    context.workers->parallel_for(count, 15, [&](int64_t begin, int64_t end) {
      copy_elements(target, begin, source, begin, end - begin);
    });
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

void call_routine(const CallStep& call, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                  Workers& workers) {
  try {
    call.routine.run(inputs, outputs, workers);
  } catch (const Error& error) {
    if (call.location.empty() || error.code() == ErrorCode::Cancelled) throw;
    throw Error(error.code(), call.location + error.what());
  }
}

void run(const CallStep& call, const Step& /*step*/, Frame& frame, const RunContext& context) {
  void* const* table = frame.table();
  if (call.unless >= 0 && *static_cast<const bool*>(table[call.unless])) return;
  const int64_t* registers = context.sizes.registers;
  // The inputs and then the outputs.
  std::vector<Tensor> tensors;
  tensors.reserve(call.inputs.size() + call.outputs.size() + call.finding.results.size());
  for (const Operand& operand : call.inputs) tensors.push_back(frame.borrow(operand, registers));
  for (const Operand& operand : call.outputs) tensors.push_back(frame.borrow(operand, registers));
  tensors.resize(tensors.size() + call.finding.results.size());
  const std::span<Tensor> outputs = std::span(tensors).subspan(call.inputs.size());
  call_routine(call, std::span(tensors).first(call.inputs.size()), outputs, *context.workers);
  if (call.finding.definition >= 0) return frame.adopt(call.finding, outputs, context.sizes);
  // The callee may have replaced a tensor instead of filling it.
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].raw() == table[call.outputs[i].slot]) continue;
    const Tensor target = frame.borrow(call.outputs[i], registers);
    HR_ASSERT(outputs[i].size() == target.size());
    if (target.dtype() == DType::String && outputs[i].owner().use_count() == 1) {
      std::ranges::swap_ranges(target.values<std::string>(), outputs[i].values<std::string>());
    } else {
      copy_elements(target, 0, outputs[i], 0, target.size());
    }
  }
}

void run(const PlaceStep& place, const Step& /*step*/, Frame& frame, const RunContext& context) {
  frame.place(place, context.sizes.registers);
}

void run(const LoopStep& loop, const Step& /*step*/, Frame& frame, RunContext context) {
  ++context.depth;
  Frame body(loop.body, frame, loop.frame, context.sizes.registers);
  std::optional<ResizedLoop> resized;
  if (loop.definition >= 0) resized.emplace(loop, frame, body, context.sizes);
  const auto* proceed = static_cast<const bool*>(frame.table()[loop.proceed]);
  for (uint32_t trip = 0; *proceed; ++trip) {
    if (trip % 16 == 0) context.workers->poll();
    run_steps(loop.body.plan->steps, body, context);
    if (resized) resized->advance();
  }
  if (resized) resized->finish();
}

void run(const CaseStep& choice, const Step& /*step*/, Frame& frame, RunContext context) {
  ++context.depth;
  const auto index = *static_cast<const uint32_t*>(frame.table()[choice.index]);
  const Nested& branch = choice.branches[std::min<size_t>(index, choice.branches.size() - 1)];
  Frame inner(branch, frame, choice.frame, context.sizes.registers);
  run_steps(branch.plan->steps, inner, context);
  if (choice.finding.definition < 0) return;
  std::vector<Tensor> results;
  for (int holder : branch.plan->result_holders) {
    if (holder >= 0) results.push_back(inner.take(holder));
  }
  frame.adopt(choice.finding, results, context.sizes);
}

void run_tiles(const TiledStep& tiled, int64_t begin, int64_t end, const Frame& caller,
               const RunContext& context) {
  void* const* table = caller.table();
  const Plan& body = *tiled.body;
  const int64_t* registers = context.sizes.registers;
  const auto bytes_of = [&](const TiledStep::Result& result) {
    return round_up(result.rows.in(registers)*result.run_bytes.in(registers), kAlignment);
  };
  const auto is_direct = [&](const TiledStep::Result& result) {
    return result.joined && result.rows.in(registers) == 1;
  };
  const int64_t frame_bytes = body.frame_bytes.in(registers);
  int64_t bytes = frame_bytes;
  for (const TiledStep::Result& result : tiled.results) bytes += bytes_of(result);
  // Apart from the arenas of calls, or each of these small frames would grow as large as one.
  // A thread keeps its own, which its cache still holds.
  thread_local ArenaCache frames;
  const ArenaCache::Lease memory(frames, bytes);
  Frame frame(body, memory.data(), registers, caller.weights());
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
  const int64_t count = tiled.count.in(registers);
  for (; tile < end; ++tile) {
    for (size_t r = 0; r < tiled.results.size(); ++r) {
      const TiledStep::Result& result = tiled.results[r];
      if (is_direct(result))
        inner[body.arguments + r] =
            static_cast<char*>(table[result.slot]) + tile * result.run_bytes.in(registers);
    }
    run_steps(body.steps, frame, {.workers = &alone, .sizes = context.sizes, .observer = nullptr});
    for (size_t r = 0; r < tiled.results.size(); ++r) {
      const TiledStep::Result& result = tiled.results[r];
      if (is_direct(result) || (!result.joined && tile > 0)) continue;
      const auto* from = static_cast<const char*>(inner[body.arguments + r]);
      auto* to = static_cast<char*>(table[result.slot]);
      const int64_t run_bytes = result.run_bytes.in(registers);
      for (int64_t row = 0; row < result.rows.in(registers); ++row)
        std::memcpy(to + (row * count + tile) * run_bytes, from + row * run_bytes, run_bytes);
    }
  }
}

void run(const TiledStep& tiled, const Step& step, Frame& frame, const RunContext& context) {
  in_parallel(step, tiled.count.in(context.sizes.registers), tiled.body->cycles, context,
              [&](int64_t begin, int64_t end) { run_tiles(tiled, begin, end, frame, context); });
}

void run_step(const Step& step, Frame& frame, const RunContext& context) {
  if (step.condition.in(context.sizes.registers) == 0) return;
  std::visit([&](const auto& work) { run(work, step, frame, context); }, step.work);
}

void run_wave(std::span<const Step> wave, Frame& frame, const RunContext& context) {
  double cycles = 0;
  for (const Step& step : wave) cycles += step.cycles;
  context.workers->parallel_for(std::ssize(wave), cycles / static_cast<double>(wave.size()),
                                [&](int64_t begin, int64_t end) {
                                  Alone alone(*context.workers);
                                  RunContext inner = context;
                                  inner.workers = &alone;
                                  for (int64_t i = begin; i < end; ++i)
                                    run_step(wave[i], frame, inner);
                                });
}

void run_steps(std::span<const Step> steps, Frame& frame, const RunContext& context) {
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    const auto* kernel = std::get_if<KernelStep>(&step.work);
    if (context.observer != nullptr && step.info) {
      const int64_t start = now();
      run_step(step, frame, context);
      context.observer->step(info_of(step, context), context.depth, start, now());
    } else if (step.wave > 1) {
      run_wave(steps.subspan(i, step.wave), frame, context);
      i += step.wave - 1;
    } else if (kernel != nullptr && is_brief(*kernel, step, context.sizes.registers)) {
      run_tasks(*kernel, frame, context.sizes.registers, 0,
                kernel->tasks.in(context.sizes.registers));
    } else {
      run_step(step, frame, context);
    }
  }
}

void run_stage(const Plan& plan, Frame& frame, RunContext context) {
  const std::span<const Step> steps = plan.steps;
  run_steps(steps.first(std::min(plan.commit_step, steps.size())), frame, context);
  if (plan.commit_step >= steps.size()) return;
  if (context.overwriting != nullptr) context.overwriting->emplace(ForkDelay::Kind::Cooperative);
  Team uninterruptible(context.workers->threads());
  context.workers = &uninterruptible;
  run_steps(steps.subspan(plan.commit_step), frame, context);
}

// Runs on copies of the arguments and results that have guard pages.
void execute_guarded(const Plan& plan, std::span<const Tensor> arguments, std::span<Tensor> results,
                     Frame& frame, const RunContext& context) {
  void** const table = frame.table();
  std::vector<Tensor> copies;
  for (const Tensor& tensor : arguments) copies.push_back(tensor);
  for (const Tensor& tensor : results) copies.push_back(tensor);
  for (size_t i = 0; i < copies.size(); ++i) {
    if (!copies[i].defined() || !is_plain(copies[i].dtype())) continue;
    copies[i] = new_guarded_buffer(copies[i].dtype(), copies[i].shape());
    if (i < arguments.size()) copy_elements(copies[i], 0, arguments[i], 0, arguments[i].size());
    table[i] = copies[i].raw();
  }
  const auto copy_back = [&](bool succeeded) {
    for (size_t r = 0; r < results.size(); ++r) {
      const int replaced = plan.replaces[r];
      const Tensor& copy = copies[replaced >= 0 ? replaced : arguments.size() + r];
      if (copy.defined() && is_plain(copy.dtype()) && (succeeded || replaced >= 0))
        copy_elements(results[r], 0, copy, 0, copy.size());
    }
  };
  try {
    run_stage(plan, frame, context);
  } catch (...) {
    copy_back(false);  // Or a test could not see a write that came too early.
    throw;
  }
  copy_back(true);
}

}  // namespace

void execute(const Plan& plan, const Invocation& call, ArenaCache& arenas) {
  const auto& [arguments, results, workers, sizes, overwriting, weights] = call;
  SizeProgram::Registers registers;
  if (!plan.sizes.empty() && !plan.sizes.run(sizes, registers))
    fail(ErrorCode::ResourceExhausted, "the call needs more memory than there is");
  const ArenaCache::Lease memory(arenas, plan.frame_bytes.in(registers.data()));
  Frame frame(plan, memory.data(), registers.data(), weights.data());
  void** const table = frame.table();
  for (int i = 0; i < plan.arguments; ++i) table[i] = arguments[i].raw();
  for (size_t r = 0; r < plan.results.size(); ++r) {
    const int replaced = plan.replaces[r];
    const Operand& result = plan.results[r];
    results[r] = plan.result_holders[r] >= 0 ? Tensor()
                 : replaced >= 0
                     ? arguments[replaced]
                     : new_buffer(result.dtype, shape_in(result.shape, registers.data()));
    table[plan.arguments + r] = results[r].raw();
  }
  const RunContext context{.workers = &workers,
                           .sizes = {&plan.sizes, registers.data()},
                           .observer = observer().load(std::memory_order_acquire),
                           .overwriting = overwriting};
  if (guard_mode() == Guard::None) {
    run_stage(plan, frame, context);
  } else {
    execute_guarded(plan, arguments, results, frame, context);
  }
  for (size_t r = 0; plan.holders > 0 && r < plan.results.size(); ++r) {
    if (plan.result_holders[r] < 0) continue;
    results[r] = frame.take(plan.result_holders[r]);
    if (guard_mode() != Guard::None) results[r] = results[r].clone();
  }
}

}  // namespace headrace::runtime
