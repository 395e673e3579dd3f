// Schedules that visit each element once: fused loops, stacks and updates.

#include <algorithm>
#include <bit>

#include "tile/emitter.h"
#include "tile/product/schedule_product.h"
#include "tile/schedule_scatter.h"
#include "tile/squares.h"
#include "tile/stagger.h"

namespace headrace::tile {
namespace {

using ir::Group;
using ir::Node;
using ir::Prim;

constexpr int64_t kTaskElements = 1024;
constexpr int64_t kMostTasks = 256;
constexpr int64_t kFewestTaps = 9;
// Windows with more taps are summed in blocks.
constexpr int64_t kMostTaps = 128;
constexpr size_t kLargestRepeated = 32;

bool has(const ir::Graph& graph, const Group& group, Prim prim) {
  return std::ranges::any_of(group.members, [&](ir::Id id) { return graph[id].prim == prim; });
}

// The most elements that one output needs.
int64_t terms_per_output(const ir::Graph& graph, const Group& group) {
  int64_t most = 1;
  for (ir::Id id : group.members) {
    if (graph[id].prim == Prim::Reduce)
      most = std::max(
          most, graph[graph[id].inputs[0]].typical_size() / graph[group.anchor].typical_size());
  }
  return most;
}

// Several registers at a time hide latency, and let Philox use every word of a block.
int lanes_for(const Emitter& emitter, const Extent& positions, bool one_register) {
  const ir::Graph& graph = emitter.graph();
  const Group& group = emitter.group();
  int native = emitter.native_lanes(DType::F32);
  for (ir::Id id : group.members) {
    if (is_float(graph[id].type.dtype))
      native = std::min(native, emitter.native_lanes(graph[id].type.dtype));
  }
  // Philox on one register leaves the CPU idle, which costs more than a masked last pass does.
  if (!one_register && has(graph, group, Prim::Random) &&
      positions.typical() >= 8 * int64_t{native})
    return 4 * native;
  if (!positions.is_fixed() || one_register) return native;
  const int64_t extent = positions.fixed();
  if (extent <= native) return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(extent)));
  const int64_t terms = terms_per_output(graph, group);
  const bool has_long_chain = std::ranges::any_of(group.members, [&](ir::Id id) {
    return graph[id].prim == Prim::Random ||
           (graph[id].fn == Fn::Erfc && graph[id].prim == Prim::Map);
  });
  int registers = has_long_chain || terms > 32 ? 4 : 2;
  if (group.kind == Group::Kind::Stack || graph[group.anchor].typical_size() * terms < 256)
    registers = 1;
  while (registers > 1 && extent % (registers * native) != 0 && extent < 16 * registers * native)
    registers /= 2;
  return registers * native;
}

enum class Lanes : uint8_t { One, Register, Best };

// Visits `size` positions. One loop is dealt out in chunks, and those around it are task numbers.
Scheduled walk_tasks(Emitter& emitter, const Extent& size, Lanes width,
                     const std::function<void(const Index&)>& visit) {
  Builder& b = emitter.builder();
  if (size.is(1)) {
    visit({});
    return emitter.finish(1, emitter.cycles());
  }
  const Extents loops = emitter.spaces().loops(Emitter::kOutputSpace, size);
  const Extents periods = strides_of(loops);
  const int lanes =
      width == Lanes::One ? 1 : lanes_for(emitter, loops.back(), width == Lanes::Register);
  const int64_t row = emitter.group().row_length.typical();
  const Extent wanted =
      greater(ceil_div(kTaskElements, terms_per_output(emitter.graph(), emitter.group())),
              size / kMostTasks);
  // A loop of open extent may turn out long, so it is dealt out unless that would split a row.
  size_t dealt = loops.size() - 1;
  while (dealt > 0 &&
         (periods[dealt].typical() < row ||
          (periods[dealt - 1].is_fixed() && periods[dealt - 1].fixed() < wanted.typical())))
    --dealt;
  const Extent& extent = loops[dealt];
  const int step = dealt + 1 == loops.size() ? lanes : 1;
  const bool is_one_row = periods[dealt].typical() < row;
  const Extent chunk = round_up(is_one_row ? extent : ceil_div(wanted, periods[dealt]), step);
  const Extent chunks = is_one_row ? 1 : ceil_div(extent, chunk);
  const Extent tasks = chunks * (size / (extent * periods[dealt]));

  const auto walk_chunks = [&](Expr first, Expr last, const Index& outer) {
    const Expr length = emitter.count(chunk);
    const Emitter::Range range{
        .begin = first * length,
        .end = b.apply(Fn::Min, {last * length, emitter.count(extent)}),
        .extent = extent,
        .length = static_cast<double>(std::min(chunk.typical(), extent.typical())),
        .lanes = step,
        .origin = LoopOrigin{Emitter::kOutputSpace, periods[dealt]}};
    emitter.walk(range, {}, [&](const Index& position, const Exprs&) {
      return emitter.walk_nest(Emitter::kOutputSpace, loops, dealt + 1, lanes, {},
                               [&](const Index& inner, const Exprs&) {
                                 visit(outer + position * periods[dealt] + inner);
                                 return Exprs();
                               });
    });
  };
  if (dealt == 0) {
    walk_chunks(b.task_begin(), b.task_end(), {});
  } else {
    const Emitter::Range range{
        .begin = b.task_begin(), .end = b.task_end(), .extent = tasks, .length = 1};
    emitter.walk(range, {}, [&](const Index& task, const Exprs&) {
      const auto [outer, number] = emitter.indexer().divide(task, chunks);
      const Expr first = emitter.indexer().first(number);
      walk_chunks(first, first + b.index(1), outer * periods[dealt - 1]);
      return Exprs();
    });
  }
  // Memory allows no more than about two floats a cycle.
  const double cycles = emitter.cycles() + static_cast<double>(size.typical()) /
                                               static_cast<double>(tasks.typical()) / 4;
  return emitter.finish(tasks, cycles);
}

// Where a position in a part lies in the tensor that holds it along `axis`, at offset zero.
Index embedded(Emitter& emitter, const Index& index, const Node& part, const Node& whole,
               int64_t axis) {
  const Extent inner = strides_of(whole.type.shape)[axis];
  const Extent run = part.type.shape[axis] * inner;
  if (run.is(part.count)) return index;
  const auto [outer, within] = emitter.indexer().divide(index, run);
  return outer * (whole.type.shape[axis] * inner) + within;
}

Scheduled emit_stack(Emitter& emitter, Lanes width) {
  const Node& whole = emitter.graph()[emitter.group().anchor];
  const Node& part = emitter.graph()[whole.inputs[0]];
  const int axis = whole.axis();
  const Extent pitch = part.type.shape[axis] * strides_of(whole.type.shape)[axis];
  return walk_tasks(emitter, part.count, width, [&](const Index& index) {
    if (whole.inputs.size() == 2 && pitch.is(1) && emitter.indexer().has_lane_stride(index, 1)) {
      const Expr even = emitter.value(whole.inputs[0], index);
      return emitter.store_pairs(emitter.output(0), index, even,
                                 emitter.value(whole.inputs[1], index));
    }
    Index at = embedded(emitter, index, part, whole, axis);
    for (ir::Id id : whole.inputs) {
      emitter.store(emitter.output(0), at, emitter.value(id, index));
      at.offset += pitch;
    }
  });
}

Scheduled emit_update(Emitter& emitter) {
  const Node& whole = emitter.graph()[emitter.group().anchor];
  const Node& part = emitter.graph()[whole.inputs[1]];
  const int axis = whole.axis();
  const Index start =
      emitter.start_of(whole.inputs[2], whole.type.shape[axis] - part.type.shape[axis]);
  return walk_tasks(emitter, part.count, Lanes::Best, [&](const Index& index) {
    const Index at =
        embedded(emitter, index, part, whole, axis) + start * strides_of(whole.type.shape)[axis];
    emitter.store(emitter.output(0), at, emitter.value(whole.inputs[1], index));
  });
}

double total_cycles(const Scheduled& scheduled) {
  return scheduled.kernel.cycles_per_task * static_cast<double>(scheduled.kernel.tasks.typical());
}

// The windows of neighbouring pixels overlap and have the same weights, so a few pixels of a row
// are reduced together. `loops` are those of the plain schedule.
std::optional<Scheduled> schedule_windows(const IsolatedGroup& subject, const Options& options,
                                          const Extents& loops) {
  const ir::Graph& graph = *subject.graph;
  const Group& group = subject.group;
  const auto is_reduce = [&](ir::Id id) { return graph[id].prim == Prim::Reduce; };
  const Extent& size = graph[group.anchor].count;
  const int64_t terms = terms_per_output(graph, group);
  if (group.kind != Group::Kind::Loop || !group.row_length.is(1) || loops.size() < 2 ||
      terms < kFewestTaps || terms > kMostTaps || group.members.size() > kLargestRepeated ||
      std::ranges::count_if(group.members, is_reduce) != 1)
    return std::nullopt;
  const ir::Id reduce = *std::ranges::find_if(group.members, is_reduce);
  const Extent& channels = loops.back();
  int64_t pixels = options.target.vector_registers >= 32 ? 8 : 7;
  while (!exact_quotient(loops[loops.size() - 2], pixels)) --pixels;
  if (pixels == 1 || !graph[reduce].count.is(size)) return std::nullopt;
  return settle(subject, options, [&](Emitter& emitter) {
    return walk_tasks(emitter, size / pixels, Lanes::Register, [&](const Index& index) {
      const auto [block, channel] = emitter.indexer().divide(index, channels);
      std::vector<Index> positions(pixels, block * (pixels * channels) + channel);
      for (int64_t pixel = 0; pixel < pixels; ++pixel) positions[pixel].offset += pixel * channels;
      emitter.reduce_together(reduce, positions);
      for (const Index& position : positions) emitter.store_outputs(position);
    });
  });
}

Scheduled schedule_elements(const IsolatedGroup& subject, const Options& options) {
  const ir::Graph& graph = *subject.graph;
  const Group& group = subject.group;
  if (group.kind == Group::Kind::Update) return settle(subject, options, emit_update);
  if (group.kind == Group::Kind::Scatter) return settle(subject, options, emit_scatter);
  int gathers = 0;
  Extents loops;
  const Extent& size = graph[group.anchor].count;
  const auto attempt = [&](Lanes width) {
    return settle(subject, options, [&](Emitter& emitter) {
      Scheduled scheduled = group.kind == Group::Kind::Stack
                                ? emit_stack(emitter, width)
                                : walk_tasks(emitter, size, width, [&](const Index& index) {
                                    emitter.store_outputs(index);
                                  });
      gathers = emitter.gathers();
      loops = emitter.spaces().loops(Emitter::kOutputSpace, size);
      return scheduled;
    });
  };
  // The lanes may run across the outputs, or along the terms of each output's reduction.
  Scheduled across = attempt(Lanes::Best);
  if (!has(graph, group, Prim::Reduce)) {
    std::optional<Scheduled> turned =
        gathers > 0 ? schedule_squares(subject, options) : std::nullopt;
    return turned && total_cycles(*turned) < total_cycles(across) ? std::move(*turned)
                                                                  : std::move(across);
  }
  if (gathers == 0) {
    std::optional<Scheduled> shared = schedule_windows(subject, options, loops);
    return shared && total_cycles(*shared) < total_cycles(across) ? std::move(*shared)
                                                                  : std::move(across);
  }
  Scheduled along = attempt(Lanes::One);
  return total_cycles(along) < total_cycles(across) ? std::move(along) : std::move(across);
}

}  // namespace

Scheduled schedule(const IsolatedGroup& subject, const Options& options) {
  if (subject.group.kind == Group::Kind::Dot) return schedule_product(subject, options);
  Scheduled scheduled = schedule_elements(subject, options);
  scheduled.kernel = stagger_loops(std::move(scheduled.kernel), options.target);
  return scheduled;
}

}  // namespace headrace::tile
