#include "engine/plan/planner.h"

#include <algorithm>

#include "base/memory.h"
#include "engine/plan/describe.h"
#include "engine/plan/layout.h"
#include "engine/plan/library.h"
#include "engine/plan/order.h"
#include "engine/plan/packing.h"
#include "passes/fuse.h"

namespace headrace::engine {
namespace {

using ir::Group;
using ir::Id;
using ir::Node;
using ir::Prim;
using runtime::Slot;

constexpr double kStepCycles = 20;
// A kernel shorter than this runs on one thread.
constexpr double kNarrowCycles = 10000;
constexpr double kMostlySerial = 0.9;
constexpr double kAssumedTrips = 100;

/// Until the order is settled, steps name buffers in place of slots.
struct PlannedBuffer {
  ir::Type type;
  ConstantPtr constant = {};
  Slot slot = -1;  ///< Set from the start for arguments and results.
  int first = -1;
  int last = -1;
  int reads_left = 0;
  BufferId successor_of = -1;  ///< The buffer whose memory this one takes over.
};

/// A group's step, and the copies that fill the buffers which it updates in place.
struct Work {
  runtime::Step step;
  std::vector<std::pair<BufferId, BufferId>> copies;
  const tile::Scheduled* kernel = nullptr;
};

/// Applies `f` to every slot that a step names.
void for_each_slot(runtime::Step& step, const std::function<void(Slot&)>& f) {
  const auto each = [&](std::vector<Slot>& slots) {
    for (Slot& slot : slots) f(slot);
  };
  if (auto* kernel = std::get_if<runtime::KernelStep>(&step.work)) {
    each(kernel->slots);
  } else if (auto* call = std::get_if<runtime::CallStep>(&step.work)) {
    for (runtime::Operand& operand : call->inputs) f(operand.slot);
    for (runtime::Operand& operand : call->outputs) f(operand.slot);
    f(call->unless);
  } else if (auto* loop = std::get_if<runtime::LoopStep>(&step.work)) {
    each(loop->body.bindings);
    f(loop->proceed);
    f(loop->frame);
  } else if (auto* choice = std::get_if<runtime::CaseStep>(&step.work)) {
    for (runtime::Nested& branch : choice->branches) each(branch.bindings);
    f(choice->index);
    f(choice->frame);
  } else if (auto* tiled = std::get_if<runtime::TiledStep>(&step.work)) {
    each(tiled->operands);
    for (runtime::TiledStep::Result& result : tiled->results) f(result.slot);
  }
}

// A nested plan's frame is a buffer too, and its size needs no check.
Extent bytes_of(const ir::Type& type) {
  Extent bytes = size_of(type.dtype);
  for (const Extent& extent : type.shape) bytes *= extent;
  return bytes;
}

double serial_cycles(const runtime::Plan& plan) {
  double cycles = 0;
  for (const runtime::Step& step : plan.steps) {
    const auto* loop = std::get_if<runtime::LoopStep>(&step.work);
    if (step.cycles < kNarrowCycles) {
      cycles += step.cycles;
    } else if (loop != nullptr) {
      cycles += step.cycles * serial_cycles(*loop->body.plan) / loop->body.plan->cycles;
    }
  }
  return cycles;
}

class Planner {
 public:
  Planner(const ir::Graph& graph, const std::vector<ir::Alias>& aliases, Planning& planning,
          Nesting nesting)
      : graph_(graph),
        planning_(planning),
        nesting_(nesting),
        groups_(passes::fuse(graph)),
        buffer_of_(graph.size(), -1),
        producer_(graph.size(), -1),
        uses_(graph.size()),
        jobs_(groups_.size()),
        work_(groups_.size()) {
    plan_->arguments = static_cast<int>(graph.params().size());
    plan_->replaces.assign(graph.results().size(), -1);
    for (const ir::Alias& alias : aliases) plan_->replaces[alias.result] = alias.param;
  }

  std::shared_ptr<runtime::Plan> run() {
    count_uses();
    place_results();
    // Backwards, so that a tensor that is only updated is computed in the update's buffer.
    for (size_t g = groups_.size(); g-- > 0;) claim_bases(groups_[g]);
    int last_effect = -1;
    for (size_t g = 0; g < groups_.size(); ++g) {
      prepare(groups_[g], jobs_[g], work_[g]);
      if (!graph_[groups_[g].anchor].effect) continue;
      if (last_effect >= 0) jobs_[g].after.push_back(last_effect);
      last_effect = static_cast<int>(g);
    }
    emit(order_jobs(jobs_, replaces_, nesting_.top, nesting_.in_tile ? 1 : planning_.branches));
    return plan_;
  }

 private:
  Id stored(Id id) const { return ir::storage_of(graph_, id); }

  runtime::Operand operand(Slot slot, const ir::Type& type) {
    return {slot, type.dtype, planning_.sizes.sizes_of(type.shape)};
  }

  BufferId add_buffer(PlannedBuffer buffer) {
    buffers_.push_back(std::move(buffer));
    replaces_.push_back(-1);
    return static_cast<BufferId>(buffers_.size() - 1);
  }

  BufferId buffer_for(Id id) {
    id = stored(id);
    const Node& node = graph_[id];
    if (buffer_of_[id] < 0)
      buffer_of_[id] =
          add_buffer({node.type, node.prim == Prim::Constant ? node.constant() : nullptr});
    return buffer_of_[id];
  }

  BufferId add_bytes(const Extent& bytes) { return add_buffer({{DType::U8, {bytes}}}); }

  /// For each result of a group that starts as a copy of an input: the result (or -1) and the
  /// input.
  std::vector<std::pair<Id, Id>> bases_of(const Group& group) const {
    const Node& node = graph_[group.anchor];
    if (group.kind == Group::Kind::Update || group.kind == Group::Kind::Scatter)
      return {{group.anchor, stored(node.inputs[0])}};
    std::vector<std::pair<Id, Id>> bases;
    if (node.prim != Prim::While) return bases;
    for (int64_t i = 0; i < node.states(); ++i) bases.emplace_back(-1, stored(node.inputs[i + 1]));
    for (Id result : group.outputs) bases[graph_[result].position()].first = result;
    return bases;
  }

  void count_uses() {
    for (size_t g = 0; g < groups_.size(); ++g) {
      const Group& group = groups_[g];
      for (Id output : group.outputs) producer_[output] = static_cast<int>(g);
      for (const Group::Input& input : group.inputs) ++uses_[input.node];
      if (group.kind == Group::Kind::Library) continue;
      for (const auto& [result, base] : bases_of(group)) ++uses_[base];
    }
    for (Id id : graph_.results()) ++uses_[stored(id)];
  }

  // A result is computed where it belongs if it can be, and otherwise copied there at the end.
  void place_results() {
    for (Id id : graph_.params())
      buffer_of_[id] =
          add_buffer({.type = graph_[id].type, .slot = static_cast<Slot>(buffers_.size())});
    const size_t count = graph_.results().size();
    for (size_t r = 0; r < count; ++r) {
      const ir::Type& type = graph_[graph_.results()[r]].type;
      plan_->results.push_back(operand(-1, type));
      add_buffer({.type = type, .slot = static_cast<Slot>(buffers_.size())});
    }
    for (size_t r = 0; r < count; ++r) {
      const Id id = stored(graph_.results()[r]);
      const int replaced = plan_->replaces[r];
      const BufferId target =
          replaced >= 0 ? replaced : plan_->arguments + static_cast<BufferId>(r);
      if (buffer_of_[id] == target) continue;
      if (producer_[id] >= 0 && buffer_of_[id] < 0) {
        if (replaced < 0) {
          buffer_of_[id] = target;
          continue;
        }
        const BufferId buffer = buffer_for(id);
        replaces_[buffer] = target;
      }
      BufferId source = buffer_for(id);
      if (source < plan_->arguments && std::ranges::count(plan_->replaces, source) > 0) {
        const BufferId saved = replaced >= 0 ? add_buffer({graph_[id].type}) : target;
        first_copies_.emplace_back(source, saved);
        source = saved;
      }
      last_copies_.emplace_back(source, target);
    }
  }

  void claim_bases(const Group& group) {
    for (const auto& [result, base] : bases_of(group)) {
      if (result >= 0 && producer_[base] >= 0 && uses_[base] == 1)
        buffer_of_[base] = buffer_for(result);
    }
  }

  void prepare(const Group& group, PendingStep& job, Work& work) {
    const Node& node = graph_[group.anchor];
    work.step.info = describe(graph_, group, planning_.passes.loop_notes);
    work.step.open_info = describe_open(graph_, group, work.step.info, planning_.sizes);
    job.priority = group.anchor;
    job.can_fail = group.kind == Group::Kind::Library;
    for (Id output : group.outputs) job.writes.push_back(buffer_for(output));
    const auto read = [&](Id id, BufferId overwritable_by) {
      if (producer_[id] >= 0) job.after.push_back(producer_[id]);
      if (graph_[id].prim != Prim::Constant) job.reads.push_back({buffer_for(id), overwritable_by});
    };
    std::vector<BufferId> state;
    for (const auto& [result, base] : bases_of(group)) {
      state.push_back(result >= 0 ? buffer_for(result) : add_buffer({graph_[base].type}));
      work.copies.emplace_back(buffer_for(base), state.back());
      read(base, state.back());
    }
    for (size_t i = 0; i < group.inputs.size(); ++i) {
      const bool is_state = node.prim == Prim::While && i >= 1 && i <= state.size();
      if (!is_state)
        read(group.inputs[i].node,
             group.inputs[i].in_step ? PendingStep::kAnyOutput : PendingStep::kNoOutput);
    }
    if (group.kind != Group::Kind::Library) {
      prepare_kernel(group, work);
      const Extent& tasks = work.kernel->kernel.tasks;
      job.is_narrow = tasks.is(1) ||
                      (units_of_work(graph_, group).is_fixed() && work.step.cycles < kNarrowCycles);
    } else if (node.prim == Prim::While) {
      job.is_narrow =
          prepare_loop(node, state, work) && !node.effect && !node.bodies()[0]->has_open_extents();
    } else {
      prepare_library(group, work);
    }
    job.cycles = work.step.cycles;
  }

  void prepare_kernel(const Group& group, Work& work) {
    work.kernel = &planning_.kernels.schedule(graph_, group, work.step.info->name);
    const tile::Kernel& kernel = work.kernel->kernel;
    const double cycles = kernel.cycles_per_task * static_cast<double>(kernel.tasks.typical());
    const Extent units = units_of_work(graph_, group);
    runtime::KernelStep step{.scratch_bytes = planning_.sizes.size_of(kernel.scratch_bytes),
                             .tasks = planning_.sizes.size_of(kernel.tasks),
                             .units = planning_.sizes.size_of(units),
                             .cycles_per_unit = cycles / static_cast<double>(units.typical())};
    if (kernel.settings.is_fixed()) {
      step.settings = kernel.settings.fixed();
    } else {
      const auto [entry, is_new] = planning_.settings.try_emplace(&kernel);
      if (is_new) entry->second = planning_.sizes.block_of(kernel.settings);
      step.first_register = entry->second;
    }
    work.step.cycles = kStepCycles + cycles;
    for (const auto& [role, index] : work.kernel->bindings) {
      if (role == tile::Binding::Role::Packed) {
        const Id operand = graph_[group.anchor].inputs[1];
        const ConstantPtr packed = packed_operand(graph_, operand, index, planning_.passes);
        plan_->keep_alive.push_back(graph_[ir::source_of(graph_, operand)].constant());
        step.slots.push_back(add_buffer({{packed->dtype(), packed->shape()}, packed}));
      } else if (role == tile::Binding::Role::Scratch) {
        step.slots.push_back(-1);
      } else {
        step.slots.push_back(buffer_for(
            role == tile::Binding::Role::Input ? group.inputs[index].node : group.outputs[index]));
      }
    }
    work.step.work = std::move(step);
  }

  std::vector<Slot> buffers_for(std::span<const Id> ids) {
    std::vector<Slot> buffers;
    for (Id id : ids) buffers.push_back(buffer_for(id));
    return buffers;
  }

  // Gives whether the loop leaves threads idle.
  bool prepare_loop(const Node& node, const std::vector<BufferId>& state, Work& work) {
    std::vector<ir::Alias> aliases;
    for (int i = 0; i < std::ssize(state); ++i) {
      aliases.push_back({i + 1, i});
      // A loop can be cancelled halfway, so it never works in a variable's own buffer.
      if (nesting_.top) replaces_[state[i]] = -1;
    }
    const runtime::PlanPtr body =
        make_plan(node.bodies()[0], aliases, planning_, {.in_tile = nesting_.in_tile});
    runtime::LoopStep loop{{body, state},
                           add_buffer({{DType::Bool, {}}}),
                           add_bytes(planning_.frame_bytes.at(body.get()))};
    for (Slot slot : buffers_for(std::span(node.inputs).subspan(state.size() + 1)))
      loop.body.bindings.push_back(slot);
    loop.body.bindings.push_back(loop.proceed);
    work.copies.emplace_back(buffer_for(node.inputs[0]), loop.proceed);
    work.step.cycles =
        body->cycles * (node.trips() >= 0 ? static_cast<double>(node.trips()) : kAssumedTrips);
    work.step.work = std::move(loop);
    return serial_cycles(*body) >= kMostlySerial * body->cycles;
  }

  void prepare_library(const Group& group, Work& work) {
    const Node& node = graph_[group.anchor];
    std::vector<ir::Type> types;
    if (node.prim != Prim::Check)
      types = ir::has_results(node.prim) ? ir::result_types(node) : std::vector{node.type};
    std::vector<Slot> outputs(types.size(), -1);
    for (Id id : group.outputs)
      outputs[id == group.anchor ? 0 : graph_[id].position()] = buffer_for(id);
    for (size_t r = 0; r < types.size(); ++r) {
      if (outputs[r] < 0) outputs[r] = add_buffer({types[r]});
      if (nesting_.top) replaces_[outputs[r]] = -1;
    }
    work.step.cycles = kStepCycles + work.step.info->bytes / 4;
    if (node.prim == Prim::Case) return prepare_case(node, outputs, work);
    if (node.prim == Prim::Tiled) return prepare_tiled(node, outputs, work);
    runtime::CallStep call{library_call(node)};
    for (Id input : node.inputs)
      call.inputs.push_back(operand(buffer_for(input), graph_[input].type));
    for (size_t r = 0; r < types.size(); ++r) call.outputs.push_back(operand(outputs[r], types[r]));
    if (node.prim == Prim::Check) {
      call.unless = call.inputs[0].slot;
      call.inputs.erase(call.inputs.begin());
      work.step.cycles = kStepCycles;
    }
    work.step.work = std::move(call);
  }

  void prepare_case(const Node& node, const std::vector<Slot>& outputs, Work& work) {
    std::vector<Slot> bindings = buffers_for(std::span(node.inputs).subspan(1));
    bindings.insert(bindings.end(), outputs.begin(), outputs.end());
    runtime::CaseStep choice{.index = buffer_for(node.inputs[0])};
    Extent frame;
    for (const ir::GraphPtr& branch : node.bodies()) {
      const runtime::PlanPtr plan = make_plan(branch, {}, planning_, {.in_tile = nesting_.in_tile});
      frame = greater(frame, planning_.frame_bytes.at(plan.get()));
      work.step.cycles = std::max(work.step.cycles, plan->cycles);
      choice.branches.push_back({plan, bindings});
    }
    choice.frame = add_bytes(frame);
    work.step.work = std::move(choice);
  }

  void prepare_tiled(const Node& node, const std::vector<Slot>& outputs, Work& work) {
    runtime::TiledStep tiled{make_plan(node.bodies()[0], {}, planning_, {.in_tile = true}),
                             node.tiles(), buffers_for(node.inputs)};
    for (size_t r = 0; r < outputs.size(); ++r) {
      const ir::Graph& body = *node.bodies()[0];
      const Node& part = body[body.results()[r]];
      HR_ASSERT(is_plain(part.type.dtype));
      const int64_t axis = node.joined_axis(r);
      const int64_t rows = element_count(std::span(part.shape()).first(std::max<int64_t>(axis, 0)));
      const auto bytes = static_cast<int64_t>(part.size() * size_of(part.type.dtype));
      tiled.results.push_back({outputs[r], rows, bytes / std::max<int64_t>(rows, 1), axis >= 0});
    }
    work.step.cycles = tiled.body->cycles * static_cast<double>(tiled.count);
    work.step.work = std::move(tiled);
  }

  /// The slot of a buffer that a step uses at the current time.
  Slot use(BufferId id) {
    if (id < 0) return -1;
    PlannedBuffer& buffer = buffers_[id];
    if (buffer.successor_of >= 0) return use(buffer.successor_of);
    if (buffer.slot < 0) buffer.slot = plan_->slots++;
    if (buffer.first < 0) buffer.first = time_;
    buffer.last = time_;
    return buffer.slot;
  }

  void emit_copies(const std::vector<std::pair<BufferId, BufferId>>& copies) {
    for (const auto& [from, to] : copies) {
      const ir::Type& type = buffers_[to].type;
      const Extent count = element_count(type.shape);
      const runtime::CopyStep copy{use(from), use(to), type.dtype, planning_.sizes.size_of(count)};
      if (copy.from == copy.to || count.is(0)) continue;
      plan_->steps.push_back(
          {.work = copy, .cycles = kStepCycles + static_cast<double>(count.typical()) / 4});
    }
  }

  // A kernel writes over an input that it reads in step for the last time, which is in cache.
  void overwrite_dead_input(const PendingStep& job) {
    if (job.writes.empty()) return;
    PlannedBuffer& output = buffers_[job.writes[0]];
    if (output.slot >= 0 || output.successor_of >= 0) return;
    for (const PendingStep::Read& read : job.reads) {
      const PlannedBuffer& input = buffers_[read.buffer];
      const bool is_temporary =
          input.successor_of >= 0 || input.slot >= plan_->arguments + std::ssize(plan_->results);
      if (read.overwritable_by == PendingStep::kAnyOutput && is_temporary &&
          input.reads_left == 1 && input.type.dtype == output.type.dtype &&
          element_count(input.type.shape).is(element_count(output.type.shape))) {
        output.successor_of = input.successor_of >= 0 ? input.successor_of : read.buffer;
        return;
      }
    }
  }

  void begin_commit() {
    if (nesting_.top) plan_->commit_step = std::min(plan_->commit_step, plan_->steps.size());
  }

  void emit(const Order& order) {
    plan_->slots = plan_->arguments + static_cast<int>(plan_->results.size());
    for (size_t b = 0; b < buffers_.size(); ++b) {
      if (order.in_place[b]) buffers_[b].slot = buffers_[replaces_[b]].slot;
    }
    for (const PendingStep& job : jobs_) {
      for (const PendingStep::Read& read : job.reads) ++buffers_[read.buffer].reads_left;
    }
    for (const auto& [from, to] : last_copies_) ++buffers_[from].reads_left;
    std::vector<std::pair<size_t, const tile::Scheduled*>> kernels;
    emit_copies(first_copies_);
    for (const std::vector<int>& wave : order.waves) {
      ++time_;
      for (int job : wave) {
        if (std::ranges::any_of(jobs_[job].writes, [&](BufferId b) { return order.in_place[b]; }))
          begin_commit();
        emit_copies(work_[job].copies);
        overwrite_dead_input(jobs_[job]);
      }
      for (int job : wave) {
        for (const PendingStep::Read& read : jobs_[job].reads) --buffers_[read.buffer].reads_left;
      }
      work_[wave[0]].step.wave = static_cast<int>(wave.size());
      for (int job : wave) {
        for_each_slot(work_[job].step, [&](Slot& slot) { slot = use(slot); });
        if (work_[job].kernel != nullptr)
          kernels.emplace_back(plan_->steps.size(), work_[job].kernel);
        plan_->steps.push_back(std::move(work_[job].step));
      }
    }
    ++time_;
    begin_commit();
    emit_copies(last_copies_);
    for (const auto& [index, kernel] : kernels)
      planning_.kernels.await(plan_->steps[index], *kernel);
    for (const runtime::Step& step : plan_->steps) plan_->cycles += step.cycles;
    allocate_frame();
  }

  void allocate_frame() {
    std::vector<Lifetime> lifetimes;
    for (const PlannedBuffer& buffer : buffers_) {
      if (buffer.slot < plan_->arguments + std::ssize(plan_->results)) continue;
      if (buffer.constant) {
        const Tensor tensor = buffer.constant->tensor();
        plan_->constants.push_back({buffer.slot, tensor.raw()});
        plan_->keep_alive.insert(plan_->keep_alive.end(), {buffer.constant, tensor.owner()});
      } else if (!is_plain(buffer.type.dtype)) {
        plan_->constructed.push_back(operand(buffer.slot, buffer.type));
      } else {
        const Extent bytes = bytes_of(buffer.type);
        lifetimes.push_back({bytes, buffer.first, buffer.last});
        plan_->placed.push_back({buffer.slot, 0, planning_.sizes.size_of(bytes)});
      }
    }
    const Extent end =
        lay_out(lifetimes, round_up(plan_->slots * int64_t{sizeof(void*)}, kAlignment));
    planning_.frame_bytes[plan_.get()] = end;
    plan_->frame_bytes = planning_.sizes.size_of(end);
    for (size_t i = 0; i < lifetimes.size(); ++i)
      plan_->placed[i].offset = planning_.sizes.size_of(lifetimes[i].offset);
  }

  const ir::Graph& graph_;
  Planning& planning_;
  Nesting nesting_;
  std::vector<Group> groups_;
  std::shared_ptr<runtime::Plan> plan_ = std::make_shared<runtime::Plan>();
  std::vector<PlannedBuffer> buffers_;
  std::vector<BufferId> replaces_;
  std::vector<BufferId> buffer_of_;
  std::vector<int> producer_;
  std::vector<int> uses_;
  std::vector<PendingStep> jobs_;
  std::vector<Work> work_;
  std::vector<std::pair<BufferId, BufferId>> first_copies_;
  std::vector<std::pair<BufferId, BufferId>> last_copies_;
  int time_ = 0;
};

}  // namespace

std::shared_ptr<runtime::Plan> make_plan(ir::GraphPtr graph, const std::vector<ir::Alias>& aliases,
                                         Planning& planning, Nesting nesting) {
  graph = passes::optimize(
      std::move(graph), planning.passes,
      {.in_tile = nesting.in_tile, .gives_final_results = nesting.gives_final_results});
  return Planner(*graph, aliases, planning, nesting).run();
}

}  // namespace headrace::engine
