// When a loop treats the positions along an axis independently, each tile of positions runs many
// iterations while its state stays in cache. Where a state follows from a total over all positions,
// each tile records its term of that total at every step, and a second loop runs that state once.
//
//   before:  for t: { x = f(x);  debt = debt * rate + sum(x) }
//   after:   for each tile: for t: { x[tile] = f(x[tile]);  terms[tile, t] = sum(x[tile]) }
//            for t: debt = debt * rate + sum(terms[:, t])
//
// A loop that goes on while any position asks for it, and one whose checks look at every position,
// are tiled too: tiled_loop.cpp shows how they still take the same steps and raise the same
// errors. So is one that any other test of a total may end: see speculation.h.
//
// Precondition: each position of a banded state needs only that position of the others, as
// passes/region.h shows. No total feeds back into a banded state, nor into the condition or a check
// but in those two ways. The body has no effect but checks, since every tile repeats it. Only the
// order of each total changes. An open number of positions gives an open number of whole tiles, and
// perhaps a shorter last one.

#include <algorithm>

#include "passes/loops/draws.h"
#include "passes/loops/speculation.h"
#include "passes/loops/tiled_loop.h"
#include "passes/passes.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

constexpr Id kLargestBody = 4000;

/// About how many instructions of scalar code a graph spends on each position.
double instructions_per_position(const ir::Graph& graph, const Extent& extent) {
  double total = 0;
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto each = [&](const Node& walked, int64_t cost) {
      const std::optional<Extent> elements = exact_quotient(walked.count, extent);
      total += static_cast<double>(elements.value_or(0).typical() * cost);
    };
    const int64_t width = size_of(node.type.dtype) > 4 ? 2 : 1;
    if (node.prim == Prim::Map) each(node, width * ir::cost_of(node.fn));
    if (node.prim == Prim::Random) each(node, width * ir::cost_of(ir::Fn::Pow));
    if (node.prim == Prim::Gather) each(node, ir::cost_of(ir::Fn::Div));
    if (node.prim == Prim::Reduce) each(graph[node.inputs[0]], width);
    if (node.prim == Prim::Dot) each(graph[node.inputs[0]], width * node.type.shape[2].typical());
    if (node.prim != Prim::Case) continue;
    for (const ir::GraphPtr& arm : node.bodies()) total += instructions_per_position(*arm, extent);
  }
  return total;
}

/// The rows that each thread should take of a recurrent layer's batch, or 0. This may depend on the
/// number of threads, since the only sums are products with weights, whose order no tiling changes.
int64_t batch_length(const Loop& loop, const Extent& extent, const CostModel& costs) {
  Trip trip;
  for (Id id = 0; id < loop.body.size(); ++id) {
    const Node& node = loop.body[id];
    if (node.prim == Prim::Reduce || node.prim == Prim::Conv || ir::has_results(node.prim))
      return 0;
    if (node.prim != Prim::Dot) continue;
    const Node& weights = loop.body[node.inputs[1]];
    if (!weights.known || !node.type.shape[1].is(extent) || weights.shape()[1] == 1 ||
        weights.shape()[2] == 1)
      return 0;
    trip.push_back(
        {weights.size(), static_cast<int64_t>(size_of(node.type.dtype)), extent.fixed()});
  }
  return trip.empty() ? 0 : costs.rows_for_each_thread(trip);
}

/// The length of a tile over a few hundred positions, or 0 if there are too few to pay for tiles.
int64_t short_length(const Loop& loop, const Extent& extent, int64_t folds,
                     const CostModel& costs) {
  const double instructions = instructions_per_position(loop.body, extent);
  const int64_t length = costs.short_tile(extent.fixed() / folds,
                                          instructions * static_cast<double>(folds), loop.trips);
  return length > 0 || folds > 1 ? length : batch_length(loop, extent, costs);
}

// A length whose state fits the first-level cache, and that divides the extent if one nearby does.
// It depends on shapes alone, since it sets the order of partial sums.
int64_t tile_length(const Loop& loop, const Extent& extent, int64_t folds, const CostModel& costs) {
  if (extent < CostModel::fewest_positions_to_tile())
    return short_length(loop, extent, folds, costs);
  int64_t bytes = 0;
  for (Value x : loop.arguments) {
    const std::optional<Extent> each = exact_quotient(x.count(), extent);
    if (each && each->typical() <= 32)
      bytes += each->typical() * static_cast<int64_t>(size_of(x.dtype()));
  }
  const int64_t longest = costs.longest_tile(bytes, extent.is_fixed() ? extent.fixed() : 0) / folds;
  for (int64_t multiple : {32, 8}) {
    for (int64_t length = longest / multiple * multiple; 2 * length >= longest;
         length -= multiple) {
      if (exact_quotient(extent / folds, length)) return length;
    }
  }
  return longest / 32 * 32;
}

/// The numbers of equal runs as which the positions may be seen, from the most promising. Where
/// they are joined from equal parts, as antithetic draws are, a tile should take some of each.
Shape folds_of(const Loop& loop, const Extent& extent) {
  int64_t parts = 1;
  for (Id id = 0; parts == 1 && id < loop.body.size(); ++id)
    parts = equal_parts(loop.body, loop.body[id], extent);
  for (size_t p = loop.states; parts == 1 && p < loop.arguments.size(); ++p)
    parts = equal_parts_beneath(loop.arguments[p], extent);
  return parts > 1 ? Shape{parts, 1} : Shape{1};
}

/// Why no axis of the loop can be tiled, or nothing if one may be.
std::string general_obstacle(const Loop& loop) {
  for (Id id = 0; loop.first_definition && id < loop.body.size(); ++id) {
    const ir::Node& node = loop.body[id];
    if (node.own_definition() >= 0 && node.origin)
      return fmt::format("node \"{}\" ({}) gives a shape that depends on its data",
                         node.origin->node, node.origin->op);
  }
  if (loop.first_definition || !is_settled(loop.body))
    return "its shapes change from step to step, or depend on its data";
  if (loop.body.size() > kLargestBody)
    return fmt::format("its body has more than {} nodes", kLargestBody);
  for (size_t s = 0; s < loop.states; ++s) {
    if (!is_plain(loop.arguments[s].dtype()))
      return "its state holds strings or lists of varying shapes";
  }
  return {};
}

/// The distinct extents of the states that are long enough to tile, from the longest.
Extents long_extents(const Loop& loop, const CostModel& costs) {
  const auto is_long = [&](const Extent& extent) {
    return extent >= CostModel::fewest_positions_to_tile() ||
           (extent.is_fixed() && extent > 1 && short_length(loop, extent, 1, costs) > 0);
  };
  Extents extents;
  for (size_t s = 0; s < loop.states; ++s) {
    for (const Extent& extent : loop.arguments[s].extents()) {
      const auto is_same = [&](const Extent& other) { return other.is(extent); };
      if (std::ranges::any_of(extents, is_same) || !is_long(extent)) continue;
      const auto is_shorter = [&](const Extent& other) { return other < extent; };
      extents.insert(std::ranges::find_if(extents, is_shorter), extent);
    }
  }
  return extents;
}

/// The last value of each state. Throws the Obstacle to tiling along the extent, if there is one.
Values tile_along(ir::Graph& out, const Loop& loop, const Extent& extent, const CostModel& costs) {
  const int64_t fewest = extent.is_fixed() ? extent.fixed() : CostModel::fewest_positions_to_tile();
  Obstacle last;
  for (int64_t folds : folds_of(loop, extent)) {
    const int64_t length = tile_length(loop, extent, folds, costs);
    try {
      if (length > 0) return TiledLoop(loop, {extent, folds, fewest}, length, costs).build(out);
    } catch (const Obstacle& obstacle) {
      last = obstacle;
    }
  }
  throw last;
}

/// The same, but a loop that a total may end is tiled on the assumption that it goes on.
Values tile_or_speculate(ir::Graph& out, const Loop& loop, const Extent& extent,
                         const CostModel& costs) {
  try {
    return tile_along(out, loop, extent, costs);
  } catch (const Obstacle& obstacle) {
    int64_t bytes = 0;
    for (Value x : std::span(loop.arguments).first(loop.states))
      bytes += x.count().typical() * static_cast<int64_t>(size_of(x.dtype()));
    const double instructions = instructions_per_position(loop.body, extent);
    if (extent < CostModel::fewest_positions_to_tile() ||
        !costs.favours_speculation(extent, bytes / std::max<int64_t>(extent.typical(), 1),
                                   instructions))
      throw;
    const Positions positions{extent, 1, CostModel::fewest_positions_to_tile()};
    try {
      Values last = speculate(out, loop, positions, [&](ir::Graph& graph, const Loop& round) {
        return tile_along(graph, round, extent, costs);
      });
      log_firing("speculate");
      return last;
    } catch (const Obstacle&) {
      throw obstacle;
    }
  }
}

}  // namespace

ir::GraphPtr tile_loops(const ir::GraphPtr& graph, const CostModel& costs, LoopNotes& notes) {
  return rewrite_loops(graph, [&](ir::Graph& out, const Loop& loop) -> Values {
    const ir::OriginPtr origin = out.origin();
    std::string note = general_obstacle(loop);
    for (const Extent& extent : note.empty() ? long_extents(loop, costs) : Extents()) {
      try {
        Values last = tile_or_speculate(out, loop, extent, costs);
        // The loops that take its place have its name, and are not at fault.
        if (origin) notes[origin->node].clear();
        return last;
      } catch (const Obstacle& obstacle) {
        if (!note.empty()) continue;
        const ir::Origin culprit = obstacle.origin ? *obstacle.origin : ir::Origin{"?", "?"};
        note = fmt::format("node \"{}\" ({}) needs all {} positions at each step", culprit.node,
                           culprit.op, extent.is_fixed() ? extent.text() : "the");
      }
    }
    if (note.empty()) note = "no state has an axis with enough work to share out";
    if (origin) notes.try_emplace(origin->node, note);
    return {};
  });
}

}  // namespace headrace::passes
