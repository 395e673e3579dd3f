// A concatenation copies its parts. If it is read only by products and by slices, those can read
// the parts where they lie. A decoder joins its cache of keys to the newest key like this.
//
//   before:  keys = concat(cache, key);  s = q @ keys.T;  next = update(keys[:-1], keys[-1:], i)
//   after:   s = concat(q @ cache.T, q @ key.T);          next = update(cache, key, i)
//
// Precondition: between the concatenation and its readers lie only nodes that move elements and
// keep its axis in order. Each reader is a slice within one part, or a product that reads little
// else. Any other reader needs the copy, and then nothing changes. Only the order of a sum differs.

#include <array>

#include "ir/group.h"
#include "passes/caches/movement.h"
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

/// A tensor whose positions before `at` come from the first parts of concatenations, and whose
/// others come from their second parts.
struct Seam {
  Axis axis;
  Extent at;
  std::vector<Id> joins;

  Extent start(int side) const { return side == 0 ? 0 : at; }
  Extent length(int side) const { return side == 0 ? at : axis.extent - at; }
};

/// `x`, or the tensor from which it was cut, if it joins the slices of one in their order.
Value rejoined(Value x) {
  if (x.prim() != Prim::Concat) return x;
  const Value source(&x.graph(), ir::source_of(x.graph(), x.node().inputs[0]));
  if (!source.count().is(x.count()) || !x.extent(x.node().axis()).is_fixed()) return x;
  const Value whole = ir::reshape(source, x.extents());
  const int axis = x.node().axis();
  Extent start = 0;
  for (int i = 0; i < std::ssize(x.node().inputs); ++i) {
    const Value part = x.input(i);
    if (!ir::slice_axis(whole, axis, start, part.extent(axis)).is(part)) return x;
    start += part.extent(axis);
  }
  return whole;
}

class Splitter {
 public:
  explicit Splitter(const ir::Graph& graph)
      : graph_(graph), live_(ir::live_nodes(graph)), stays_(graph.size()), sides_(graph.size()) {}

  /// Null if there is nothing to split.
  ir::GraphPtr run() {
    while (!find_seams()) {
    }
    if (std::ranges::none_of(seams_, [](const auto& seam) { return seam.has_value(); }))
      return nullptr;
    return rewrite(graph_, live_, [&](ir::Graph& out, Id id, const Values& inputs) {
      const Value made = seams_[id] ? build_sides(out, id, inputs) : read_sides(id, inputs);
      return made.defined() ? Values{made} : Values();
    });
  }

 private:
  std::optional<Seam> seam_of_join(Id id) const {
    const Node& node = graph_[id];
    if (node.prim != Prim::Concat || node.inputs.size() != 2 || stays_[id] || node.known ||
        !is_settled(graph_, node))
      return std::nullopt;
    const Extent& at = graph_[node.inputs[0]].type.shape[node.axis()];
    return Seam{axis_of(node.type.shape, node.axis()), at, {id}};
  }

  /// The seam of a node that moves tensors whose seams line up.
  std::optional<Seam> moved_seam(const Node& node) const {
    const std::span<const Id> moved = moved_by(node);
    const auto has_seam = [&](Id input) { return seams_[input].has_value(); };
    if (moved.empty() || !std::ranges::all_of(moved, has_seam) ||
        std::ranges::any_of(std::span(node.inputs).subspan(moved.size()), has_seam))
      return std::nullopt;
    const Seam& first = *seams_[moved[0]];
    // The axis keeps its stride, unless it is a whole dimension that has moved.
    std::vector<Axis> candidates = {first.axis};
    for (int d = 0; d < std::ssize(node.type.shape); ++d) {
      if (node.type.shape[d].is(first.axis.extent))
        candidates.push_back(axis_of(node.type.shape, d));
    }
    for (const Axis& axis : candidates) {
      const std::optional<std::vector<Axis>> before = axes_before(graph_, node, axis);
      const auto lines_up = [&](Id input, const Axis& wanted) {
        return seams_[input]->axis == wanted && seams_[input]->at.is(first.at);
      };
      if (!before || !std::ranges::equal(moved, *before, lines_up)) continue;
      Seam seam{axis, first.at, {}};
      for (Id input : moved) std::ranges::copy(seams_[input]->joins, back_inserter(seam.joins));
      std::ranges::sort(seam.joins);
      seam.joins.erase(std::ranges::unique(seam.joins).begin(), seam.joins.end());
      return seam;
    }
    return std::nullopt;
  }

  int seam_dimension(Id id) const {
    return seams_[id] ? dimension_of(graph_[id].type.shape, seams_[id]->axis) : -1;
  }

  /// The side of its operand's seam within which a slice lies, or -1.
  int side_read_by(const Node& node) const {
    if (node.prim != Prim::View && node.prim != Prim::DynamicSlice) return -1;
    const int dimension = seam_dimension(node.inputs[0]);
    if (dimension < 0) return -1;
    const Seam& seam = *seams_[node.inputs[0]];
    if (node.prim == Prim::DynamicSlice) {
      const Node& start = graph_[node.inputs[1]];
      const bool is_second = node.axis() == dimension && start.prim == Prim::Size &&
                             start.size_value().is(seam.at) &&
                             node.type.shape[dimension].is(seam.length(1));
      return is_second ? 1 : -1;
    }
    const ir::ViewMap& map = node.view();
    Extent low = map.start[dimension];
    Extent high = low;
    for (size_t j = 0; j < map.axis.size(); ++j) {
      if (map.axis[j] == dimension)
        (map.step[j] < 0 ? low : high) += map.step[j] * (node.type.shape[j] - 1);
    }
    if (always_at_most(high + 1, seam.at)) return 0;
    return seam.at.is_fixed() && always_at_most(seam.at, low) ? 1 : -1;
  }

  /// The operand of a product that is better read in two parts, or -1.
  int operand_to_split(const Node& node) const {
    for (int operand = 0; node.prim == Prim::Dot && operand < 2; ++operand) {
      if (seam_dimension(node.inputs[operand]) > 0 && !seams_[node.inputs[1 - operand]] &&
          is_dominated_by(graph_, node, operand))
        return operand;
    }
    return -1;
  }

  /// Gives false if it has found a concatenation that must stay, which changes the other seams.
  bool find_seams() {
    seams_.assign(graph_.size(), std::nullopt);
    std::vector<bool> is_multiplied(graph_.size());
    bool holds = true;
    const auto keep_whole = [&](Id id) {
      if (!seams_[id]) return;
      for (Id join : seams_[id]->joins) stays_[join] = true;
      holds = false;
    };
    for (Id id = 0; id < graph_.size(); ++id) {
      if (!live_[id]) continue;
      const Node& node = graph_[id];
      seams_[id] = moved_seam(node);
      if (seams_[id] || side_read_by(node) >= 0) continue;
      if (const int operand = operand_to_split(node); operand >= 0) {
        for (Id join : seams_[node.inputs[operand]]->joins) is_multiplied[join] = true;
        continue;
      }
      for (Id input : node.inputs) keep_whole(input);
      seams_[id] = seam_of_join(id);
    }
    for (Id id : graph_.results()) keep_whole(id);
    for (Id id = 0; id < graph_.size(); ++id) {
      if (seams_[id] && seams_[id]->joins[0] == id && !is_multiplied[id]) keep_whole(id);
    }
    return holds;
  }

  /// Every reader of the node takes its sides, so the first of them merely stands in for it.
  Value build_sides(ir::Graph& out, Id id, const Values& inputs) {
    const Node& node = graph_[id];
    const Seam& seam = *seams_[id];
    for (int side : {0, 1}) {
      if (seam.joins[0] == id) {
        sides_[id][side] = inputs[side];
        continue;
      }
      const Range range{seam.axis, ir::integer(out, DType::I64, seam.start(side)),
                        seam.length(side)};
      const auto operand = [&](size_t input, const std::optional<Range>& part) {
        return part ? sides_[node.inputs[input]][side] : inputs[input];
      };
      sides_[id][side] = rejoined(part_of_node(out, graph_, node, range, operand));
    }
    return sides_[id][0];
  }

  /// Undefined if the node reads no tensor with a seam.
  Value read_sides(Id id, const Values& inputs) const {
    const Node& node = graph_[id];
    if (const int side = side_read_by(node); side >= 0) {
      const Id whole = node.inputs[0];
      if (node.prim == Prim::DynamicSlice) return sides_[whole][side];
      ir::ViewMap map = node.view();
      map.start[seam_dimension(whole)] -= seams_[whole]->start(side).fixed();
      return ir::view(sides_[whole][side], node.type.shape, std::move(map));
    }
    const int operand = operand_to_split(node);
    if (operand < 0) return {};
    const Id whole = node.inputs[operand];
    const Seam& seam = *seams_[whole];
    const int dimension = seam_dimension(whole);
    const bool is_depth = dimension == 2 - operand;
    Values products;
    for (int side : {0, 1}) {
      Value other = inputs[1 - operand];
      if (is_depth) other = ir::slice_axis(other, 1 + operand, seam.start(side), seam.length(side));
      const Value part = sides_[whole][side];
      products.push_back(operand == 0 ? ir::dot(part, other) : ir::dot(other, part));
    }
    return is_depth ? products[0] + products[1] : ir::concat(products, dimension);
  }

  const ir::Graph& graph_;
  std::vector<bool> live_;
  std::vector<bool> stays_;  ///< For each concatenation, whether it is known to be needed.
  std::vector<std::optional<Seam>> seams_;
  std::vector<std::array<Value, 2>> sides_;
};

}  // namespace

ir::GraphPtr split_joins(const ir::GraphPtr& graph) {
  bool has_join = false;
  for (Id id = 0; id < graph->size(); ++id) has_join |= (*graph)[id].prim == Prim::Concat;
  const ir::GraphPtr split = has_join ? Splitter(*graph).run() : nullptr;
  return split ? split : graph;
}

}  // namespace headrace::passes
