#pragma once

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
  /// The outer values of the parameters that `imported` has added.
  const ir::Values& imports() const { return imports_; }

 private:
  std::shared_ptr<ir::Graph> graph_ = std::make_shared<ir::Graph>();
  ir::Values imports_;
  std::map<ir::Id, ir::Value> known_;
};

}  // namespace headrace::passes
