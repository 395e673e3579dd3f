// When a loop treats the positions along an axis independently, each tile of positions runs many
// iterations while its state stays in cache. Where a state follows from a total over all positions,
// each tile records its term of that total at every step, and a second loop runs that state once.
//
//   before:  for t: { x = f(x);  debt = debt * rate + sum(x) }
//   after:   for each tile: for t: { x[tile] = f(x[tile]);  terms[tile, t] = sum(x[tile]) }
//            for t: debt = debt * rate + sum(terms[:, t])
//
// Precondition: each position of a banded state needs only that position of the others, as
// passes/band.h shows. No total feeds back into a banded state, the condition or a check. The body
// has no effect but checks, since every tile repeats it. Only the order of each total changes.

#include <algorithm>
#include <set>

#include "passes/passes.h"
#include "passes/tile_body.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Prim;
using ir::Value;
using ir::Values;

constexpr int64_t kFewestPositions = 1024;
constexpr int64_t kTileBytes = 20 << 10;
constexpr Id kLargestBody = 4000;
// The most terms that all tiles record in one round.
constexpr int64_t kMostTerms = 1 << 22;
// Each round reads and writes the whole state, which this many steps make negligible.
constexpr int64_t kStepsInRound = 256;
constexpr int64_t kFewestStepsInRound = 16;

// A length whose state fits the first-level cache, and that divides the extent if one nearby does.
// It depends on shapes alone, since it sets the order of partial sums.
int64_t tile_length(const Loop& loop, int64_t extent) {
  int64_t bytes = 0;
  for (Value x : loop.arguments) {
    if (x.size() % extent == 0 && x.size() / extent <= 32)
      bytes += x.size() / extent * static_cast<int64_t>(size_of(x.dtype()));
  }
  const int64_t longest =
      std::min(std::clamp<int64_t>(kTileBytes / std::max<int64_t>(bytes, 1), 256, 2048),
               std::max<int64_t>(extent / 64, 256));
  for (int64_t multiple : {32, 8}) {
    for (int64_t length = longest / multiple * multiple; 2 * length >= longest;
         length -= multiple) {
      if (extent % length == 0) return length;
    }
  }
  return longest / 32 * 32;
}

class TiledLoop {
 public:
  /// Throws Obstacle if the loop cannot be tiled along the axis.
  TiledLoop(const Loop& loop, int64_t extent) : loop_(loop), division_(loop, extent) {
    const int64_t length = tile_length(loop, extent);
    tilings_.push_back({0, length, extent / length});
    if (extent % length != 0) tilings_.push_back({extent / length * length, extent % length, 1});
    round_ = choose_round(ceil_div(extent, length));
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

  Round choose_round(int64_t tiles) const {
    if (!division_.has_recurrence) return {0, false};
    int64_t terms = 0;
    for (Id id : division_.totals) terms += tiles * loop_.body[id].size();
    const int64_t most = kMostTerms / std::max<int64_t>(terms, 1);
    if (loop_.trips > 0 && loop_.trips <= most) return {loop_.trips, false};
    // A state that records every step is copied in each round, so rounds must be as long as it is.
    int64_t fewest = kFewestStepsInRound;
    for (size_t s = 0; s < loop_.states; ++s) {
      if (division_.bands[s])
        fewest = std::max(fewest, loop_.arguments[s].size() / division_.extent);
    }
    if (most < fewest)
      throw Obstacle{division_.totals.empty() ? nullptr : loop_.body[division_.totals[0]].origin};
    return {std::min(most, std::max(fewest, kStepsInRound)), true};
  }

  bool comes_from_tiles(size_t state) const {
    return division_.bands[state] ? loop_.used[state] || round_.is_limit
                                  : loop_.used[state] && !division_.has_recurrence;
  }

  Outcome run_round(Value proceed, const Values& arguments) const {
    const Values most = run_tiles(0, proceed, arguments);
    const Values rest = tilings_.size() > 1 ? run_tiles(1, proceed, arguments) : Values();
    Outcome outcome{states_of(arguments), {}};
    size_t r = 0;
    for (size_t s = 0; s < loop_.states; ++s) {
      if (!comes_from_tiles(s)) continue;
      const bool has_rest = !rest.empty() && division_.bands[s];
      const Value last = has_rest ? ir::concat({most[r], rest[r]}, 1) : most[r];
      outcome.state[s] = ir::reshape(last, arguments[s].shape());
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
      if (!division_.bands[s]) state.push_back(arguments[s]);
    }
    const Values last = ir::while_loop(proceed, state, invariants,
                                       recurrence_body(loop_, division_, round_), trips_in_round());
    outcome.proceed = last[1];
    for (size_t s = 0, next = 2; s < loop_.states; ++s) {
      if (!division_.bands[s]) outcome.state[s] = last[next++];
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
      const std::optional<Band>& band = division_.bands[s];
      const Value x = import(arguments[s], band.has_value());
      state.push_back(band ? tiling.part(x, *band, tile) : x);
    }
    if (division_.has_recurrence) state.push_back(ir::integer(*graph, DType::I32, 0));
    for (Id id : division_.totals)
      state.push_back(ir::zeros(*graph, record_type(loop_.body[id], round_)));
    Values invariants;
    for (Value x : invariants_of(arguments)) invariants.push_back(import(x, false));
    invariants.push_back(tile);
    const Values last =
        ir::while_loop(import(proceed, false), state, invariants, bodies_[which], trips_in_round());
    Shape axes;
    for (size_t s = 0; s < loop_.states; ++s) {
      if (!comes_from_tiles(s)) continue;
      const std::optional<Band>& band = division_.bands[s];
      graph->add_result(band ? ir::reshape(last[s], {-1, tiling.length, band->inner}) : last[s]);
      axes.push_back(band ? 1 : -1);
    }
    for (Value record : std::span(last).last(division_.totals.size())) {
      graph->add_result(ir::expand_dims(record, 0));
      axes.push_back(0);
    }
    return ir::tiled(proceed.graph(), tiling.count, operands, graph, axes);
  }

  const Loop& loop_;
  Division division_;
  std::vector<Tiling> tilings_;
  Round round_{};
  std::vector<ir::GraphPtr> bodies_;  ///< One for each of `tilings_`.
};

}  // namespace

ir::GraphPtr tile_loops(const ir::GraphPtr& graph, LoopNotes& notes) {
  return rewrite_loops(graph, [&](ir::Graph& out, const Loop& loop) -> Values {
    const ir::OriginPtr origin = out.origin();
    if (loop.first_definition) return {};
    std::set<int64_t, std::greater<>> extents;
    bool is_plain_state = true;
    for (size_t s = 0; s < loop.states; ++s) {
      // A tiling is worth a plan for each number of positions.
      for (const Extent& extent : loop.arguments[s].extents()) {
        if (extent >= kFewestPositions) extents.insert(extent.fixed());
      }
      is_plain_state = is_plain_state && is_plain(loop.arguments[s].dtype());
    }
    std::string note =
        fmt::format("no state has an axis of {} positions or more", kFewestPositions);
    if (!is_plain_state) note = "its state holds strings or lists of varying shapes";
    if (loop.body.size() > kLargestBody)
      note = fmt::format("its body has more than {} nodes", kLargestBody);
    for (int64_t extent : extents) {
      if (!is_plain_state || loop.body.size() > kLargestBody) break;
      ir::fix_extents(loop.body);
      try {
        Values last = TiledLoop(loop, extent).build(out);
        // The loops that take its place have its name, and are not at fault.
        if (origin) notes[origin->node].clear();
        return last;
      } catch (const Obstacle& obstacle) {
        if (extent != *extents.begin()) continue;
        const ir::Origin culprit = obstacle.origin ? *obstacle.origin : ir::Origin{"?", "?"};
        note = fmt::format("node \"{}\" ({}) needs all {} positions at each step", culprit.node,
                           culprit.op, extent);
      }
    }
    if (origin) notes.try_emplace(origin->node, note);
    return {};
  });
}

}  // namespace headrace::passes
