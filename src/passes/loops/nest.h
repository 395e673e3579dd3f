#pragma once

#include <functional>
#include <map>

#include "ir/build.h"

namespace headrace::passes {

/// A nested graph under construction, which takes values from the graph around it.
class Nest {
 public:
  ir::Graph& graph() const { return *graph_; }
  ir::GraphPtr finished() const { return graph_; }

  /// An outer value as this graph sees it. Constants and views are built again here, so that
  /// weights are still packed and broadcasts never stored. Anything else adds a parameter.
  ir::Value imported(ir::Value outer);
  /// The same, but a view is stored outside, so that its elements are gathered only once.
  ir::Value imported_as_stored(ir::Value outer);
  /// As `imported`, but the values that `is_repeated` picks are computed again here too, so that
  /// parts can be cut from them. All calls on one nest must pick alike.
  ir::Value recomputed(ir::Value outer, const std::function<bool(ir::Value)>& is_repeated);
  /// The outer values of the parameters that `imported` has added.
  const ir::Values& imports() const { return imports_; }

  /// A copy without the nodes that no result needs, such as whole values from which parts were cut.
  ir::GraphPtr pruned() const;

  /// Runs this graph for each of `count` tiles, and joins their `part`s along the first axis. Its
  /// first parameter must be the tile's number.
  ir::Value joined_tiles(ir::Graph& outer, const Extent& count, ir::Value part);

 private:
  std::shared_ptr<ir::Graph> graph_ = std::make_shared<ir::Graph>();
  ir::Values imports_;
  std::map<ir::Id, ir::Value> known_;
  std::map<ir::Id, ir::Value> recomputed_;
};

}  // namespace headrace::passes
