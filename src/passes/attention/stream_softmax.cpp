// The online softmax. A product's result is divided by the softmax's total, which is less work than
// dividing its operand. Long rows can then go through both products a block of keys at a time: the
// sums so far are scaled down whenever a block raises a row's maximum.
//
//   before:  y = softmax(q @ k) @ v
//   after:   for each block:  s = q @ k[block];  m' = max(m, max(s));  e = exp(s - m')
//                             total = total * exp(m - m') + sum(e)
//                             y = y * exp(m - m') + e @ v[block]
//            y = y / total
//
// A block whose weights are all zero, as a causal mask leaves half of them, gets no second product.
//
// Precondition: see passes/attention/softmax.h. Only rounding changes, and the blocks depend on the
// shapes alone.

#include <cfloat>
#include <map>

#include "ir/group.h"
#include "passes/attention/softmax.h"
#include "passes/loops/nest.h"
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

/// Some keys' part of what goes into the product. All but `values` are [batch, rows, keys].
struct Block {
  Value logits;
  Value values;
  /// For each step, its operands. The one that holds the probabilities is undefined.
  std::vector<Values> operands;
  /// If some of the keys belong to the block before: how many.
  Value repeated = {};
};

/// The operands of a softmax product, in the graph that is being built.
class Streaming {
 public:
  Streaming(const ir::Graph& old, const Scores& scores, const SoftmaxProduct& softmax,
            const Values& copies)
      : old_(old),
        scores_(scores),
        softmax_(softmax),
        copies_(copies),
        shape_(old[old[softmax.product].inputs[0]].type.shape) {}

  Value at_once() const {
    const Block block = block_of([&](Id id, int) { return copies_[id]; }, shape_[2]);
    const Values sums = sums_of(block, ir::reduce(Fn::Max, block.logits, {2}, true));
    return sums[1] * (1 / sums[0]);
  }

  Value in_blocks(ir::Graph& out, const Extent& length) const {
    const Extent& columns = softmax_.columns;
    const ir::Type result = old_[softmax_.product].type;
    const Value each_row = ir::zeros(out, {result.dtype, {shape_[0], shape_[1], 1}});
    // The maximum starts finite, so that a block of nothing but minus infinity gives zeros.
    const Values initial = {
        ir::integer(out, DType::I64, 0),
        ir::full_like(each_row, result.dtype == DType::F32 ? -FLT_MAX : -DBL_MAX), each_row,
        ir::zeros(out, result)};
    Nest nest;
    ir::Graph& body = nest.graph();
    Values state;
    for (Value x : initial) state.push_back(body.add_param(x.type()));
    // The last block moves back to fit.
    const Value first = ir::minimum(state[0], columns - length);
    Cutter cutter([](Value x) { return x.prim() == Prim::DynamicSlice; });
    const auto part = [&](Id id, int dimension) {
      const Value whole = copied_into(nest, copies_[id]);
      const Axis axis = dimension == 1 ? axis_of(whole.extents(), 1) : Axis{columns, 1};
      return cutter.part(whole, {axis, first, length});
    };
    Block block = block_of(part, length);
    if (!exact_quotient(columns, length)) block.repeated = state[0] - first;
    body.set_origin(old_[softmax_.logits].origin);
    const Value highest = ir::reduce(Fn::Max, block.logits, {2}, true);
    const Value largest = ir::maximum(state[1], highest);
    const Value fade = ir::exp(state[1] - largest);
    const Values sums = softmax_.steps.empty() ? sums_unless_zero(block, highest, largest)
                                               : sums_of(block, largest);
    for (Value x : {state[0] + length < columns, state[0] + length, largest,
                    state[2] * fade + sums[0], state[3] * fade + sums[1]})
      body.add_result(x);
    const Extent trips = ceil_div(columns, length);
    const Values last = ir::while_loop(ir::scalar(out, DType::Bool, 1), initial, nest.imports(),
                                       nest.pruned(), trips.is_fixed() ? trips.fixed() : -1);
    return last[3] * (1 / last[2]);
  }

 private:
  /// `part(id, dimension)` gives the block's part of an old node whose keys lie along that
  /// dimension of three.
  Block block_of(const std::function<Value(Id, int)>& part, const Extent& length) const {
    const auto scores = [&](Id id) {
      return ir::reshape(part(id, 2), {shape_[0], shape_[1], length});
    };
    Block block{scores(softmax_.logits), part(old_[softmax_.product].inputs[1], 1), {}};
    for (const auto& [id, linear] : softmax_.steps) {
      Values& operands = block.operands.emplace_back();
      for (Id input : old_[id].inputs)
        operands.push_back(operands.size() == linear ? Value() : scores(input));
    }
    return block;
  }

  /// The total of the block's weights, and their product with its values.
  Values sums_of(Block block, Value largest) const {
    ir::Graph& graph = largest.graph();
    graph.set_origin(old_[softmax_.probabilities].origin);
    const auto fresh = [&](Value x, int dimension) {
      if (!block.repeated.defined()) return x;
      return ir::select(ir::iota(graph, DType::I64, x.extents(), dimension) >= block.repeated, x,
                        0);
    };
    Value weights = fresh(ir::exp(block.logits - largest), 2);
    const Value total = ir::reduce(Fn::Add, weights, {2}, true);
    for (size_t s = 0; s < softmax_.steps.size(); ++s) {
      const auto& [id, linear] = softmax_.steps[s];
      block.operands[s][linear] = weights;
      weights = ir::map(old_[id].fn, block.operands[s]);
    }
    graph.set_origin(old_[softmax_.product].origin);
    return {total, ir::dot(weights, fresh(block.values, 1))};
  }

  /// Zero times a value that is not finite is NaN, so such a block is never skipped.
  Values sums_unless_zero(const Block& block, Value highest, Value largest) const {
    const double underflow = largest.dtype() == DType::F32 ? -104 : -746;
    const Value is_zero = ir::reduce_all(Fn::And, highest - largest < underflow);
    const Value skips = is_zero && ir::reduce_all(Fn::Add, block.values * 0) == 0;
    Nest nest;
    Block inner{nest.imported(block.logits), {}, {}};
    inner.values = copied_into(nest, block.values);
    if (block.repeated.defined()) inner.repeated = nest.imported(block.repeated);
    const Values sums = sums_of(inner, nest.imported(largest));
    const auto nothing = std::make_shared<ir::Graph>();
    for (Value x : nest.imports()) nothing->add_param(x.type());
    for (Value x : sums) {
      nest.graph().add_result(x);
      nothing->add_result(ir::zeros(*nothing, x.type()));
    }
    return ir::choose(skips, nest.imports(), {nest.pruned(), nothing});
  }

  /// Builds a value again in a nested graph, to be cut there: the scores with all that makes them,
  /// and whatever costs less to repeat than to store.
  Value copied_into(Nest& nest, Value outer) const {
    return nest.recomputed(outer, [&](Value x) {
      const Node& node = x.node();
      const bool is_cheap =
          node.prim == Prim::Random || (node.prim == Prim::Map && ir::cost_of(node.fn) <= 2);
      return is_member(x) || node.prim == Prim::View || node.prim == Prim::Reshape ||
             node.prim == Prim::DynamicSlice ||
             (is_cheap && exact_quotient(node.count, shape_[1] * shape_[2]).has_value());
    });
  }

  bool is_member(Value x) const {
    return std::ranges::any_of(scores_.members, [&](Id id) { return copies_[id].is(x); });
  }

  const ir::Graph& old_;
  const Scores& scores_;
  const SoftmaxProduct& softmax_;
  const Values& copies_;
  Extents shape_;  ///< Of the product's left operand.
};

}  // namespace

ir::GraphPtr stream_softmax(const ir::GraphPtr& source, const CostModel& costs) {
  const ir::Graph& graph = *source;
  std::map<Id, std::pair<Scores, SoftmaxProduct>> found;
  for (const Scores& scores : find_scores(graph)) {
    if (scores.rounds() > 1) continue;
    if (const auto softmax = softmax_product_of(graph, scores, 0))
      found.emplace(softmax->product, std::pair(scores, *softmax));
  }
  if (found.empty()) return source;

  const auto stream = [&](ir::Graph& out, Id id, const Values& copies) -> Values {
    const auto entry = found.find(id);
    if (entry == found.end()) return {};
    const auto& [scores, softmax] = entry->second;
    const Streaming streaming(graph, scores, softmax, copies);
    const std::optional<Extent> length =
        costs.keys_in_block(scores.count / softmax.columns, softmax.columns, scores.element_bytes);
    return {length ? streaming.in_blocks(out, *length) : streaming.at_once()};
  };
  return pruned(*rewrite_with_copies(graph, ir::live_nodes(graph), stream));
}

}  // namespace headrace::passes
