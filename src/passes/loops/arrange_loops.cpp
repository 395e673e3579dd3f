// Takes out of a loop the work that every trip repeats, and drops state that nothing reads.
//
//   before:  for i: h = tanh(x[i] @ w + h * exp(k))
//   after:   p = x @ w;  e = exp(k);  for i: h = tanh(p[i] + h * e)
//
// Precondition: a node moves only if it is pure and cannot fail, so that computing it for a loop
// that never runs changes nothing. Checks, library code and nested graphs
// stay where they are. Random draws are pure functions of their counters.

#include <algorithm>
#include <map>

#include "ir/group.h"
#include "passes/loops/loop.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Value;
using ir::Values;

class Arranger {
 public:
  Arranger(ir::Graph& out, const Loop& loop, bool in_tile)
      : out_(out),
        loop_(loop),
        in_tile_(in_tile),
        old_(loop.body),
        kept_(loop.used),
        invariant_(old_.size()),
        unfolded_(unfolded_nodes(old_)),
        library_reads_(old_.size()),
        leaves_(old_.size()),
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
      if (live[id] && !inside_[id].defined()) inside_[id] = place(id);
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
    if (node.prim == Prim::Check || node.prim == Prim::Extern) {
      for (Id input : node.inputs) library_reads_[ir::storage_of(old_, input)] = true;
    }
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
    if (node.prim == Prim::Random) leaves_[id] = node.typical_size();
  }

  /// Whether the node is computed once, outside, and passed in.
  bool is_hoisted(Id id) const {
    const Node& node = old_[id];
    if (loop_.trips == 1 && node.prim != Prim::Param) return false;
    if (in_tile_) return invariant_[id] && node.prim == Prim::Param;
    if (!invariant_[id] || node.prim == Prim::Reshape) return false;
    // What library code reads is stored in any case, however much it expands its sources.
    const bool is_computed = unfolded_[id] && !node.inputs.empty() && node.prim != Prim::View;
    if (is_computed && (library_reads_[id] || node.prim == Prim::Reduce)) return true;
    if (node.known) return false;
    if (node.prim == Prim::View)
      return node.typical_size() == leaves_[id] && !ir::strided_of(old_, node).strides.empty() &&
             ir::strided_of(old_, node).strides.back().typical() > 1;
    return node.prim == Prim::Param || node.prim == Prim::Dot || node.prim == Prim::Reduce ||
           CostModel::is_worth_hoisting(node.typical_size(), leaves_[id]);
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
    return !old_[rows.inputs[0]].count.may_be_zero() &&
                   (loop_.trips < 0 || 2 * loop_.trips >= steps) &&
                   CostModel::favours_projection(node.type.shape[1].typical(),
                                                 steps * node.typical_size())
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

  /// An outer value, as the body sees it.
  Value imported(Value x) {
    if (const auto known = imports_.find(x.id()); known != imports_.end()) return known->second;
    const bool is_broadcast =
        x.prim() == Prim::View && x.node().typical_size() > x.input(0).node().typical_size();
    if (x.prim() != Prim::Constant && !is_broadcast) {
      invariants_.push_back(x);
      return imports_[x.id()] = body_->add_param(x.type());
    }
    const Values inputs = is_broadcast ? Values{imported(x.input(0))} : Values();
    body_->set_origin(x.node().origin);
    return imports_[x.id()] = ir::rebuild(*body_, x.node(), inputs);
  }

  Value place(Id id) {
    const Node& node = old_[id];
    if (is_hoisted(id)) return imported(outside(id));
    const Id slice = projected_slice(id);
    if (slice < 0) return copy_node(*body_, node, inside_);
    const Value weights = outside(node.inputs[1]);
    const Value rows = outside(old_[slice].inputs[0]);
    out_.set_origin(node.origin);
    const Value all = ir::rebuild(
        out_, node, {ir::reshape(rows, {1, -1, old_[node.inputs[0]].type.shape[2]}), weights});
    const Value steps =
        imported(ir::reshape(all, {rows.extent(0), node.type.shape[1], node.type.shape[2]}));
    return ir::dynamic_slice(steps, 0, inside_[old_[slice].inputs[1]], 1);
  }

  ir::Graph& out_;
  const Loop& loop_;
  bool in_tile_;
  const ir::Graph& old_;
  std::shared_ptr<ir::Graph> body_ = std::make_shared<ir::Graph>();
  std::vector<bool> kept_;
  std::vector<bool> invariant_;
  std::vector<bool> unfolded_;
  std::vector<bool> library_reads_;
  std::vector<int64_t> leaves_;  ///< The size of the largest stored tensor beneath each node.
  Values outside_;
  Values inside_;
  Values invariants_;
  std::map<Id, Value> imports_;
};

}  // namespace

ir::GraphPtr arrange_loops(const ir::GraphPtr& graph, bool in_tile) {
  return rewrite_loops(
      graph, [&](ir::Graph& out, const Loop& loop) { return Arranger(out, loop, in_tile).run(); });
}

}  // namespace headrace::passes
