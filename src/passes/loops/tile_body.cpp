#include "passes/loops/tile_body.h"

#include "passes/loops/draws.h"
#include "passes/loops/tile_bands.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

/// Whether every check passes on the tile's own positions.
Value own_checks(const ir::Graph& old, Bands& bands, Value passed) {
  for (Id id = 0; id < old.size(); ++id) {
    if (!old[id].effect) continue;
    // Another effect could come out of order with an error that is raised later.
    if (old[id].prim != Prim::Check) throw Obstacle{old[id].origin};
    passed = passed && bands.own_truth(old[id].inputs[0]);
  }
  return passed;
}

}  // namespace

ir::Type record_type(const Node& total, Round round) {
  return {term_dtype(total.type.dtype), joined({round.steps}, total.type.shape)};
}

ir::Fn combiner_of(const Node& total) { return total.prim == Prim::Dot ? ir::Fn::Add : total.fn; }

TileBody tile_body(const Loop& loop, const Division& division, const Tiling& tiling, Round round) {
  const ir::Graph& old = loop.body;
  const auto body = std::make_shared<ir::Graph>();
  TileBody made{body, {}};
  const auto add_param = [&](size_t position, const std::optional<Axis>& axis) {
    ir::Type type = old[old.params()[position]].type;
    if (axis) type.shape = narrowed(type.shape, *axis, tiling.length);
    return body->add_param(std::move(type));
  };
  const auto add_scalar = [&](bool is_needed, DType dtype) {
    return is_needed ? body->add_param({dtype, {}}) : Value();
  };
  Values states;
  for (size_t s = 0; s < loop.states; ++s) states.push_back(add_param(s, division.axes[s]));
  const Value step = add_scalar(division.has_recurrence || division.has_exit, DType::I64);
  Values records;
  for (Id id : division.totals) records.push_back(body->add_param(record_type(old[id], round)));
  Value passed = add_scalar(division.has_banded_checks, DType::Bool);
  const Value tile = add_scalar(true, DType::I64);
  const Value goal = add_scalar(division.has_exit, DType::I64);

  // A tile that starts again in each round would draw for all its steps each time.
  const bool may_draw = !round.is_limit && !division.has_exit;
  const auto argument = [&](int param, const std::optional<Axis>& axis) {
    if (param < std::ssize(states)) return axis == division.axes[param] ? states[param] : Value();
    if (axis && !(may_draw && axis_of_draws(loop.arguments[param], *axis))) return Value();
    made.invariants.push_back({param, axis});
    return add_param(param, axis);
  };
  Bands bands(old, division.varies, division.positions, tiling, tile, argument);
  if (passed.defined()) {
    passed = own_checks(old, bands, ir::scalar(*body, DType::Bool, 1));
  } else {
    bands.repeat_effects();
  }
  Value proceed = bands.own_truth(old.results()[0]);
  if (round.is_limit) proceed = proceed && step + 1 < round.steps;
  if (goal.defined()) proceed = proceed || step + 1 < goal;
  body->add_result(passed.defined() ? proceed && passed : proceed);
  for (size_t s = 0; s < loop.states; ++s) {
    const std::optional<Axis>& axis = division.axes[s];
    body->add_result(axis                               ? bands.banded(loop.next(s), *axis)
                     : division.varies[old.params()[s]] ? states[s]
                                                        : bands.whole(loop.next(s)));
  }
  if (step.defined()) body->add_result(step + 1);
  for (size_t t = 0; t < records.size(); ++t) {
    const Value row = ir::expand_dims(bands.term_of(old[division.totals[t]]), 0);
    body->add_result(ir::dynamic_update(records[t], row, 0, step));
  }
  if (passed.defined()) body->add_result(passed);
  bands.refuse_repeated_work();
  return made;
}

ir::GraphPtr recurrence_body(const Loop& loop, const Division& division, Round round,
                             std::vector<int>& invariants) {
  const ir::Graph& old = loop.body;
  const auto body = std::make_shared<ir::Graph>();
  const Value step = body->add_param({DType::I32, {}});
  body->add_param({DType::Bool, {}});
  Values copies(old.size());
  std::vector<Id> roots = {old.results()[0]};
  for (size_t s = 0; s < loop.states; ++s) {
    if (division.axes[s]) continue;
    copies[old.params()[s]] = body->add_param(old[old.params()[s]].type);
    roots.push_back(loop.next(s));
  }
  for (Id id : division.totals) {
    const Node& total = old[id];
    const Value record = body->add_param(record_type(total, round));
    const Value row = ir::reshape(ir::dynamic_slice(record, 0, step, 1), total.type.shape);
    copies[id] = ir::cast(row, total.type.dtype);
  }
  for (Id root : roots) {
    for (Id id : division.needed_by(loop, root)) {
      if (copies[id].defined()) continue;
      const bool is_invariant = old[id].prim == Prim::Param;
      if (is_invariant) invariants.push_back(old[id].position());
      copies[id] = is_invariant ? body->add_param(old[id].type) : copy_node(*body, old[id], copies);
    }
  }
  const Value proceed = copies[roots[0]];
  body->add_result(round.is_limit ? proceed && step + 1 < round.steps : proceed);
  body->add_result(step + 1);
  for (Id root : roots) body->add_result(copies[root]);
  return body;
}

}  // namespace headrace::passes
