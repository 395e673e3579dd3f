#include "passes/region.h"

#include <algorithm>

namespace headrace::passes {
namespace {

using ir::Prim;

/// The reaches of one node, along an axis that one of its dimensions holds.
class Reacher {
 public:
  Reacher(const ir::Graph& graph, const ir::Node& node, const Axis& axis, int dimension)
      : graph_(graph),
        node_(node),
        axis_(axis),
        dimension_(dimension),
        reaches_(node.inputs.size()) {}

  std::optional<Reaches> find() {
    switch (node_.prim) {
      case Prim::View: return of_view();
      case Prim::Conv: return of_conv();
      case Prim::Reduce: return aligned(0, dimension_);
      case Prim::Dot:
        if (dimension_ != 2) aligned(0, dimension_);
        return dimension_ == 1 ? reaches_ : aligned(1, dimension_);
      case Prim::Pad:
        if (keeps_extent(dimension_)) return aligned(0, dimension_);
        if (node_.padding().interior[dimension_] > 0) return std::nullopt;
        return windowed(dimension_, 1, -node_.padding().low[dimension_], 1);
      case Prim::Concat:
      case Prim::DynamicSlice:
      case Prim::DynamicUpdate:
        if (dimension_ == node_.axis() && !is_repeated_in_parts()) return std::nullopt;
        for (size_t input = 0; input < node_.inputs.size(); ++input) {
          if (!shape_of(input).empty()) aligned(input, dimension_);
        }
        return reaches_;
      case Prim::Gather: {
        const int64_t past = dimension_ - node_.axis();
        const int64_t index_rank = std::ssize(shape_of(1));
        return past < 0            ? aligned(0, dimension_)
               : past < index_rank ? aligned(1, past)
                                   : aligned(0, dimension_ - index_rank + 1);
      }
      default: return std::nullopt;
    }
  }

 private:
  const Extents& shape_of(size_t input) const { return graph_[node_.inputs[input]].type.shape; }
  bool keeps_extent(int64_t source) const {
    return node_.type.shape[dimension_].is(shape_of(0)[source]);
  }

  /// Whether each part of a Concat holds the axis a whole number of times, as both halves of a
  /// vector of 2 * n hold the last axis of [2, n].
  bool is_repeated_in_parts() const {
    if (node_.prim != Prim::Concat || axis_.extent.is(1)) return false;
    const Extent stride = strides_of(node_.type.shape)[dimension_];
    return std::ranges::all_of(node_.inputs, [&](ir::Id part) {
      const Extent run = graph_[part].type.shape[dimension_] * stride;
      return exact_quotient(run, axis_.extent * axis_.inner).has_value();
    });
  }

  const Reaches& aligned(size_t input, int64_t source) {
    const Extent within = axis_.inner / strides_of(node_.type.shape)[dimension_];
    reaches_[input] = Reach{{axis_.extent, within * strides_of(shape_of(input))[source]}};
    return reaches_;
  }

  // A window moves along a whole dimension, and not along a factor of one.
  std::optional<Reaches> windowed(int64_t source, int64_t step, const Extent& offset,
                                  int64_t span) {
    if (axis_ != axis_of(node_.type.shape, dimension_)) return std::nullopt;
    reaches_[0] = Reach{axis_of(shape_of(0), static_cast<int>(source)), step, offset, span};
    return reaches_;
  }

  std::optional<Reaches> of_view() {
    const ir::ViewMap& map = node_.view();
    const int64_t source = map.axis[dimension_];
    if (source < 0) return reaches_;
    if (map.step[dimension_] == 1 && keeps_extent(source) &&
        std::ranges::count(map.axis, source) == 1)
      return aligned(0, source);
    Extent span = 1;
    for (int j = 0; j < std::ssize(map.axis); ++j) {
      if (map.axis[j] != source) continue;
      if (map.step[j] < 0) return std::nullopt;
      if (j != dimension_) span += (node_.type.shape[j] - 1) * map.step[j];
    }
    if (!span.is_fixed()) return std::nullopt;
    return windowed(source, map.step[dimension_], map.start[source], span.fixed());
  }

  std::optional<Reaches> of_conv() {
    if (dimension_ == 0) return aligned(0, 0);
    const ir::ConvSpec& spec = node_.conv();
    const size_t spatial = dimension_ - 1;
    if (spatial == spec.strides.size() || !shape_of(1)[spatial].is_fixed()) return std::nullopt;
    return windowed(dimension_, spec.strides[spatial], -spec.low[spatial],
                    (shape_of(1)[spatial].fixed() - 1) * spec.dilations[spatial] + 1);
  }

  const ir::Graph& graph_;
  const ir::Node& node_;
  const Axis& axis_;
  int dimension_;
  Reaches reaches_;
};

}  // namespace

Axis axis_of(const Extents& shape, int dimension) {
  return {shape[dimension], strides_of(shape)[dimension]};
}

int dimension_holding(const Extents& shape, const Axis& axis) {
  const Extents strides = strides_of(shape);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (!strides[d].is(0) && exact_quotient(axis.inner, strides[d]) &&
        exact_quotient(strides[d] * shape[d], axis.inner * axis.extent))
      return static_cast<int>(d);
  }
  return -1;
}

Extents narrowed(const Extents& shape, const Axis& axis, const Extent& count) {
  const int dimension = dimension_holding(shape, axis);
  if (dimension < 0) return {element_count(shape) / axis.extent / axis.inner, count, axis.inner};
  Extents result = shape;
  result[dimension] = shape[dimension] / axis.extent * count;
  return result;
}

std::optional<Reaches> reaches_of(const ir::Graph& graph, const ir::Node& node, const Axis& axis) {
  if (!ir::is_tensor_op(node.prim) || node.count.is(0) || !is_settled(graph, node))
    return std::nullopt;
  if (node.prim == Prim::Map) return Reaches(node.inputs.size(), Reach{axis});
  if (node.prim == Prim::Reshape) {
    // Counts that are equal only under a guard have no axes in common.
    if (!node.count.is(graph[node.inputs[0]].count)) return std::nullopt;
    return Reaches{Reach{axis}};
  }
  const int dimension = dimension_holding(node.type.shape, axis);
  return dimension < 0 ? std::nullopt : Reacher(graph, node, axis, dimension).find();
}

std::optional<Reaches> aligned_reaches_of(const ir::Graph& graph, const ir::Node& node,
                                          const Axis& axis) {
  std::optional<Reaches> reaches = reaches_of(graph, node, axis);
  const auto is_aligned = [&](const std::optional<Reach>& reach) {
    return !reach || reach->is_aligned_with(axis);
  };
  return reaches && std::ranges::all_of(*reaches, is_aligned) ? reaches : std::nullopt;
}

bool is_settled(const Extents& extents) {
  return std::ranges::none_of(
      extents, [](const Extent& x) { return x.depends_on_data() || x.may_be_zero(); });
}

bool is_settled(const ir::Graph& graph, const ir::Node& node) {
  if (!graph.has_open_extents()) return true;
  const auto has_settled_shape = [&](ir::Id id) { return is_settled(graph[id].type.shape); };
  if (!is_settled(ir::extents_in(node)) || !std::ranges::all_of(node.inputs, has_settled_shape))
    return false;
  return !ir::is_nested(node.prim) ||
         (!ir::first_definition_in(node) &&
          std::ranges::all_of(node.bodies(), [](const auto& body) { return is_settled(*body); }));
}

bool is_settled(const ir::Graph& graph) {
  for (ir::Id id = 0; id < graph.size(); ++id) {
    if (!is_settled(graph, graph[id])) return false;
  }
  return true;
}

}  // namespace headrace::passes
