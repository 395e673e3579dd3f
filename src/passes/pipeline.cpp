#include "passes/passes.h"

namespace headrace::passes {

ir::GraphPtr optimize(ir::GraphPtr graph, Context& context, bool in_tile) {
  const auto step = [&](std::string_view name, ir::GraphPtr next) {
    if (next != graph && context.watch) context.watch(name, *next);
    graph = std::move(next);
  };
  step("widen_halves", widen_halves(graph));
  step("fold_constants", fold_constants(graph, context));
  if (!in_tile) step("count_loops", count_loops(graph));
  step("arrange_loops", arrange_loops(graph, in_tile));
  if (!in_tile) {
    step("tile_loops", tile_loops(graph, context.loop_notes));
    step("narrow_slices", narrow_slices(graph));
    step("push_strides", push_strides(graph));
    if (context.workers.threads() > 1) step("overlap_loops", overlap_loops(graph));
    step("tile_layers", tile_layers(graph, context.workers.threads()));
  }
  step("expand_convolutions", expand_convolutions(graph, context));
  step("shape_contractions", shape_contractions(graph));
  return graph;
}

}  // namespace headrace::passes
