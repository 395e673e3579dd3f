#include "engine/plan/step_maker.h"

#include <algorithm>
#include <set>

#include "engine/plan/describe.h"
#include "engine/plan/library.h"
#include "engine/plan/packing.h"

namespace headrace::engine {
namespace {

using ir::Group;
using ir::Id;
using ir::Node;
using ir::Prim;
using runtime::Slot;

// A kernel shorter than this runs on one thread.
constexpr double kNarrowCycles = 10000;
constexpr double kMostlySerial = 0.9;
constexpr double kAssumedTrips = 100;

/// Whether a loop has one trip, which runs another loop. So `overlap_loops` marks a turn that it
/// has found to be best on one thread, whatever its size.
bool wraps_a_loop(const Node& loop) {
  const ir::Graph& body = *loop.bodies()[0];
  for (Id id = 0; loop.trips() == 1 && id < body.size(); ++id) {
    if (body[id].prim == Prim::While) return true;
  }
  return false;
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

/// Whether a node is a branch that runs only generated kernels, which neither fail nor allocate.
bool is_plain_branch(const Node& node) {
  const auto is_plain_arm = [](const ir::GraphPtr& arm) {
    for (Id id = 0; id < arm->size(); ++id) {
      const Node& inner = (*arm)[id];
      const bool is_kernel = ir::is_tensor_op(inner.prim) && inner.prim != Prim::Dot &&
                             inner.prim != Prim::Conv && ir::is_generated(inner.type.dtype);
      if (!is_kernel && inner.prim != Prim::Result && !is_plain_branch(inner)) return false;
    }
    return true;
  };
  return node.prim == Prim::Case && !node.effect &&
         std::ranges::all_of(node.bodies(), is_plain_arm);
}

}  // namespace

bool can_fail(const ir::Graph& graph, const Group& group) {
  return group.kind == Group::Kind::Library && !is_plain_branch(graph[group.anchor]);
}

bool is_adopted(const Node& node, const ir::Type& result) {
  const int definition = node.own_definition();
  return definition >= 0 && (node.prim == Prim::Extern || result.shape.definition() == definition);
}

void for_each_slot(runtime::Step& step, const std::function<void(Slot&)>& f) {
  const auto each = [&](std::vector<Slot>& slots) {
    for (Slot& slot : slots) f(slot);
  };
  if (auto* kernel = std::get_if<runtime::KernelStep>(&step.work)) {
    each(kernel->slots);
  } else if (auto* call = std::get_if<runtime::CallStep>(&step.work)) {
    for (runtime::Operand& operand : call->inputs) f(operand.slot);
    for (runtime::Operand& operand : call->outputs) f(operand.slot);
    for (runtime::Held& result : call->finding.results) f(result.operand.slot);
    f(call->unless);
  } else if (auto* loop = std::get_if<runtime::LoopStep>(&step.work)) {
    each(loop->body.bindings);
    f(loop->proceed);
    f(loop->frame);
    for (runtime::LoopStep::Resized& state : loop->resized) {
      f(state.initial.slot);
      f(state.last.operand.slot);
    }
  } else if (auto* choice = std::get_if<runtime::CaseStep>(&step.work)) {
    for (runtime::Nested& branch : choice->branches) each(branch.bindings);
    for (runtime::Held& result : choice->finding.results) f(result.operand.slot);
    f(choice->index);
    f(choice->frame);
  } else if (auto* tiled = std::get_if<runtime::TiledStep>(&step.work)) {
    each(tiled->operands);
    for (runtime::TiledStep::Result& result : tiled->results) f(result.slot);
  }
}

void StepMaker::make(const Group& group, const std::vector<BufferId>& state, Work& work) {
  const Node& node = graph_[group.anchor];
  work.step.info = describe(graph_, group, planning_.passes.loop_notes);
  work.step.open_info = describe_open(graph_, group, work.step.info, planning_.sizes);
  work.step.cycles = kStepCycles + work.step.info->bytes / 4;
  if (group.kind != Group::Kind::Library) {
    make_kernel(group, work);
  } else if (node.prim == Prim::While) {
    make_loop(group, state, work);
  } else if (node.prim == Prim::Case) {
    make_case(node, state, outputs_of(group), work);
  } else if (node.prim == Prim::Tiled) {
    make_tiled(node, outputs_of(group), work);
  } else {
    make_call(node, outputs_of(group), work);
  }
  skip_if_empty(group, work);
}

void StepMaker::skip_if_empty(const Group& group, Work& work) {
  const Node& node = graph_[group.anchor];
  if (node.effect || (ir::is_nested(node.prim) && node.prim != Prim::Tiled)) return;
  Extent elements = ir::is_tensor_op(node.prim) ? node.count : 0;
  for (Id id : ir::is_tensor_op(node.prim) ? std::vector<Id>() : group.outputs)
    elements += graph_[id].count;
  if (!elements.may_be_zero()) elements = 1;
  work.step.condition = size_of(elements * group.presence);
  const bool keeps_base = group.kind == Group::Kind::Update || group.kind == Group::Kind::Scatter;
  if (group.presence.is(1) || keeps_base) return;

  // The interpreter's updates and scatters give a new tensor, which is then their first input.
  const bool copies = node.prim == Prim::Scatter || node.prim == Prim::DynamicUpdate;
  runtime::CallStep call =
      call_of(filler_of(node), copies                   ? std::span(node.inputs).first(1)
                               : node.prim == Prim::Pad ? std::span(node.inputs).last(1)
                                                        : std::span<const Id>());
  call.outputs = {buffers_.operand(buffers_.of(group.anchor), node.type)};
  work.fill = {.work = std::move(call), .condition = size_of(1 - lesser(group.presence, 1))};
}

void StepMaker::make_kernel(const Group& group, Work& work) {
  work.kernel = &planning_.kernels.schedule(graph_, group, work.step.info->name, nesting_.in_tile);
  const tile::Kernel& kernel = work.kernel->kernel;
  const double cycles = kernel.cycles_per_task * static_cast<double>(kernel.tasks.typical());
  const Extent units = units_of_work(graph_, group);
  runtime::KernelStep step{.scratch_bytes = size_of(kernel.scratch_bytes),
                           .tasks = size_of(kernel.tasks),
                           .units = size_of(units),
                           .cycles_per_unit = cycles / static_cast<double>(units.typical())};
  if (kernel.settings.is_fixed()) {
    step.settings = kernel.settings.fixed();
  } else {
    const auto [entry, is_new] = planning_.settings.try_emplace(&kernel);
    if (is_new) entry->second = planning_.sizes.block_of(kernel.settings);
    step.first_register = entry->second;
  }
  work.step.cycles = kStepCycles + cycles;
  for (const auto& [role, index, terms] : work.kernel->bindings) {
    if (role == tile::Binding::Role::Packed) {
      const Id operand = graph_[group.anchor].inputs[1];
      const ConstantPtr packed = packed_operand(graph_, operand, index, terms, planning_.passes);
      plan_.keep_alive.push_back(graph_[ir::source_of(graph_, operand)].constant());
      step.slots.push_back(buffers_.add({{packed->dtype(), packed->shape()}, packed}));
    } else if (role == tile::Binding::Role::Scratch) {
      step.slots.push_back(-1);
    } else {
      step.slots.push_back(buffers_.of(role == tile::Binding::Role::Input ? group.inputs[index].node
                                                                          : group.outputs[index]));
    }
  }
  work.step.work = std::move(step);
  work.is_narrow = kernel.tasks.is(1) || (units.is_fixed() && work.step.cycles < kNarrowCycles);
}

std::vector<BufferId> StepMaker::buffers_of(std::span<const Id> ids) {
  std::vector<BufferId> buffers;
  for (Id id : ids) buffers.push_back(buffers_.of(id));
  return buffers;
}

std::vector<BufferId> StepMaker::outputs_of(const Group& group, std::vector<BufferId> given) {
  const Node& node = graph_[group.anchor];
  std::vector<ir::Type> types;
  if (node.prim != Prim::Check)
    types = ir::has_results(node.prim) ? ir::result_types(node) : std::vector{node.type};
  given.resize(types.size(), -1);
  const bool spares_variables = nesting_.top && can_fail(graph_, group);
  for (Id id : group.outputs)
    given[id == group.anchor ? 0 : graph_[id].position()] = buffers_.of(id);
  for (size_t r = 0; r < types.size(); ++r) {
    if (given[r] < 0)
      given[r] =
          is_adopted(node, types[r]) ? buffers_.add_adopted(types[r]) : buffers_.add({types[r]});
    if (spares_variables) buffers_[given[r]].replaces = -1;
  }
  return given;
}

runtime::Finding StepMaker::finding_of(const Node& node, const std::vector<BufferId>& outputs) {
  runtime::Finding finding{node.own_definition()};
  std::set<Extent, Extent::ByForm> seen;
  for (BufferId output : outputs) {
    if (!buffers_[output].is_adopted) continue;
    const Extents& shape = buffers_[output].type.shape;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis].definition() != finding.definition || !seen.insert(shape[axis]).second)
        continue;
      finding.symbols.push_back({size_of(shape[axis]), static_cast<int>(finding.results.size()),
                                 axis, shape[axis].least().value_or(0)});
    }
    finding.results.push_back(buffers_.held(output));
  }
  return finding;
}

void StepMaker::make_loop(const Group& group, const std::vector<BufferId>& state, Work& work) {
  const Node& node = graph_[group.anchor];
  const ir::Graph& graph = *node.bodies()[0];
  const std::vector<BufferId> last = outputs_of(group, state);
  Nesting nesting{.in_tile = nesting_.in_tile,
                  .repeats = true,
                  .definition = node.own_definition(),
                  .allocated_results = std::vector<bool>(state.size() + 1)};
  runtime::LoopStep loop{.body = {nullptr, state},
                         .proceed = buffers_.add({{DType::Bool, {}}}),
                         .definition = node.own_definition()};
  std::vector<ir::Alias> aliases;
  for (int s = 0; s < std::ssize(state); ++s) {
    const bool keeps_type =
        state[s] >= 0 || graph[graph.params()[s]].type == graph[graph.results()[s + 1]].type;
    if (keeps_type) aliases.push_back({s + 1, s});
    nesting.allocated_results[s + 1] = !keeps_type;
    if (state[s] >= 0) continue;
    const Id initial = node.inputs[s + 1];
    loop.resized.push_back({s, buffers_.operand(buffers_.of(initial), graph_[initial].type),
                            buffers_.held(last[s]), keeps_type});
  }
  for (const auto& [symbol, first, next] : node.nested().carried)
    loop.carried.push_back({size_of(symbol), size_of(first), size_of(next)});
  const runtime::PlanPtr body = make_plan(node.bodies()[0], aliases, planning_, nesting);
  loop.body.plan = body;
  loop.frame = add_bytes(planning_.frame_bytes.at(body.get()));
  for (Slot slot : buffers_of(std::span(node.inputs).subspan(state.size() + 1)))
    loop.body.bindings.push_back(slot);
  loop.body.bindings.push_back(loop.proceed);
  work.copies.emplace_back(buffers_.of(node.inputs[0]), loop.proceed);
  work.step.cycles =
      body->cycles * (node.trips() >= 0 ? static_cast<double>(node.trips()) : kAssumedTrips);
  work.step.work = std::move(loop);
  const bool is_turn = nesting_.repeats && wraps_a_loop(node);
  work.is_narrow =
      (is_turn || serial_cycles(*body) >= kMostlySerial * body->cycles) && !node.effect;
}

runtime::CallStep StepMaker::call_of(Routine routine, std::span<const Id> inputs) {
  runtime::CallStep call{std::move(routine)};
  for (Id input : inputs)
    call.inputs.push_back(buffers_.operand(buffers_.of(input), graph_[input].type));
  return call;
}

void StepMaker::make_call(const Node& node, const std::vector<BufferId>& outputs, Work& work) {
  const bool is_check = node.prim == Prim::Check;
  runtime::CallStep call =
      call_of(routine_of(node), std::span(node.inputs).subspan(is_check ? 1 : 0));
  if (node.origin)
    call.location = ir::located(Error(ErrorCode::Internal, ""), node.origin.get()).what();
  if (node.own_definition() >= 0) {
    call.finding = finding_of(node, outputs);
  } else if (!is_check) {
    const std::vector<ir::Type> types =
        node.prim == Prim::Extern ? ir::result_types(node) : std::vector{node.type};
    for (size_t r = 0; r < types.size(); ++r)
      call.outputs.push_back(buffers_.operand(outputs[r], types[r]));
  } else {
    call.unless = buffers_.of(node.inputs[0]);
    work.step.cycles = kStepCycles;
  }
  work.step.work = std::move(call);
}

void StepMaker::make_case(const Node& node, const std::vector<BufferId>& state,
                          const std::vector<BufferId>& outputs, Work& work) {
  std::vector<Slot> bindings = buffers_of(std::span(node.inputs).subspan(1));
  std::vector<ir::Alias> aliases;
  for (int p = 0; p < std::ssize(state); ++p) {
    if (state[p] < 0) continue;
    bindings[p] = state[p];
    aliases.push_back(
        {static_cast<int>(std::ranges::find(outputs, state[p]) - outputs.begin()), p});
  }
  Nesting nesting{.in_tile = nesting_.in_tile};
  for (BufferId output : outputs) {
    nesting.allocated_results.push_back(buffers_[output].is_adopted);
    bindings.push_back(buffers_[output].is_adopted ? -1 : output);
  }
  runtime::CaseStep choice{.index = buffers_.of(node.inputs[0]),
                           .finding = finding_of(node, outputs)};
  Extent frame;
  for (const ir::GraphPtr& branch : node.bodies()) {
    const runtime::PlanPtr plan = make_plan(branch, aliases, planning_, nesting);
    frame = greater(frame, planning_.frame_bytes.at(plan.get()));
    work.step.cycles = std::max(work.step.cycles, plan->cycles);
    choice.branches.push_back({plan, bindings});
  }
  choice.frame = add_bytes(frame);
  work.step.work = std::move(choice);
}

void StepMaker::make_tiled(const Node& node, const std::vector<BufferId>& outputs, Work& work) {
  runtime::TiledStep tiled{make_plan(node.bodies()[0], {}, planning_, {.in_tile = true}),
                           size_of(node.tiles()), buffers_of(node.inputs)};
  for (size_t r = 0; r < outputs.size(); ++r) {
    const ir::Graph& body = *node.bodies()[0];
    const ir::Type& part = body[body.results()[r]].type;
    HR_ASSERT(is_plain(part.dtype));
    const int axis = std::max(node.joined_axis(r), 0);
    const Extent run =
        element_count(subshape(part.shape, axis, static_cast<int>(part.shape.size())));
    tiled.results.push_back({outputs[r], size_of(element_count(subshape(part.shape, 0, axis))),
                             size_of(run * headrace::size_of(part.dtype)),
                             node.joined_axis(r) >= 0});
  }
  work.step.cycles = tiled.body->cycles * static_cast<double>(node.tiles().typical());
  work.step.work = std::move(tiled);
  work.is_narrow = node.tiles().is(1) && !node.effect;
}

}  // namespace headrace::engine
