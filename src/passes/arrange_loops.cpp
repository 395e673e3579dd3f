// Moves work across the edge of a loop, and drops state that nothing reads.
//
//   before:  for i: h = tanh(x[i] @ w + h * exp(k))
//   after:   p = x @ w;  e = exp(k);  for i: h = tanh(p[i] + h * e)
//
// Precondition: a node moves only if it is pure and cannot fail, so that computing it for a loop
// that never runs, or computing it again, changes nothing. Checks, library code and nested graphs
// stay where they are. Random draws are pure functions of their counters.

#include <algorithm>
#include <map>

#include "ir/group.h"
#include "passes/loop.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

// Draws of this many numbers are computed where they are read.
constexpr int64_t kLargeDraw = 1 << 16;
constexpr int kLongestDraw = 48;
constexpr int64_t kShortRun = 32;
constexpr int64_t kLargestStaged = 1 << 19;
// The most elements of a product that is done for all iterations ahead of the loop.
constexpr int64_t kLargestProjection = 1 << 24;

// Whether `x` is cheap work on random draws and small tensors. `budget` counts nodes down.
bool is_drawn(Value x, int& budget, bool& has_draw) {
  if (x.node().typical_size() < kLargeDraw) return true;
  if (--budget < 0) return false;
  has_draw = has_draw || x.prim() == Prim::Random;
  const Prim prim = x.prim();
  if (prim != Prim::Random && prim != Prim::Map && prim != Prim::View && prim != Prim::Reshape &&
      prim != Prim::Concat)
    return false;
  if (!ir::is_generated(x.dtype())) return false;
  return std::ranges::all_of(x.node().inputs,
                             [&](Id id) { return is_drawn({&x.graph(), id}, budget, has_draw); });
}

class Arranger {
 public:
  Arranger(ir::Graph& out, const Loop& loop, bool in_tile)
      : out_(out),
        loop_(loop),
        in_tile_(in_tile),
        old_(loop.body),
        kept_(loop.used),
        invariant_(old_.size()),
        leaves_(old_.size()),
        drawn_(old_.size()),
        staged_(old_.size()),
        outside_(old_.size()),
        inside_(old_.size()) {}

  Values run() {
    const ir::OriginPtr origin = out_.origin();
    for (Id id = 0; id < old_.size(); ++id) classify(id);
    const std::vector<bool> live = find_live();
    Values state;
    for (size_t s = 0; s < loop_.states; ++s) {
      if (!kept_[s]) continue;
      inside_[old_.params()[s]] = body_->add_param(old_[old_.params()[s]].type);
      state.push_back(loop_.arguments[s]);
    }
    for (Id id = 0; id < old_.size(); ++id) {
      if (live[id] && !inside_[id].defined()) inside_[id] = place(id, live);
    }
    body_->add_result(inside_[old_.results()[0]]);
    for (size_t s = 0; s < loop_.states; ++s) {
      if (kept_[s]) body_->add_result(inside_[loop_.next(s)]);
    }
    out_.set_origin(origin);
    const Values last =
        ir::while_loop(loop_.proceed, state, invariants_, body_, loop_.trips, loop_.carried);
    Values results(loop_.arguments.begin(),
                   loop_.arguments.begin() + static_cast<ptrdiff_t>(loop_.states));
    for (size_t s = 0, next = 0; s < loop_.states; ++s) {
      if (kept_[s]) results[s] = last[next++];
    }
    // A rule that gives nothing keeps the old loop, so one without state gives something unread.
    return results.empty() ? Values{loop_.proceed} : results;
  }

 private:
  // Library code may fail, so it stays in the loop, which may never run.
  void classify(Id id) {
    const Node& node = old_[id];
    if (node.prim == Prim::Param) {
      const auto position = static_cast<size_t>(node.position());
      invariant_[id] = position >= loop_.states || loop_.next(position) == id;
    } else {
      invariant_[id] =
          ir::is_tensor_op(node.prim) &&
          std::ranges::all_of(node.inputs, [&](Id input) { return invariant_[input]; });
    }
    // What depends on a size that the loop changes or finds is new in every trip.
    if (loop_.first_definition && node.definition >= *loop_.first_definition)
      invariant_[id] = false;
    leaves_[id] = node.inputs.empty() && node.prim != Prim::Iota ? node.typical_size() : 0;
    for (Id input : node.inputs) leaves_[id] = std::max(leaves_[id], leaves_[input]);

    // Philox gives neighbouring numbers together. Where the steps of one path are neighbours, a
    // tile draws for all its steps at once, into memory that stays in cache.
    drawn_[id] = node.prim == Prim::Random ||
                 std::ranges::any_of(node.inputs, [&](Id input) { return drawn_[input]; });
    if (node.prim != Prim::View || !invariant_[id] || !drawn_[id] || node.count.is(1)) return;
    const ir::Strided view = ir::strided_of(old_, node);
    const Id source = ir::storage_of(old_, node.inputs[0]);
    if ((view.strides.back().typical() > 1 || view.extents.back().typical() < kShortRun) &&
        old_[source].typical_size() <= kLargestStaged)
      staged_[source] = true;
  }

  /// Whether the node is computed once, outside, and passed in.
  bool is_hoisted(Id id) const {
    const Node& node = old_[id];
    if (loop_.trips == 1 && node.prim != Prim::Param) return false;
    if (in_tile_) return invariant_[id] && (node.prim == Prim::Param || staged_[id]);
    if (!invariant_[id] || node.known || node.prim == Prim::Reshape) return false;
    if (node.prim == Prim::View)
      return node.typical_size() == leaves_[id] && !ir::strided_of(old_, node).strides.empty() &&
             ir::strided_of(old_, node).strides.back().typical() > 1;
    return node.prim == Prim::Param || node.prim == Prim::Dot || node.prim == Prim::Reduce ||
           node.typical_size() <= std::max<int64_t>(leaves_[id], 64);
  }

  /// For a product of an invariant's i-th slice with an invariant matrix: that DynamicSlice, or -1.
  Id projected_slice(Id id) const {
    const Node& node = old_[id];
    if (in_tile_ || loop_.first_definition || node.prim != Prim::Dot || !node.type.shape[0].is(1) ||
        !invariant_[node.inputs[1]])
      return -1;
    const Id slice = ir::storage_of(old_, node.inputs[0]);
    const Node& rows = old_[slice];
    if (rows.prim != Prim::DynamicSlice || rows.axis() != 0 || !rows.type.shape[0].is(1) ||
        !invariant_[rows.inputs[0]])
      return -1;
    const int64_t steps = old_[rows.inputs[0]].type.shape[0].typical();
    const bool is_tall = node.type.shape[1].typical() >= 256;
    return !is_tall && !old_[rows.inputs[0]].count.may_be_zero() &&
                   (loop_.trips < 0 || 2 * loop_.trips >= steps) &&
                   steps * node.typical_size() <= kLargestProjection
               ? slice
               : -1;
  }

  std::vector<bool> find_live() {
    std::vector<bool> live(old_.size());
    live[old_.results()[0]] = true;
    for (bool changed = true; changed;) {
      for (size_t s = 0; s < loop_.states; ++s) {
        if (invariant_[old_.params()[s]]) kept_[s] = false;
        if (kept_[s]) live[loop_.next(s)] = true;
      }
      for (Id id = old_.size(); id-- > 0;) {
        if (old_[id].effect) live[id] = true;
        if (!live[id] || is_hoisted(id)) continue;
        if (const Id slice = projected_slice(id); slice >= 0) {
          live[old_[slice].inputs[1]] = true;
        } else {
          for (Id input : old_[id].inputs) live[input] = true;
        }
      }
      changed = false;
      for (size_t s = 0; s < loop_.states; ++s) {
        const Id param = old_.params()[s];
        if (live[param] && !kept_[s] && !invariant_[param]) kept_[s] = changed = true;
      }
    }
    return live;
  }

  Value outside(Id root) {
    std::vector<Id> pending = {root};
    while (!pending.empty()) {
      const Id id = pending.back();
      const Node& node = old_[id];
      const auto missing =
          std::ranges::find_if(node.inputs, [&](Id input) { return !outside_[input].defined(); });
      if (missing != node.inputs.end()) {
        pending.push_back(*missing);
        continue;
      }
      outside_[id] = node.prim == Prim::Param ? loop_.arguments[node.position()]
                                              : copy_node(out_, node, outside_);
      pending.pop_back();
    }
    return outside_[root];
  }

  /// An outer value, as the body sees it. With `recompute`, large nodes are built again inside.
  Value imported(Value x, bool recompute) {
    if (const auto known = imports_.find({x.id(), recompute}); known != imports_.end())
      return known->second;
    Value result;
    const bool is_broadcast =
        x.prim() == Prim::View && x.node().typical_size() > x.input(0).node().typical_size();
    if (x.prim() == Prim::Constant || is_broadcast ||
        (recompute && x.node().typical_size() >= kLargeDraw)) {
      Values inputs;
      for (Id id : x.node().inputs) inputs.push_back(imported({&out_, id}, recompute));
      body_->set_origin(x.node().origin);
      result = ir::rebuild(*body_, x.node(), inputs);
    } else {
      result = body_->add_param(x.type());
      invariants_.push_back(x);
    }
    return imports_[{x.id(), recompute}] = result;
  }

  bool is_only_sliced(Id source, const std::vector<bool>& live) const {
    for (Id id = source + 1; id < old_.size(); ++id) {
      const Prim prim = old_[id].prim;
      if (!live[id] || prim == Prim::DynamicSlice || prim == Prim::View || prim == Prim::Reshape)
        continue;
      if (std::ranges::any_of(old_[id].inputs,
                              [&](Id input) { return ir::source_of(old_, input) == source; }))
        return false;
    }
    return true;
  }

  Value place(Id id, const std::vector<bool>& live) {
    const Node& node = old_[id];
    if (is_hoisted(id)) {
      const Value x = outside(id);
      int budget = kLongestDraw;
      bool has_draw = false;
      return imported(
          x, !in_tile_ && is_drawn(x, budget, has_draw) && has_draw && is_only_sliced(id, live));
    }
    const Id slice = projected_slice(id);
    if (slice < 0) return copy_node(*body_, node, inside_);
    const Value weights = outside(node.inputs[1]);
    const Value rows = outside(old_[slice].inputs[0]);
    out_.set_origin(node.origin);
    const Value all = ir::dot(ir::reshape(rows, {1, -1, weights.extent(1)}), weights);
    const Value steps =
        imported(ir::reshape(all, {rows.extent(0), node.type.shape[1], node.type.shape[2]}), false);
    return ir::dynamic_slice(steps, 0, inside_[old_[slice].inputs[1]], 1);
  }

  ir::Graph& out_;
  const Loop& loop_;
  bool in_tile_;
  const ir::Graph& old_;
  std::shared_ptr<ir::Graph> body_ = std::make_shared<ir::Graph>();
  std::vector<bool> kept_;
  std::vector<bool> invariant_;
  std::vector<int64_t> leaves_;  ///< The size of the largest stored tensor beneath each node.
  std::vector<bool> drawn_;
  std::vector<bool> staged_;
  Values outside_;
  Values inside_;
  Values invariants_;
  std::map<std::pair<Id, bool>, Value> imports_;
};

}  // namespace

ir::GraphPtr arrange_loops(const ir::GraphPtr& graph, bool in_tile) {
  return rewrite_loops(
      graph, [&](ir::Graph& out, const Loop& loop) { return Arranger(out, loop, in_tile).run(); });
}

}  // namespace headrace::passes
