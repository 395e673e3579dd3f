#include "passes/passes.h"

namespace headrace::passes {

ir::GraphPtr optimize(ir::GraphPtr graph, Context& context, bool in_tile) {
  const auto step = [&](std::string_view name, ir::GraphPtr next) {
    if (next != graph && context.watch) context.watch(name, *next);
    graph = std::move(next);
  };
  step("widen_halves", widen_halves(graph));
  step("fold_constants", fold_constants(graph, context));
  step("expand_convolutions", expand_convolutions(graph, context));
  step("shape_contractions", shape_contractions(graph));
  (void)in_tile;
  return graph;
}

}  // namespace headrace::passes
