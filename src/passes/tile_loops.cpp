// When a loop treats the positions along an axis independently, each tile of positions runs many
// iterations while its state stays in cache. Where a state follows from a total over all positions,
// each tile records its term of that total at every step, and a second loop runs that state once.
//
//   before:  for t: { x = f(x);  debt = debt * rate + sum(x) }
//   after:   for each tile: for t: { x[tile] = f(x[tile]);  terms[tile, t] = sum(x[tile]) }
//            for t: debt = debt * rate + sum(terms[:, t])
//
// Precondition: each position of a banded state needs only that position of the others, as
// passes/region.h shows. No total feeds back into a banded state, the condition or a check. The
// body has no effect but checks, since every tile repeats it. Only the order of each total changes.
// An open number of positions gives an open number of whole tiles, and perhaps a shorter last one.

#include <algorithm>

#include "passes/passes.h"
#include "passes/tile_body.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Prim;
using ir::Value;
using ir::Values;

constexpr Id kLargestBody = 4000;
// Each round reads and writes the whole state, which this many steps make negligible.
constexpr int64_t kStepsInRound = 256;
constexpr int64_t kFewestStepsInRound = 16;
// Each plan for an open number of tiles has room to record this many times more than the last.
constexpr int64_t kGrowth = 16;

// A length whose state fits the first-level cache, and that divides the extent if one nearby does.
// It depends on shapes alone, since it sets the order of partial sums.
int64_t tile_length(const Loop& loop, const Extent& extent, const CostModel& costs) {
  int64_t bytes = 0;
  for (Value x : loop.arguments) {
    const std::optional<Extent> each = exact_quotient(x.count(), extent);
    if (each && each->typical() <= 32)
      bytes += each->typical() * static_cast<int64_t>(size_of(x.dtype()));
  }
  const int64_t longest = costs.longest_tile(bytes, extent.is_fixed() ? extent.fixed() : 0);
  for (int64_t multiple : {32, 8}) {
    for (int64_t length = longest / multiple * multiple; 2 * length >= longest;
         length -= multiple) {
      if (exact_quotient(extent, length)) return length;
    }
  }
  return longest / 32 * 32;
}

class TiledLoop {
 public:
  /// Throws Obstacle if the loop cannot be tiled along the axis.
  TiledLoop(const Loop& loop, const Extent& extent, const CostModel& costs)
      : loop_(loop), division_(loop, extent, CostModel::fewest_positions_to_tile()) {
    const int64_t length = tile_length(loop, extent, costs);
    tilings_.push_back({0, length, extent / length});
    if (extent % length > 0) tilings_.push_back({extent / length * length, extent % length, 1});
    round_ = choose_round(ceil_div(extent, length), costs.most_recorded_terms());
    for (const Tiling& tiling : tilings_)
      bodies_.push_back(tile_body(loop, division_, tiling, round_));
  }

  /// The last value of each state.
  Values build(ir::Graph& out) const {
    if (!round_.is_limit) return run_round(loop_.proceed, loop_.arguments).state;
    const auto body = std::make_shared<ir::Graph>();
    body->set_origin(out.origin());
    Values arguments;
    for (Value x : loop_.arguments) arguments.push_back(body->add_param(x.type()));
    const Outcome next = run_round(ir::scalar(*body, DType::Bool, 1), arguments);
    body->add_result(next.proceed);
    for (Value x : next.state) body->add_result(x);
    return ir::while_loop(loop_.proceed, states_of(loop_.arguments), invariants_of(loop_.arguments),
                          body, loop_.trips < 0 ? -1 : ceil_div(loop_.trips, round_.steps));
  }

 private:
  struct Outcome {
    Values state;
    Value proceed;  ///< Whether another round follows. Undefined without a recurrence.
  };

  Values states_of(const Values& arguments) const {
    return {arguments.begin(), arguments.begin() + static_cast<ptrdiff_t>(loop_.states)};
  }
  Values invariants_of(const Values& arguments) const {
    return {arguments.begin() + static_cast<ptrdiff_t>(loop_.states), arguments.end()};
  }
  int64_t trips_in_round() const { return round_.is_limit ? -1 : loop_.trips; }

  Round choose_round(const Extent& tiles, int64_t most_terms) const {
    if (!division_.has_recurrence) return {0, false};
    int64_t terms = 0;
    for (Id id : division_.totals) terms += loop_.body[id].typical_size();
    // A state that records every step is copied in each round, so rounds must be as long as it is.
    int64_t fewest = kFewestStepsInRound;
    for (size_t s = 0; s < loop_.states; ++s) {
      if (division_.axes[s])
        fewest = std::max(fewest, (loop_.arguments[s].count() / division_.extent).typical());
    }
    int64_t most_tiles = tiles.typical();
    if (!tiles.is_fixed() && terms > 0) {
      most_tiles = std::max(most_terms / terms / std::max(fewest, kStepsInRound), kGrowth);
      while (tiles > most_tiles) most_tiles *= kGrowth;
    }
    const int64_t most = most_terms / std::max<int64_t>(most_tiles * terms, 1);
    if (loop_.trips > 0 && loop_.trips <= most) return {loop_.trips, false};
    if (most < fewest)
      throw Obstacle{division_.totals.empty() ? nullptr : loop_.body[division_.totals[0]].origin};
    return {std::min(most, std::max(fewest, kStepsInRound)), true};
  }

  bool comes_from_tiles(size_t state) const {
    return division_.axes[state] ? loop_.used[state] || round_.is_limit
                                 : loop_.used[state] && !division_.has_recurrence;
  }

  Outcome run_round(Value proceed, const Values& arguments) const {
    const Values most = run_tiles(0, proceed, arguments);
    const Values rest = tilings_.size() > 1 ? run_tiles(1, proceed, arguments) : Values();
    Outcome outcome{states_of(arguments), {}};
    size_t r = 0;
    for (size_t s = 0; s < loop_.states; ++s) {
      if (!comes_from_tiles(s)) continue;
      const bool has_rest = !rest.empty() && division_.axes[s];
      const Value last = has_rest ? ir::concat({most[r], rest[r]}, 1) : most[r];
      outcome.state[s] = ir::reshape(last, arguments[s].extents());
      ++r;
    }
    if (!division_.has_recurrence) return outcome;

    Values invariants = invariants_of(arguments);
    for (Id id : division_.totals) {
      const ir::Fn combine = combiner_of(loop_.body[id]);
      const Value total = ir::reduce(combine, most[r], {0});
      invariants.push_back(rest.empty() ? total
                                        : ir::binary(combine, total, ir::squeeze(rest[r], 0)));
      ++r;
    }
    Values state = {ir::integer(proceed.graph(), DType::I32, 0), proceed};
    for (size_t s = 0; s < loop_.states; ++s) {
      if (!division_.axes[s]) state.push_back(arguments[s]);
    }
    const Values last = ir::while_loop(proceed, state, invariants,
                                       recurrence_body(loop_, division_, round_), trips_in_round());
    outcome.proceed = last[1];
    for (size_t s = 0, next = 2; s < loop_.states; ++s) {
      if (!division_.axes[s]) outcome.state[s] = last[next++];
    }
    return outcome;
  }

  /// Gives the states that come from tiles, banded ones as [rest, positions, inner], and then the
  /// records, as [tile, step, ...].
  Values run_tiles(size_t which, Value proceed, const Values& arguments) const {
    const Tiling& tiling = tilings_[which];
    const auto graph = std::make_shared<ir::Graph>();
    graph->set_origin(proceed.graph().origin());
    const Value tile = graph->add_param({DType::I64, {}});
    Values operands;
    // A state that starts as a fill or a transpose is made tile by tile.
    const std::function<Value(Value, bool)> import = [&](Value x, bool through_views) {
      if (through_views && (x.prim() == Prim::View || x.prim() == Prim::Reshape))
        return ir::rebuild(*graph, x.node(), {import(x.input(0), true)});
      operands.push_back(x);
      return graph->add_param(x.type());
    };
    Values state;
    for (size_t s = 0; s < loop_.states; ++s) {
      const std::optional<Axis>& axis = division_.axes[s];
      const Value x = import(arguments[s], axis.has_value());
      state.push_back(axis ? tiling.part(x, *axis, tile) : x);
    }
    if (division_.has_recurrence) state.push_back(ir::integer(*graph, DType::I32, 0));
    for (Id id : division_.totals)
      state.push_back(ir::zeros(*graph, record_type(loop_.body[id], round_)));
    Values invariants;
    for (Value x : invariants_of(arguments)) invariants.push_back(import(x, false));
    invariants.push_back(tile);
    const Values last =
        ir::while_loop(import(proceed, false), state, invariants, bodies_[which], trips_in_round());
    Shape joins;
    for (size_t s = 0; s < loop_.states; ++s) {
      if (!comes_from_tiles(s)) continue;
      const std::optional<Axis>& axis = division_.axes[s];
      graph->add_result(axis ? ir::reshape(last[s], {-1, tiling.length, axis->inner}) : last[s]);
      joins.push_back(axis ? 1 : -1);
    }
    for (Value record : std::span(last).last(division_.totals.size())) {
      graph->add_result(ir::expand_dims(record, 0));
      joins.push_back(0);
    }
    return ir::tiled(proceed.graph(), tiling.count, operands, graph, joins);
  }

  const Loop& loop_;
  Division division_;
  std::vector<Tiling> tilings_;
  Round round_{};
  std::vector<ir::GraphPtr> bodies_;  ///< One for each of `tilings_`.
};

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

/// The distinct extents of the states that have at least `fewest` positions, from the longest.
Extents long_extents(const Loop& loop, int64_t fewest) {
  Extents extents;
  for (size_t s = 0; s < loop.states; ++s) {
    for (const Extent& extent : loop.arguments[s].extents()) {
      const auto is_same = [&](const Extent& other) { return other.is(extent); };
      if (extent < fewest || std::ranges::any_of(extents, is_same)) continue;
      const auto is_shorter = [&](const Extent& other) { return other < extent; };
      extents.insert(std::ranges::find_if(extents, is_shorter), extent);
    }
  }
  return extents;
}

}  // namespace

ir::GraphPtr tile_loops(const ir::GraphPtr& graph, const CostModel& costs, LoopNotes& notes) {
  return rewrite_loops(graph, [&](ir::Graph& out, const Loop& loop) -> Values {
    const ir::OriginPtr origin = out.origin();
    const int64_t fewest = CostModel::fewest_positions_to_tile();
    std::string note = general_obstacle(loop);
    for (const Extent& extent : note.empty() ? long_extents(loop, fewest) : Extents()) {
      try {
        Values last = TiledLoop(loop, extent, costs).build(out);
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
    if (note.empty()) note = fmt::format("no state has an axis of {} positions or more", fewest);
    if (origin) notes.try_emplace(origin->node, note);
    return {};
  });
}

}  // namespace headrace::passes
