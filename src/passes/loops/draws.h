#pragma once

// Builds part of a table of random numbers inside a loop or a tile, from that part of its draws.
//
//   whole:  table = mean + normal([252, 5000])
//   part:   table[i] = mean + normal([252, 5000])[i]      only row i is drawn
//
// Every node between the draws and the table is cut, so nothing is ever computed whole inside.
// What cannot be cut stays outside, and is computed there once.

#include <map>

#include "passes/loops/nest.h"
#include "passes/region.h"

namespace headrace::passes {

/// If each position of the axis is cheap work on its own random numbers: the axis along which those
/// lie.
std::optional<Axis> axis_of_draws(ir::Value table, const Axis& axis);

/// How many parts a Concat joins into `extent` positions, if they are few and of one shape, or else
/// 1. Antithetic draws have two.
int64_t equal_parts(const ir::Graph& graph, const ir::Node& node, const Extent& extent);
/// The same for the nearest such Concat beneath a table, through cheap work.
int64_t equal_parts_beneath(ir::Value table, const Extent& extent);

class DrawCutter {
 public:
  /// Gives the `count` positions that are wanted of a value in the nest.
  using Take = std::function<ir::Value(ir::Value whole, const Axis& axis)>;

  DrawCutter(Nest& nest, Extent count, Take take)
      : nest_(nest), count_(std::move(count)), take_(std::move(take)) {}

  /// `table` lies in the graph around the nest.
  ir::Value part(ir::Value table, const Axis& axis);

 private:
  Nest& nest_;
  Extent count_;
  Take take_;
  std::map<std::pair<ir::Id, Axis>, ir::Value> parts_;
};

}  // namespace headrace::passes
