#pragma once

#include "ir/build.h"

namespace headrace::passes {

/// Builds the replacement of node `id` in `out`, on inputs that are already there: one value, or
/// one for each result of a nested node. Returning none keeps the node.
using Rule = std::function<ir::Values(ir::Graph& out, ir::Id id, const ir::Values& inputs)>;

/// A copy of the live part of `graph` with `rule` applied to each node, in order.
ir::GraphPtr rewrite(const ir::Graph& graph, const Rule& rule);
/// The same, over the nodes that `live` marks. Inputs that it does not mark are undefined.
ir::GraphPtr rewrite(const ir::Graph& graph, const std::vector<bool>& live, const Rule& rule);
/// The same, but in place of a node's inputs `rule` gets the copies of all earlier nodes, by id.
ir::GraphPtr rewrite_with_copies(const ir::Graph& graph, const std::vector<bool>& live,
                                 const Rule& rule);
/// `rewrite`, or `graph` itself if `rule` replaces nothing. It sees only the nodes for which
/// `applies` holds.
ir::GraphPtr rewrite_where(const ir::GraphPtr& graph,
                           const std::function<bool(const ir::Node&)>& applies, const Rule& rule);

/// A copy without the nodes that no result and no effect needs.
inline ir::GraphPtr pruned(const ir::Graph& graph) {
  return rewrite(graph, [](ir::Graph&, ir::Id, const ir::Values&) { return ir::Values(); });
}

/// Applies `pass` to the graphs of each While, Case and Tiled. Gives `graph` if none changes.
ir::GraphPtr rewrite_nested(const ir::GraphPtr& graph,
                            const std::function<ir::GraphPtr(const ir::GraphPtr&)>& pass);
/// What a rule gives for a nested node that it has built.
ir::Values results_of(ir::Value made);

/// For each node, how often live nodes and the results read it.
std::vector<int> count_uses(const ir::Graph& graph, const std::vector<bool>& live);

/// The views that lead from a node's source to the node, as a graph of that source.
ir::GraphPtr views_to(const ir::Graph& graph, ir::Id id);

/// Builds `node` again in `out` on the entries of `copies` for its inputs, keeping its origin.
ir::Value copy_node(ir::Graph& out, const ir::Node& node, const ir::Values& copies);

}  // namespace headrace::passes
