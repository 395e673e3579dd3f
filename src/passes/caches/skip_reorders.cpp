// To reorder rows that are all equal changes nothing. Beam search reorders every cache in each
// step, also the encoder's keys and values, which are the same for all beams.
//
//   before:  keys = repeat(x, beams) @ w;  while ...: { use(keys);  keys = keys[best_beams] }
//   after:   keys = repeat(x, beams) @ w;  while ...: use(keys)
//
// Precondition: passes/region.h leads from the gathered axis to broadcasts alone, and each index
// stays within its own group of equal rows. The check of the indices stays.

#include <map>

#include "base/elements.h"
#include "ir/group.h"
#include "ir/key.h"
#include "passes/loops/loop.h"
#include "passes/passes.h"
#include "passes/region.h"
#include "passes/rewrite.h"
#include "reference/interpreter.h"

namespace headrace::passes {
namespace {

using ir::Fn;
using ir::Id;
using ir::Node;
using ir::Prim;
using ir::Values;

// These bound the work of a proof.
constexpr int kLongestChain = 64;
constexpr int64_t kMostIndices = 4096;

bool is_map(const Node& node, Fn fn) { return node.prim == Prim::Map && node.fn == fn; }

/// Whether a node is known and small, and its element at each position is what `wanted` gives.
bool holds(const ir::Graph& graph, Id id, const std::function<int64_t(int64_t)>& wanted) {
  const Id source = ir::source_of(graph, id);
  if (!graph[id].known || graph[id].size() > kMostIndices || ir::is_versioned(graph, id))
    return false;
  for (Id step : ir::nodes_beneath(graph, source)) {
    if (!ir::is_pointwise(graph[step].prim) || graph[step].size() > kMostIndices) return false;
  }
  const Shape elements = to_ints(reference::value_of(graph, id));
  for (int64_t i = 0; i < std::ssize(elements); ++i) {
    if (elements[i] != wanted(i)) return false;
  }
  return true;
}

/// Whether each row of indices is `clamp(..., 0, width - 1)` plus the position of its first.
bool stay_in_their_rows(const ir::Graph& graph, const Node& indices) {
  if (!is_map(indices, Fn::Add) || !indices.type.shape.is_fixed()) return false;
  const int64_t width = indices.shape().back();
  const Node& upper = graph[indices.inputs[0]];
  if (!is_map(upper, Fn::Min) || !is_map(graph[upper.inputs[0]], Fn::Max)) return false;
  return holds(graph, graph[upper.inputs[0]].inputs[1], [](int64_t) { return 0; }) &&
         holds(graph, upper.inputs[1], [&](int64_t) { return width - 1; }) &&
         holds(graph, indices.inputs[1], [&](int64_t i) { return i / width * width; });
}

/// If a node gives as many rows as it takes: the axis within which it picks them.
std::optional<Axis> reordered_axis(const ir::Graph& graph, const Node& node) {
  if (node.prim != Prim::Gather || !is_settled(graph, node)) return std::nullopt;
  const Axis whole = axis_of(graph[node.inputs[0]].type.shape, node.axis());
  const Node& indices = graph[node.inputs[1]];
  if (!indices.count.is(whole.extent)) return std::nullopt;
  return stay_in_their_rows(graph, indices) ? Axis{indices.type.shape.back(), whole.inner} : whole;
}

class Repeats {
 public:
  explicit Repeats(const ir::Graph& graph) : graph_(graph) {}

  /// Whether a tensor is the same at each position of an axis.
  bool along(Id id, const Axis& axis, int depth = 0) {
    if (const auto known = answers_.find({id, axis}); known != answers_.end()) return known->second;
    const Node& node = graph_[id];
    const std::optional<Reaches> reaches = aligned_reaches_of(graph_, node, axis);
    bool repeats = reaches && depth < kLongestChain;
    for (size_t i = 0; repeats && i < node.inputs.size(); ++i) {
      if (const std::optional<Reach>& reach = (*reaches)[i])
        repeats = along(node.inputs[i], reach->axis, depth + 1);
    }
    return answers_[{id, axis}] = repeats;
  }

 private:
  const ir::Graph& graph_;
  std::map<std::pair<Id, Axis>, bool> answers_;
};

ir::GraphPtr skip_in_graph(const ir::GraphPtr& graph) {
  Repeats repeats(*graph);
  const auto changes_nothing = [&](const Node& node) {
    const std::optional<Axis> axis = reordered_axis(*graph, node);
    return axis && repeats.along(node.inputs[0], *axis);
  };
  return rewrite_where(graph, changes_nothing, [&](ir::Graph&, Id id, const Values& inputs) {
    return Values{ir::reshape(inputs[0], (*graph)[id].type.shape)};
  });
}

Values skip_in_loop(ir::Graph& out, const Loop& loop) {
  const ir::Graph& old = loop.body;
  Repeats repeats(out);
  std::vector<bool> is_skipped(old.size());
  for (size_t s = 0; s < loop.states; ++s) {
    const Id next = ir::storage_of(old, loop.next(s));
    const std::optional<Axis> axis = reordered_axis(old, old[next]);
    if (axis && ir::storage_of(old, old[next].inputs[0]) == old.params()[s] &&
        old[loop.next(s)].type == loop.arguments[s].type() &&
        repeats.along(loop.arguments[s].id(), *axis))
      is_skipped[next] = true;
  }
  if (std::ranges::count(is_skipped, true) == 0) return {};
  const ir::GraphPtr body = rewrite(old, [&](ir::Graph&, Id id, const Values& inputs) {
    return is_skipped[id] ? Values{ir::reshape(inputs[0], old[id].type.shape)} : Values();
  });
  const auto invariants = loop.arguments.begin() + static_cast<ptrdiff_t>(loop.states);
  return ir::while_loop(loop.proceed, {loop.arguments.begin(), invariants},
                        {invariants, loop.arguments.end()}, body, loop.trips, loop.carried);
}

}  // namespace

ir::GraphPtr skip_reorders(const ir::GraphPtr& graph) {
  return rewrite_loops(skip_in_graph(graph), skip_in_loop);
}

}  // namespace headrace::passes
