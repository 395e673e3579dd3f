#include "passes/loops/nest.h"

#include "ir/group.h"
#include "passes/rewrite.h"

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

ir::Value Nest::imported_as_stored(ir::Value outer) {
  if (outer.prim() == ir::Prim::Constant) return ir::constant(*graph_, outer.node().constant());
  imports_.push_back(outer);
  return graph_->add_param(outer.type());
}

ir::Value Nest::recomputed(ir::Value outer, const std::function<bool(ir::Value)>& is_repeated) {
  if (const auto known = recomputed_.find(outer.id()); known != recomputed_.end())
    return known->second;
  if (!is_repeated(outer) || !ir::is_generated(outer.dtype())) return imported(outer);
  ir::Values inputs;
  for (ir::Id input : outer.node().inputs)
    inputs.push_back(recomputed({&outer.graph(), input}, is_repeated));
  graph_->set_origin(outer.node().origin);
  return recomputed_[outer.id()] = ir::rebuild(*graph_, outer.node(), inputs);
}

ir::GraphPtr Nest::pruned() const { return passes::pruned(*graph_); }

ir::Value Nest::joined_tiles(ir::Graph& outer, const Extent& count, ir::Value part) {
  graph_->add_result(part);
  return ir::tiled(outer, count, imports_, pruned(), {0})[0];
}

}  // namespace headrace::passes
