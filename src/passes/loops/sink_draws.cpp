// Draws each row of a table of random numbers in the trip that reads it, so that the table is never
// stored.
//
//   before:  z = 0.1 * normal([252, 5000]);  for i: x += z[i]
//   after:   for i: x += 0.1 * normal([252, 5000])[i]
//
// Precondition: draws are pure functions of their counters. So that nothing is drawn twice, the
// body reads the table through one slice of one row, at a counter that moves on in every trip, and
// the numbers of a row are neighbours in the stream.

#include <map>

#include "ir/group.h"
#include "passes/loops/draws.h"
#include "passes/loops/loop.h"
#include "passes/parts.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

constexpr int kDeepestIndex = 12;

bool is_fixed_in(const Loop& loop, Id id) {
  const Node& node = loop.body[ir::source_of(loop.body, id)];
  return node.prim == Prim::Constant || node.prim == Prim::Size ||
         (node.prim == Prim::Param && static_cast<size_t>(node.position()) >= loop.states);
}

bool is_nonzero_constant(const ir::Graph& graph, Id id) {
  ir::Graph scratch;
  const Node& node = graph[ir::source_of(graph, id)];
  return node.prim == Prim::Constant &&
         ir::splat_of(ir::constant(scratch, node.constant())).value_or(0) != 0;
}

/// Whether an index differs from trip to trip, as a counter does. This decides only the cost.
bool moves_on(const Loop& loop, Id id, int depth = 0) {
  const ir::Graph& body = loop.body;
  id = ir::source_of(body, id);
  const Node& node = body[id];
  if (depth > kDeepestIndex || !is_integer(node.type.dtype)) return false;
  if (node.prim == Prim::Param) {
    if (is_fixed_in(loop, id)) return false;
    const Node& next = body[loop.next(node.position())];
    return next.prim == Prim::Map && (next.fn == Fn::Add || next.fn == Fn::Sub) &&
           next.inputs[0] == id && is_nonzero_constant(body, next.inputs[1]);
  }
  if (node.prim != Prim::Map) return false;
  const auto moves = [&](int input) { return moves_on(loop, node.inputs[input], depth + 1); };
  switch (node.fn) {
    case Fn::Cast: return moves(0);
    case Fn::Add:
    case Fn::Sub:
      return is_fixed_in(loop, node.inputs[0]) ? moves(1)
                                               : is_fixed_in(loop, node.inputs[1]) && moves(0);
    case Fn::Mul: return is_nonzero_constant(body, node.inputs[1]) && moves(0);
    case Fn::Select: return moves(1) && moves(2);  // A negative index counts from the end.
    default: return false;
  }
}

/// The outer value of an invariant or of a view of one, if the body has just one use of it.
Value table_outside(const Loop& loop, const std::vector<int>& uses, Id id) {
  const Node& node = loop.body[id];
  if (uses[id] != 1) return {};
  if (node.prim == Prim::Param)
    return is_fixed_in(loop, id) ? loop.arguments[node.position()] : Value();
  if (node.prim != Prim::View && node.prim != Prim::Reshape) return {};
  const Value source = table_outside(loop, uses, node.inputs[0]);
  return source.defined() ? ir::rebuild(source.graph(), node, {source}) : source;
}

/// The slices that are better drawn in their trips, each with its table.
std::map<Id, Value> find_rows(const Loop& loop) {
  const std::vector<bool> live = ir::live_nodes(loop.body);
  const std::vector<int> uses = count_uses(loop.body, live);
  std::map<Id, Value> rows;
  for (Id id = 0; id < loop.body.size(); ++id) {
    const Node& node = loop.body[id];
    if (!live[id] || node.prim != Prim::DynamicSlice || !node.type.shape[node.axis()].is(1) ||
        !is_settled(loop.body, node) ||
        !CostModel::favours_drawing_by_rows(loop.body[node.inputs[0]].typical_size(),
                                            node.typical_size()) ||
        !moves_on(loop, node.inputs[1]))
      continue;
    const Value table = table_outside(loop, uses, node.inputs[0]);
    if (!table.defined()) continue;
    const std::optional<Axis> drawn = axis_of_draws(table, axis_of(table.extents(), node.axis()));
    if (drawn && CostModel::is_long_run(drawn->inner.typical())) rows[id] = table;
  }
  return rows;
}

Values sink(const Loop& loop) {
  const std::map<Id, Value> rows = loop.first_definition ? std::map<Id, Value>() : find_rows(loop);
  if (rows.empty()) return {};
  const ir::Graph& old = loop.body;
  std::vector<bool> needed(old.size());
  for (Id id : old.results()) needed[id] = true;
  for (Id id = old.size(); id-- > 0;) {
    if (old[id].effect) needed[id] = true;
    for (size_t i = rows.contains(id) ? 1 : 0; needed[id] && i < old[id].inputs.size(); ++i)
      needed[old[id].inputs[i]] = true;
  }

  Nest nest;
  ir::Graph& body = nest.graph();
  Values copies(old.size());
  const Values state(loop.arguments.begin(),
                     loop.arguments.begin() + static_cast<ptrdiff_t>(loop.states));
  for (size_t s = 0; s < loop.states; ++s)
    copies[old.params()[s]] = body.add_param(old[old.params()[s]].type);
  for (Id id = 0; id < old.size(); ++id) {
    const Node& node = old[id];
    if (!needed[id] || copies[id].defined()) continue;
    if (node.prim == Prim::Param) {
      copies[id] = nest.imported_as_stored(loop.arguments[node.position()]);
    } else if (const auto row = rows.find(id); row != rows.end()) {
      DrawCutter cutter(nest, 1, [&](Value whole, const Axis& axis) {
        return take(whole, {axis, copies[node.inputs[1]], 1});
      });
      const Value table = row->second;
      copies[id] =
          ir::reshape(cutter.part(table, axis_of(table.extents(), node.axis())), node.type.shape);
    } else {
      copies[id] = copy_node(body, node, copies);
    }
  }
  for (Id id : old.results()) body.add_result(copies[id]);
  return ir::while_loop(loop.proceed, state, nest.imports(), nest.finished(), loop.trips);
}

}  // namespace

ir::GraphPtr sink_draws(const ir::GraphPtr& graph) {
  return rewrite_loops(graph, [](ir::Graph&, const Loop& loop) { return sink(loop); });
}

}  // namespace headrace::passes
