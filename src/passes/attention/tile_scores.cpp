// Keeps attention's scores out of memory. Each head is a tile, and a head that does not fit the
// cache runs a block of rows at a time. A gradient computes the scores again, and adds up the terms
// that each block gives to the keys and values. So memory is linear in the length.
//
//   before:  p = softmax(q @ k);  y = p @ v;  ...;  dv = transpose(p) @ dy
//   after:   for each head, rows:  y[rows] = softmax(q[rows] @ k) @ v
//            ...
//            for each head, rows:  dv += transpose(softmax(q[rows] @ k)) @ dy[rows]
//
// A block holds whole rows, so the steps between the products run as the program wrote them. Where
// they are a softmax, `stream_softmax` then divides long rows too.
//
// Precondition: see passes/attention/scores.h. Only the order of a sum over the rows changes, and
// that depends on the shapes alone.

#include <algorithm>
#include <queue>

#include "ir/group.h"
#include "passes/attention/softmax.h"
#include "passes/loops/nest.h"
#include "passes/parts.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

/// The bytes that a round holds at once for each row of one head.
Extent bytes_of_row(const ir::Graph& graph, const Scores& scores, int round,
                    const CostModel& costs) {
  Extent columns = scores.count;
  for (const Axis& axis : scores.axes) columns = columns / axis.extent;
  const bool is_streamed = softmax_product_of(graph, scores, round).has_value();
  return (is_streamed ? costs.keys_held(columns) : columns) * scores.element_bytes;
}

Extent heads_of(const Scores& scores) {
  Extent heads = 1;
  for (size_t a = 0; a + 1 < scores.axes.size(); ++a) heads *= scores.axes[a].extent;
  return heads;
}

/// The exits of one round, which are computed together.
class Round {
 public:
  /// With `row_parts`, each tile is one of so many parts of a head. Without, it loops over blocks.
  Round(const ir::Graph& graph, const Scores& scores, int round, const CostModel& costs,
        std::optional<int64_t> row_parts)
      : graph_(graph),
        scores_(scores),
        costs_(costs),
        row_parts_(row_parts),
        row_bytes_(bytes_of_row(graph, scores, round, costs)),
        nodes_(scores.nodes_of_round(graph, round)) {
    for (const Scores::Exit& exit : scores.exits) {
      if (exit.round == round) exits_.push_back(exit);
    }
  }

  const std::vector<Scores::Exit>& exits() const { return exits_; }
  /// What it reads from the rest of the graph.
  std::vector<Id> inputs() const {
    std::vector<Id> inputs;
    for (Id id : nodes_) {
      for (Id input : graph_[id].inputs) {
        if (!scores_.has_member(input)) inputs.push_back(input);
      }
    }
    return inputs;
  }

  /// The exits' values, from the `copies` of the inputs.
  Values build(ir::Graph& out, const Values& copies) const {
    return row_parts_ ? in_tiles(out, copies) : in_loop(out, copies);
  }

 private:
  /// A mask or a table of draws may be as large as the scores, so it is made part by part too.
  bool is_large_mask(Value x) const {
    const Node& node = x.node();
    const bool is_cheap = node.prim == Prim::View || node.prim == Prim::Reshape ||
                          node.prim == Prim::Random ||
                          (node.prim == Prim::Map && ir::cost_of(node.fn) <= 2);
    const Axis& rows = scores_.axes.back();
    const bool is_large = node.count.is_fixed()
                              ? costs_.overflows_own_cache(node.size() * size_of(x.dtype()))
                              : exact_quotient(node.count, rows.extent * rows.inner).has_value();
    return is_cheap && is_large;
  }

  /// Builds the whole exits in a nested graph, to be cut there.
  Values copy_into(Nest& nest, const Values& copies) const {
    std::map<Id, Value> inside;
    const auto is_mask = [&](Value x) { return is_large_mask(x); };
    for (Id id : nodes_) {
      const Node& node = graph_[id];
      Values inputs;
      for (Id input : node.inputs) {
        inputs.push_back(scores_.has_member(input) ? inside.at(input)
                         : node.prim == Prim::Dot  ? nest.imported(copies[input])
                                                   : nest.recomputed(copies[input], is_mask));
      }
      nest.graph().set_origin(node.origin);
      inside[id] = ir::rebuild(nest.graph(), node, inputs);
    }
    Values wholes;
    for (const Scores::Exit& exit : exits_) wholes.push_back(inside.at(exit.id));
    return wholes;
  }

  static Cutter new_cutter() {
    return Cutter([](Value x) { return x.prim() == Prim::DynamicSlice; });
  }

  Values in_tiles(ir::Graph& out, const Values& copies) const {
    const int64_t row_parts = row_parts_.value_or(1);
    Nest nest;
    Value rest = nest.graph().add_param({DType::I64, {}});
    Values parts = copy_into(nest, copies);
    const size_t batch_axes = scores_.axes.size() - 1;
    const Extent tiles = row_parts * heads_of(scores_);
    Extent tiles_left = tiles;
    for (size_t a = 0; a < batch_axes + (row_parts > 1 ? 1 : 0); ++a) {
      const Extent count = a < batch_axes ? 1 : scores_.axes[a].extent / row_parts;
      tiles_left = tiles_left / (scores_.axes[a].extent / count);
      const Value number = rest / tiles_left;
      rest = rest - number * tiles_left;
      Cutter cutter = new_cutter();
      for (size_t e = 0; e < exits_.size(); ++e)
        parts[e] = cutter.part(parts[e], {exits_[e].axes[a], number * count, count});
    }
    for (Value part : parts) nest.graph().add_result(ir::reshape(part, {1, -1}));
    out.set_origin(graph_[exits_.back().id].origin);
    Values wholes = ir::tiled(out, tiles, nest.imports(), nest.pruned(), Shape(parts.size(), 0));
    for (size_t e = 0; e < exits_.size(); ++e) {
      if (row_parts > 1) {
        const Axis& rows = exits_[e].axes.back();
        const Extents apart = {tiles / row_parts, row_parts, -1,
                               rows.extent / row_parts * rows.inner};
        wholes[e] = ir::transpose(ir::reshape(wholes[e], apart), {0, 2, 1, 3});
      }
      wholes[e] = ir::reshape(wholes[e], graph_[exits_[e].id].type.shape);
    }
    return wholes;
  }

  /// An exit's state in the loop over the rows, which are its middle axis if it keeps them.
  ir::Type state_type(const Scores::Exit& exit) const {
    const Node& node = graph_[exit.id];
    if (scores_.sums_rows(exit)) return node.type;
    const Axis& rows = exit.axes.back();
    return {node.type.dtype, {node.count / (rows.extent * rows.inner), rows.extent, rows.inner}};
  }

  Values in_loop(ir::Graph& out, const Values& copies) const {
    const Axis& rows = scores_.axes.back();
    const Extent row_bytes = row_bytes_ * heads_of(scores_);
    const int64_t equal_blocks = rows.extent.is_fixed() && row_bytes.is_fixed()
                                     ? costs_.parts_of_head(rows.extent.fixed(), row_bytes.fixed())
                                     : 1;
    const Extent blocks =
        equal_blocks > 1 ? equal_blocks : ceil_div(rows.extent, costs_.rows_of_scores(row_bytes));
    const Extent length = lesser(greater(ceil_div(rows.extent, blocks), 1), rows.extent);
    Nest nest;
    ir::Graph& body = nest.graph();
    const Value done = body.add_param({DType::I64, {}});
    Values states;
    Values initial = {ir::integer(out, DType::I64, 0)};
    for (const Scores::Exit& exit : exits_) {
      states.push_back(body.add_param(state_type(exit)));
      initial.push_back(ir::zeros(out, states.back().type()));
    }
    const Values wholes = copy_into(nest, copies);
    body.add_result(done + length < rows.extent);
    body.add_result(done + length);
    // The last block moves back to fit, and so may begin with rows that are done.
    const Value first = ir::minimum(done, rows.extent - length);
    Cutter cutter = new_cutter();
    const auto terms = [&](Value operand, int dimension) {
      const Value part =
          cutter.part(operand, {axis_of(operand.extents(), dimension), first, length});
      if (exact_quotient(rows.extent, length)) return part;
      // The rows are put first, where scores have them, so that this joins the kernel before it.
      const Value by_rows = ir::move_axis(part, dimension, 1);
      const Value row = ir::iota(body, DType::I64, by_rows.extents(), 1);
      return ir::move_axis(ir::select(row >= done - first, by_rows, 0), 1, dimension);
    };
    for (size_t e = 0; e < exits_.size(); ++e) {
      if (scores_.sums_rows(exits_[e])) {
        const Values operands = {terms(wholes[e].input(0), 2), terms(wholes[e].input(1), 1)};
        body.set_origin(graph_[exits_[e].id].origin);
        body.add_result(states[e] + ir::dot(operands[0], operands[1], states[e].dtype()));
        continue;
      }
      const Axis& axis = exits_[e].axes.back();
      const Value part = cutter.part(wholes[e], {axis, first, length});
      body.add_result(ir::dynamic_update(
          states[e], ir::reshape(part, {states[e].extent(0), length, axis.inner}), 1, first));
    }
    out.set_origin(graph_[exits_.back().id].origin);
    const Values last = ir::while_loop(ir::scalar(out, DType::Bool, 1), initial, nest.imports(),
                                       nest.pruned(), blocks.is_fixed() ? blocks.fixed() : -1);
    Values results;
    for (size_t e = 0; e < exits_.size(); ++e)
      results.push_back(ir::reshape(last[e + 1], graph_[exits_[e].id].type.shape));
    return results;
  }

  const ir::Graph& graph_;
  const Scores& scores_;
  const CostModel& costs_;
  std::optional<int64_t> row_parts_;
  Extent row_bytes_;
  std::vector<Id> nodes_;
  std::vector<Scores::Exit> exits_;
};

/// Adds the rounds in which scores are best computed, or none if they are best stored. The planner
/// optimises a tile's body too, so a head that is too large gets its loop then.
void add_rounds(const ir::Graph& graph, const Scores& scores, const CostModel& costs, bool in_tile,
                std::vector<Round>& rounds) {
  const std::optional<int64_t> fewest = costs.fewest_scores_to_tile(scores.work(graph));
  if (!fewest || scores.count < *fewest) return;
  const Axis& rows = scores.axes.back();
  const Extent heads = heads_of(scores);
  std::vector<std::optional<int64_t>> row_parts;
  for (int round = 0; round < scores.rounds(); ++round) {
    const Extent row_bytes = bytes_of_row(graph, scores, round, costs);
    const auto sums_rows = [&](const Scores::Exit& exit) {
      return exit.round == round && scores.sums_rows(exit);
    };
    const bool may_split = rows.extent.is_fixed() && row_bytes.is_fixed() &&
                           std::ranges::none_of(scores.exits, sums_rows);
    const int64_t parts =
        may_split ? costs.parts_of_head(rows.extent.fixed(), row_bytes.fixed()) : 1;
    if (!in_tile && heads * parts >= CostModel::fewest_heads_to_share()) {
      row_parts.emplace_back(parts);
    } else if (rows.extent > costs.rows_of_scores(row_bytes * heads)) {
      row_parts.emplace_back();
    } else {
      return;
    }
  }
  for (int round = 0; round < scores.rounds(); ++round) {
    const Round made(graph, scores, round, costs, row_parts[round]);
    if (!made.exits().empty()) rounds.push_back(made);
  }
}

/// An order for the nodes, and for the rounds, which are numbered after them. A round follows all
/// its inputs and precedes all its exits. There is no such order if two rounds need each other.
std::optional<std::vector<Id>> order_with(const ir::Graph& graph, const std::vector<Round>& rounds,
                                          const std::vector<bool>& is_kept) {
  const Id count = graph.size() + static_cast<Id>(rounds.size());
  std::vector<std::vector<Id>> needs(count);
  for (Id r = graph.size(); r < count; ++r) {
    needs[r] = rounds[r - graph.size()].inputs();
    for (const Scores::Exit& exit : rounds[r - graph.size()].exits()) needs[exit.id] = {r};
  }
  for (Id id = 0, last_effect = -1; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (!is_kept[id] || !needs[id].empty()) continue;
    needs[id] = node.inputs;
    if (last_effect >= 0 && (node.effect || node.definition >= 0)) needs[id].push_back(last_effect);
    if (node.effect) last_effect = id;
  }
  std::vector<std::vector<Id>> users(count);
  std::vector<size_t> missing(count);
  std::priority_queue<Id, std::vector<Id>, std::greater<>> ready;
  size_t wanted = 0;
  for (Id id = 0; id < count; ++id) {
    if (id < graph.size() && !is_kept[id]) continue;
    ++wanted;
    missing[id] = needs[id].size();
    for (Id need : needs[id]) users[need].push_back(id);
    if (needs[id].empty()) ready.push(id);
  }
  std::vector<Id> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (Id user : users[order.back()]) {
      if (--missing[user] == 0) ready.push(user);
    }
  }
  return order.size() == wanted ? std::optional(order) : std::nullopt;
}

}  // namespace

ir::GraphPtr tile_scores(const ir::GraphPtr& source, const CostModel& costs, bool in_tile) {
  const ir::Graph& graph = *source;
  const std::vector<Scores> found = find_scores(graph);
  std::vector<Round> rounds;
  std::vector<bool> is_kept = ir::live_nodes(graph);
  for (const Scores& scores : found) {
    const size_t before = rounds.size();
    add_rounds(graph, scores, costs, in_tile, rounds);
    if (rounds.size() == before) continue;
    for (Id id : scores.members) is_kept[id] = false;
    for (const Scores::Exit& exit : scores.exits) is_kept[exit.id] = true;
  }
  if (rounds.empty()) return source;
  const std::optional<std::vector<Id>> order = order_with(graph, rounds, is_kept);
  if (!order) return source;

  const auto out = std::make_shared<ir::Graph>();
  Values copies(graph.size());
  for (Id id : graph.params()) copies[id] = out->add_param(graph[id].type);
  for (Id id : *order) {
    if (id >= graph.size()) {
      const Round& round = rounds[id - graph.size()];
      const Values exits = round.build(*out, copies);
      for (size_t e = 0; e < exits.size(); ++e) copies[round.exits()[e].id] = exits[e];
    } else if (!copies[id].defined()) {
      copies[id] = copy_node(*out, graph[id], copies);
    }
  }
  for (Id id : graph.results()) out->add_result(copies[id]);
  for (const ir::Alias& alias : graph.aliases()) out->add_alias(alias);
  return out;
}

}  // namespace headrace::passes
