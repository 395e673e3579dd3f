#include "passes/nest.h"

namespace headrace::passes {

ir::Value Nest::imported(ir::Value outer) {
  if (const auto known = known_.find(outer.id()); known != known_.end()) return known->second;
  const ir::Prim prim = outer.prim();
  if (prim != ir::Prim::Constant && prim != ir::Prim::View && prim != ir::Prim::Reshape) {
    imports_.push_back(outer);
    return known_[outer.id()] = graph_->add_param(outer.type());
  }
  const ir::Values inputs =
      prim == ir::Prim::Constant ? ir::Values() : ir::Values{imported(outer.input(0))};
  graph_->set_origin(outer.node().origin);
  return known_[outer.id()] = ir::rebuild(*graph_, outer.node(), inputs);
}

}  // namespace headrace::passes
