#pragma once

// Builds part of a tensor from the parts of its operands that passes/region.h names.
//
//   whole:  y = relu(x[128, 64] @ w)
//   part:   y[i : i + 8] = relu(x[i : i + 8] @ w)

#include <map>

#include "ir/build.h"
#include "passes/region.h"

namespace headrace::passes {

/// `count` positions of an axis, which all lie within it.
struct Range {
  Axis axis;
  ir::Value first;  ///< An integer scalar.
  Extent count;
  /// Above 1 only in a range that `every` gives.
  int64_t step = 1;
};

/// Every `step`-th position of an axis, from its first to its end.
Range every(ir::Graph& graph, const Axis& axis, int64_t step);

/// The range of a tensor that exists already, in the `narrowed` shape.
ir::Value take(ir::Value whole, const Range& range);

/// Gives the operand at a position: a range of it in the `narrowed` shape, or all of it.
using OperandFn = std::function<ir::Value(size_t input, const std::optional<Range>& range)>;

/// The step between the operand's positions that `part_of_node` asks for, if the node's own range
/// has `step`. It is 1 where all are needed.
int64_t operand_step(const Reach& reach, const Axis& own, int64_t step);

/// Builds a range of a node of `graph` in `out`. The node must have reaches along the range's axis,
/// and aligned ones if the range has a step and the node is no convolution.
ir::Value part_of_node(ir::Graph& out, const ir::Graph& graph, const ir::Node& node,
                       const Range& range, const OperandFn& operand);

/// Builds ranges of values in their own graph, from as far down as the reaches lead.
class Cutter {
 public:
  /// Known values, and those that `stays_whole` picks, are not computed in parts.
  explicit Cutter(std::function<bool(ir::Value)> stays_whole)
      : stays_whole_(std::move(stays_whole)) {}

  ir::Value part(ir::Value whole, const Range& range);

 private:
  std::function<bool(ir::Value)> stays_whole_;
  /// By the whole, the axis, and the first position, each with its count.
  std::multimap<std::tuple<ir::Id, Axis, ir::Id>, std::pair<Extent, ir::Value>> parts_;
};

}  // namespace headrace::passes
