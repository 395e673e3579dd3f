#include "passes/loops/tiled_loop.h"

#include <algorithm>

#include "passes/loops/draws.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Value;
using ir::Values;

// Each round reads and writes the whole state, which this many steps make negligible.
constexpr int64_t kStepsInRound = 256;
constexpr int64_t kFewestStepsInRound = 16;
// Each plan for an open number of tiles has room to record this many times more than the last.
constexpr int64_t kGrowth = 16;

Value truth(ir::Graph& graph) { return ir::scalar(graph, DType::Bool, 1); }

Value row_of(Value rows, Value row) { return ir::squeeze(ir::dynamic_slice(rows, 0, row, 1), 0); }

}  // namespace

TiledLoop::TiledLoop(const Loop& loop, Positions positions, int64_t length, const CostModel& costs)
    : loop_(loop), division_(loop, std::move(positions)) {
  const Extent extent = division_.positions.extent / division_.positions.folds;
  tilings_.push_back({0, length, extent / length});
  if (extent % length > 0) tilings_.push_back({extent / length * length, extent % length, 1});
  round_ = choose_round(ceil_div(extent, length), costs.most_recorded_terms());
  for (const Tiling& tiling : tilings_)
    bodies_.push_back(tile_body(loop, division_, tiling, round_));
}

Values TiledLoop::build(ir::Graph& out) const {
  const Outcome outcome = division_.has_exit ? run_until_exit(out)
                          : round_.is_limit  ? run_rounds(out)
                                             : run_round(loop_.proceed, loop_.arguments);
  if (division_.has_banded_checks) replay_unless(outcome.passed);
  return outcome.state;
}

Values TiledLoop::states_of(const Values& arguments) const {
  return {arguments.begin(), arguments.begin() + static_cast<ptrdiff_t>(loop_.states)};
}

Round TiledLoop::choose_round(const Extent& tiles, int64_t most_terms) const {
  // A state that records every step is copied in each round, so rounds must be as long as it is.
  int64_t fewest = kFewestStepsInRound;
  for (size_t s = 0; s < loop_.states; ++s) {
    const Extent& count = loop_.arguments[s].count();
    if (division_.axes[s])
      fewest = std::max(fewest, (count / division_.positions.extent).typical());
  }
  // Nothing bounds how short the rounds before an exit are.
  if (division_.has_exit && fewest > kFewestStepsInRound)
    throw Obstacle{loop_.body[loop_.body.results()[0]].origin};
  if (!division_.has_recurrence) return {0, false};
  int64_t terms = 0;
  for (Id id : division_.totals) terms += loop_.body[id].typical_size();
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

bool TiledLoop::comes_from_tiles(size_t state) const {
  if (division_.has_exit) return true;
  return division_.axes[state] ? loop_.used[state] || round_.is_limit
                               : loop_.used[state] && !division_.has_recurrence;
}

TiledLoop::Tiles TiledLoop::run_tiles(size_t which, Value proceed, const Values& arguments,
                                      const Progress& progress) const {
  const Tiling& tiling = tilings_[which];
  ir::Graph& outer = proceed.graph();
  Nest nest;
  ir::Graph& graph = nest.graph();
  const Value tile = graph.add_param({DType::I64, {}});
  const auto part = [&](Value whole, const Axis& axis) { return tiling.part(whole, axis, tile); };

  Values invariants = {tile};
  if (division_.has_exit) invariants.push_back(nest.imported(progress.goal));
  DrawCutter draws(nest, tiling.length, part);
  for (const auto& [param, axis] : bodies_[which].invariants) {
    const Value x = arguments[param];
    invariants.push_back(axis ? draws.part(x, *axis) : nest.imported_as_stored(x));
  }
  Values state;
  for (size_t s = 0; s < loop_.states; ++s) {
    // A state that starts as a fill or a transpose is made tile by tile.
    const std::optional<Axis>& axis = division_.axes[s];
    const Value x = axis ? nest.imported(arguments[s]) : nest.imported_as_stored(arguments[s]);
    graph.set_origin(outer.origin());
    state.push_back(axis ? part(x, *axis) : division_.has_exit ? row_of(x, tile) : x);
  }
  Value start = nest.imported_as_stored(proceed);
  if (division_.has_exit) {
    state.push_back(row_of(nest.imported_as_stored(progress.steps), tile));
    start = state.back() < invariants[1];
  }
  if (division_.has_recurrence) state.push_back(ir::integer(graph, DType::I64, 0));
  for (Id id : division_.totals)
    state.push_back(ir::zeros(graph, record_type(loop_.body[id], round_)));
  if (division_.has_banded_checks) state.push_back(truth(graph));
  const Values last = ir::while_loop(start, state, invariants, bodies_[which].graph,
                                     division_.has_banded_checks ? -1 : trips_in_round());

  Tiles tiles{Values(loop_.states), {}, Values(division_.totals.size()), truth(outer)};
  std::vector<Value*> targets;
  Shape joins;
  const auto give = [&](Value& target, Value result, int64_t join) {
    targets.push_back(&target);
    graph.add_result(join == 0 ? ir::expand_dims(result, 0) : result);
    joins.push_back(join);
  };
  for (size_t s = 0; s < loop_.states; ++s) {
    if (!comes_from_tiles(s)) continue;
    if (const std::optional<Axis>& axis = division_.axes[s]) {
      give(tiles.states[s], ir::reshape(last[s], {-1, tiling.length, axis->inner}), 1);
    } else {
      give(tiles.states[s], last[s], division_.has_exit ? 0 : -1);
    }
  }
  if (division_.has_exit) give(tiles.steps, last[loop_.states], 0);
  for (size_t t = 0; t < tiles.records.size(); ++t)
    give(tiles.records[t], last[loop_.states + 1 + t], 0);
  if (division_.has_banded_checks) give(tiles.passed, last.back(), 0);
  const Values results = ir::tiled(outer, tiling.count, nest.imports(), nest.finished(), joins);
  for (size_t r = 0; r < results.size(); ++r) *targets[r] = results[r];
  tiles.passed = ir::reduce_all(Fn::And, tiles.passed);
  return tiles;
}

Value TiledLoop::joined_state(size_t state, const std::vector<Tiles>& tiles) const {
  Values parts;
  for (const Tiles& some : tiles) parts.push_back(some.states[state]);
  return ir::reshape(division_.axes[state] ? ir::concat(parts, 1) : parts[0],
                     loop_.arguments[state].extents());
}

TiledLoop::Outcome TiledLoop::run_round(Value proceed, const Values& arguments) const {
  Outcome outcome{states_of(arguments), truth(proceed.graph())};
  std::vector<Tiles> tiles;
  for (size_t which = 0; which < tilings_.size(); ++which) {
    tiles.push_back(run_tiles(which, proceed, arguments, {}));
    outcome.passed = outcome.passed && tiles.back().passed;
  }
  for (size_t s = 0; s < loop_.states; ++s) {
    if (comes_from_tiles(s)) outcome.state[s] = joined_state(s, tiles);
  }
  if (!division_.has_recurrence) return outcome;

  Values invariants;
  for (size_t t = 0; t < division_.totals.size(); ++t) {
    const Fn combine = combiner_of(loop_.body[division_.totals[t]]);
    const Value total = ir::reduce(combine, tiles[0].records[t], {0});
    invariants.push_back(tiles.size() == 1
                             ? total
                             : ir::binary(combine, total, ir::squeeze(tiles[1].records[t], 0)));
  }
  std::vector<int> params;
  const ir::GraphPtr body = recurrence_body(loop_, division_, round_, params);
  for (int param : params) invariants.push_back(arguments[param]);
  Values state = {ir::integer(proceed.graph(), DType::I32, 0), proceed};
  for (size_t s = 0; s < loop_.states; ++s) {
    if (!division_.axes[s]) state.push_back(arguments[s]);
  }
  const Values last = ir::while_loop(proceed, state, invariants, body, trips_in_round());
  outcome.proceed = last[1];
  for (size_t s = 0, next = 2; s < loop_.states; ++s) {
    if (!division_.axes[s]) outcome.state[s] = last[next++];
  }
  return outcome;
}

TiledLoop::Outcome TiledLoop::run_rounds(ir::Graph& out) const {
  Nest nest;
  ir::Graph& body = nest.graph();
  body.set_origin(out.origin());
  Values state = states_of(loop_.arguments);
  state.push_back(truth(out));
  Values arguments;
  for (Value x : state) arguments.push_back(body.add_param(x.type()));
  arguments.pop_back();
  for (Value x : std::span(loop_.arguments).subspan(loop_.states))
    arguments.push_back(nest.imported_as_stored(x));
  const Outcome next = run_round(truth(body), arguments);
  body.add_result(next.proceed && next.passed);
  for (Value x : next.state) body.add_result(x);
  body.add_result(next.passed);
  const bool is_counted = loop_.trips >= 0 && !division_.has_banded_checks;
  const Values last = ir::while_loop(loop_.proceed, state, nest.imports(), nest.finished(),
                                     is_counted ? ceil_div(loop_.trips, round_.steps) : -1);
  return {states_of(last), last.back()};
}

// A tile runs for as long as its own positions keep the loop going, and at least as far as any tile
// has got. So it takes only steps that the whole loop takes, and all end at the same one.
TiledLoop::Outcome TiledLoop::run_until_exit(ir::Graph& out) const {
  Nest nest;
  ir::Graph& body = nest.graph();
  body.set_origin(out.origin());
  Values initial;
  const auto carry = [&](Value x) {
    initial.push_back(x);
    return body.add_param(x.type());
  };
  const Value goal = carry(ir::integer(out, DType::I64, 1));
  carry(truth(out));
  std::vector<Values> arguments(tilings_.size());
  std::vector<size_t> places;  // Of each state, among those that are carried.
  for (size_t s = 0; s < loop_.states; ++s) {
    const Value x = loop_.arguments[s];
    places.push_back(initial.size());
    for (size_t which = 0; which < tilings_.size(); ++which) {
      const Extents rows = joined({tilings_[which].count}, x.extents());
      arguments[which].push_back(!division_.axes[s] ? carry(ir::broadcast_to(x, rows))
                                 : which == 0       ? carry(x)
                                                    : arguments[0][s]);
    }
  }
  Values steps;
  for (const Tiling& tiling : tilings_)
    steps.push_back(carry(ir::zeros(out, {DType::I64, {tiling.count}})));
  for (Value x : std::span(loop_.arguments).subspan(loop_.states)) {
    const Value invariant = nest.imported_as_stored(x);
    for (Values& own : arguments) own.push_back(invariant);
  }

  std::vector<Tiles> tiles;
  Value passed = truth(body);
  for (size_t which = 0; which < tilings_.size(); ++which) {
    tiles.push_back(run_tiles(which, truth(body), arguments[which], {steps[which], goal}));
    passed = passed && tiles.back().passed;
    steps[which] = tiles.back().steps;
  }
  const Value all_steps = ir::concat(steps, 0);
  const Value furthest = ir::reduce_all(Fn::Max, all_steps);
  for (Value x : {passed && ir::reduce_all(Fn::Min, all_steps) < furthest, furthest, passed})
    body.add_result(x);
  for (size_t s = 0; s < loop_.states; ++s) {
    if (division_.axes[s]) {
      body.add_result(joined_state(s, tiles));
    } else {
      for (const Tiles& some : tiles) body.add_result(some.states[s]);
    }
  }
  for (Value x : steps) body.add_result(x);

  const Values last = ir::while_loop(loop_.proceed, initial, nest.imports(), nest.finished());
  Outcome outcome{{}, last[1]};
  for (size_t s = 0; s < loop_.states; ++s) {
    const Value x = last[places[s]];
    outcome.state.push_back(division_.axes[s] ? x : row_of(x, ir::integer(out, DType::I64, 0)));
  }
  return outcome;
}

// A tile cannot tell which error comes first, nor where its positions lie among all. So the loop
// runs again as it was written, and raises the error itself. As the body of one tile, it is not
// tiled again.
void TiledLoop::replay_unless(Value passed) const {
  const ir::OriginPtr origin = passed.graph().origin();
  Nest nest;
  nest.graph().add_param({DType::I64, {}});
  Values arguments(loop_.arguments.size());
  for (const auto& [param, axis] : bodies_[0].invariants) {
    if (!axis) continue;
    DrawCutter draws(nest, axis->extent, [](Value whole, const Axis&) { return whole; });
    arguments[param] = draws.part(loop_.arguments[param], *axis);
  }
  for (size_t p = 0; p < arguments.size(); ++p) {
    if (!arguments[p].defined()) arguments[p] = nest.imported(loop_.arguments[p]);
  }
  nest.graph().set_origin(origin);
  ir::while_loop(truth(nest.graph()), states_of(arguments),
                 {arguments.begin() + static_cast<ptrdiff_t>(loop_.states), arguments.end()},
                 pruned(loop_.body), loop_.trips);
  // The tiles have stopped early, so there is no result even if rounding spares this run.
  ir::check(!truth(nest.graph()), "a check in the loop failed");

  const auto failure = std::make_shared<ir::Graph>();
  const auto success = std::make_shared<ir::Graph>();
  Values operands;
  for (Value x : nest.imports()) {
    operands.push_back(failure->add_param(x.type()));
    success->add_param(x.type());
  }
  failure->set_origin(origin);
  ir::tiled(*failure, 1, operands, nest.finished(), {});
  ir::choose(passed, nest.imports(), {failure, success});
}

}  // namespace headrace::passes
