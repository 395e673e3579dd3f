#include "passes/attention/scores.h"

#include "ir/nibbles.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/group.h"

namespace headrace::passes {
namespace {

using ir::Id;
using ir::Node;
using ir::Prim;
using Axes = std::vector<Axis>;

bool moves_or_maps(const Node& node) {
  return node.prim == Prim::Map || node.prim == Prim::View || node.prim == Prim::Reshape;
}

/// The extent of a product that is neither of the two which the scores have.
Extent width_of(const ir::Graph& graph, const Node& product, const Extent& scores) {
  const Node& left = graph[product.inputs[0]];
  if (product.count.is(scores)) return left.type.shape[2];
  return product.type.shape[left.count.is(scores) ? 2 : 1];
}

/// What is known of the whole graph.
struct Survey {
  explicit Survey(const ir::Graph& source)
      : graph(source),
        users(source.size()),
        product(source.size(), -1),
        is_result(source.size()),
        is_seen(source.size()) {
    const std::vector<bool> live = ir::live_nodes(graph);
    for (Id id : graph.results()) is_result[id] = true;
    for (Id id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      is_seen[id] = !live[id];
      if (!live[id]) continue;
      if (node.prim == Prim::Dot && !graph[node.inputs[1]].known) product[id] = id;
      for (Id input : node.inputs) {
        users[input].push_back(id);
        if (moves_or_maps(node) || node.prim == Prim::Reduce)
          product[id] = std::max(product[id], product[input]);
      }
    }
  }

  const ir::Graph& graph;
  std::vector<std::vector<Id>> users;
  /// The last product without weights from which the node follows with no other between, or -1.
  std::vector<Id> product;
  std::vector<bool> is_result;
  std::vector<bool> is_seen;
};

/// Spreads from a tensor whose rows are reduced, to all that belongs with it.
class Search {
 public:
  Search(Survey& survey, Id start)
      : survey_(survey), graph_(survey.graph), start_(start), count_(graph_[start].count) {}

  std::optional<Scores> run() {
    const Axes axes = starting_axes();
    if (axes.empty()) return std::nullopt;
    join(start_, axes);
    while (!pending_.empty() && !is_blocked_) {
      const Id id = pending_.back();
      pending_.pop_back();
      visit_inputs(id);
      if (graph_[id].count.is(count_)) visit_users(id);
    }
    Scores scores{axes, count_, static_cast<int64_t>(size_of(graph_[start_].type.dtype))};
    for (const auto& [id, own] : members_) {
      scores.members.push_back(id);
      const auto is_outside = [&](Id user) {
        return !members_.contains(user) && !products_.contains(user);
      };
      if (survey_.is_result[id] || std::ranges::any_of(survey_.users[id], is_outside)) {
        is_blocked_ = is_blocked_ || graph_[id].count.is(count_);
        scores.exits.push_back({id, own});
      }
    }
    for (const auto& [id, own] : products_) {
      is_blocked_ = is_blocked_ || members_.contains(id);
      scores.exits.push_back({id, own});
    }
    const auto is_orderly = [&](const Scores::Exit& exit) { return has_batch_first(exit, axes); };
    if (is_blocked_ || products_.empty() || !std::ranges::all_of(scores.exits, is_orderly))
      return std::nullopt;
    count_rounds(scores);
    return scores;
  }

 private:
  /// The batch is that of the product beneath, in the dimensions that the start has for it.
  Axes starting_axes() const {
    const Node& product = graph_[survey_.product[start_]];
    const Extents& shape = graph_[start_].type.shape;
    const int last = static_cast<int>(shape.size()) - 1;
    if (!product.count.is(count_) || last < 1 || shape[last - 1].is(1) || !is_settled(shape))
      return {};
    const Extent& batch = product.type.shape[0];
    Axes axes;
    Extent covered = 1;
    for (int d = 0; d < last - 1 && !covered.is(batch); ++d) {
      if (!shape[d].is(1)) axes.push_back(axis_of(shape, d));
      covered *= shape[d];
    }
    if (covered.is(batch)) {
      axes.push_back(axis_of(shape, last - 1));
      return axes;
    }
    const Extent matrix = product.type.shape[1] * product.type.shape[2];
    const std::optional<Extent> rows = exact_quotient(matrix, shape[last]);
    return rows ? Axes{{batch, matrix}, {*rows, shape[last]}} : Axes();
  }

  void join(Id id, const Axes& axes) {
    const auto [entry, is_new] = members_.try_emplace(id, axes);
    // What an earlier search has met is either taken, or has been found to be blocked.
    is_blocked_ = is_blocked_ || entry->second != axes || (is_new && survey_.is_seen[id]) ||
                  !ir::is_generated(graph_[id].type.dtype);
    survey_.is_seen[id] = true;
    if (is_new) pending_.push_back(id);
  }

  /// The axis of an operand that follows an axis of its user, if one does.
  std::optional<Axis> below(const Node& user, size_t input, const Axis& axis) const {
    const std::optional<Reaches> reaches = aligned_reaches_of(graph_, user, axis);
    return reaches && (*reaches)[input] ? std::optional((*reaches)[input]->axis) : std::nullopt;
  }

  /// The other way round.
  std::optional<Axis> above(const Node& user, size_t input, const Axis& axis) const {
    if (below(user, input, axis) == axis) return axis;
    const Extents& source = graph_[user.inputs[input]].type.shape;
    const int dimension = dimension_holding(source, axis);
    if (dimension < 0) return std::nullopt;
    const Extent within = axis.inner / strides_of(source)[dimension];
    for (const Extent& stride : strides_of(user.type.shape)) {
      Axis candidate{axis.extent, within * stride};
      if (below(user, input, candidate) == axis) return candidate;
    }
    return std::nullopt;
  }

  void visit_inputs(Id id) {
    const Node& node = graph_[id];
    const Axes& axes = members_.at(id);
    for (const Axis& axis : axes)
      is_blocked_ = is_blocked_ || !aligned_reaches_of(graph_, node, axis);
    if (node.prim == Prim::Dot) {
      is_blocked_ = is_blocked_ || !node.count.is(count_) || !is_batched(node, axes);
      return;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (survey_.product[node.inputs[i]] < 0) continue;
      Axes inner;
      for (const Axis& axis : axes) {
        if (const std::optional<Axis> found = below(node, i, axis)) inner.push_back(*found);
      }
      if (inner.size() == axes.size()) join(node.inputs[i], inner);
    }
  }

  void visit_users(Id id) {
    const Axes& axes = members_.at(id);
    is_blocked_ = is_blocked_ || survey_.is_result[id];
    for (Id user : survey_.users[id]) {
      const Node& node = graph_[user];
      const auto input =
          static_cast<size_t>(std::ranges::find(node.inputs, id) - node.inputs.begin());
      Axes outer;
      for (const Axis& axis : axes) {
        if (const std::optional<Axis> found = above(node, input, axis)) outer.push_back(*found);
      }
      if (node.prim == Prim::Dot) {
        const Axis depth = axis_of(graph_[id].type.shape, input == 0 ? 2 : 1);
        const bool sums_rows =
            !ir::nibbles_of(node) && outer.size() + 1 == axes.size() && axes.back() == depth;
        // A product of two members would need a part of one and the whole of the other.
        is_blocked_ = is_blocked_ || !products_.try_emplace(user, outer).second ||
                      node.inputs[0] == node.inputs[1] ||
                      (outer.size() < axes.size() && !sums_rows) || !is_batched(node, outer);
      } else if (outer.size() == axes.size() &&
                 (moves_or_maps(node) || node.prim == Prim::Reduce)) {
        join(user, outer);
      } else {
        is_blocked_ = true;
      }
    }
  }

  /// Whether the batch's axes divide both operands of a product, and its width is a number.
  bool is_batched(const Node& product, const Axes& axes) const {
    const size_t batch_axes = members_.at(start_).size() - 1;
    for (size_t a = 0; a < batch_axes; ++a) {
      if (a >= axes.size() || dimension_holding(product.type.shape, axes[a]) != 0) return false;
    }
    return width_of(graph_, product, count_).is_fixed();
  }

  /// Whether the parts of an exit lie one after another, so that tiles can be joined.
  bool has_batch_first(const Scores::Exit& exit, const Axes& axes) const {
    Extent count = graph_[exit.id].count;
    for (size_t a = 0; a + 1 < axes.size(); ++a) {
      if (a >= exit.axes.size() || !count.is(exit.axes[a].extent * exit.axes[a].inner))
        return false;
      count = exit.axes[a].inner;
    }
    return true;
  }

  void count_rounds(Scores& scores) const {
    const Id first = scores.members.front();
    const Id last = std::max(scores.members.back(), products_.rbegin()->first);
    std::vector<int> rounds(last - first + 1);
    for (Id id = first; id <= last; ++id) {
      const bool is_inside = members_.contains(id) || products_.contains(id);
      for (Id input : graph_[id].inputs) {
        if (input < first) continue;
        const bool leaves = products_.contains(input) || (members_.contains(input) && !is_inside);
        rounds[id - first] = std::max(rounds[id - first], rounds[input - first] + (leaves ? 1 : 0));
      }
    }
    for (Scores::Exit& exit : scores.exits) exit.round = rounds[exit.id - first];
  }

  Survey& survey_;
  const ir::Graph& graph_;
  Id start_;
  Extent count_;
  std::map<Id, Axes> members_;
  std::map<Id, Axes> products_;  ///< Those that read a member.
  std::vector<Id> pending_;
  bool is_blocked_ = false;
};

}  // namespace

bool Scores::has_member(Id id) const { return std::ranges::binary_search(members, id); }

int Scores::rounds() const { return std::ranges::max(exits, {}, &Exit::round).round + 1; }

std::vector<Id> Scores::nodes_of_round(const ir::Graph& graph, int round) const {
  std::set<Id, std::greater<>> needed;
  for (const Exit& exit : exits) {
    if (exit.round == round) needed.insert(exit.id);
  }
  for (Id id : needed) {
    for (Id input : graph[id].inputs) {
      if (has_member(input)) needed.insert(input);
    }
  }
  return {needed.rbegin(), needed.rend()};
}

ScoreWork Scores::work(const ir::Graph& graph) const {
  ScoreWork work{.element_bytes = element_bytes};
  std::set<Id> computed;
  for (int round = 0; round < rounds(); ++round) {
    for (Id id : nodes_of_round(graph, round)) {
      const Node& node = graph[id];
      const bool is_repeated = !computed.insert(id).second;
      const int64_t width = node.prim == Prim::Dot ? width_of(graph, node, count).fixed() : 0;
      work.width += width;
      if (is_repeated) {
        work.repeated_width += width;
        if (node.prim == Prim::Map && node.count.is(count))
          work.repeated_steps += ir::cost_of(node.fn);
      } else if (node.prim == Prim::Dot || node.prim == Prim::Reduce) {
        ++work.passes;
      }
    }
  }
  return work;
}

std::vector<Scores> find_scores(const ir::Graph& graph) {
  Survey survey(graph);
  std::vector<Scores> found;
  for (Id id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.prim != Prim::Reduce || node.reduced_axes() != 1 || survey.is_seen[id] ||
        survey.product[id] < 0)
      continue;
    if (std::optional<Scores> scores = Search(survey, node.inputs[0]).run())
      found.push_back(*std::move(scores));
  }
  return found;
}

}  // namespace headrace::passes
