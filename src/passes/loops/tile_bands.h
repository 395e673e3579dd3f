#pragma once

// Builds one tile's share of a loop's body, or of an arm of a branch within it.

#include <map>

#include "passes/loops/tile_division.h"

namespace headrace::passes {

/// The dtype of a tile's term of a total. A 16-bit term could overflow where the total does not.
DType term_dtype(DType total);

/// Each function throws Obstacle if a tile cannot compute what is asked for.
class Bands {
 public:
  /// Gives a parameter of the old graph: whole, or the tile's part along an axis. It may decline a
  /// part, which is then taken from the whole.
  using Argument = std::function<ir::Value(int param, const std::optional<Axis>& axis)>;

  /// `tile` is the tile's number, in the graph that is being built.
  Bands(const ir::Graph& old, std::vector<bool> varies, const Positions& positions,
        const Tiling& tiling, ir::Value tile, Argument argument);

  /// A node that is the same in every tile.
  ir::Value whole(ir::Id id);
  /// The tile's part of a node.
  ir::Value banded(ir::Id id, const Axis& axis);
  /// The tile's term of a total.
  ir::Value term_of(const ir::Node& total);
  /// What a bool that follows from totals would be, if the tile's positions were all.
  ir::Value own_truth(ir::Id id);
  /// Adds the old graph's effects, which every tile repeats.
  void repeat_effects();
  /// Once the new graph has its results: refuses it if each tile would store much of the same work.
  void refuse_repeated_work() const;

 private:
  ir::Value copy(const ir::Node& node, const ir::Values& inputs);
  /// The results of a Case. One that holds the positions is banded, and one that the tile cannot
  /// compute is undefined.
  const ir::Values& branch(ir::Id id);
  bool is_branch_result(const ir::Node& node) const;

  const ir::Graph& old_;
  std::vector<bool> varies_;
  const Positions& positions_;
  const Tiling& tiling_;
  ir::Value tile_;
  Argument argument_;
  ir::Graph& out_;
  std::map<ir::Id, ir::Value> whole_;
  std::map<std::pair<ir::Id, Axis>, ir::Value> banded_;
  std::map<ir::Id, ir::Value> truths_;
  std::map<ir::Id, ir::Values> branches_;
};

}  // namespace headrace::passes
