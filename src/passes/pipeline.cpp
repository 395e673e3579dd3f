#include <cstdlib>
#include <fstream>

#include "passes/call_string_routines.h"
#include "passes/passes.h"

namespace headrace::passes {

void log_firing(std::string_view name) {
  static const char* const path = std::getenv("HEADRACE_PASS_LOG");
  if (path != nullptr) std::ofstream(path, std::ios::app) << fmt::format("{}\n", name);
}

ir::GraphPtr optimize(ir::GraphPtr graph, PassContext& context, Placement placement) {
  const bool in_tile = placement.in_tile;
  const auto step = [&](std::string_view name, ir::GraphPtr next) {
    if (next == graph) return;
    log_firing(name);
    if (context.watch) context.watch(name, *next);
    graph = std::move(next);
  };
  if (!in_tile) step("flatten_branches", flatten_branches(graph));
  step("widen_halves", widen_halves(graph));
  if (!in_tile) {
    step("skip_reorders", skip_reorders(graph));
    step("split_joins", split_joins(graph));
    step("skip_padding", skip_padding(graph));
  }
  step("keep_weights_narrow", keep_weights_narrow(graph, context));
  step("fold_constants", fold_constants(graph, context));
  if (!in_tile) step("count_loops", count_loops(graph));
  step("arrange_loops", arrange_loops(graph, in_tile));
  if (!in_tile) {
    step("sink_draws", sink_draws(graph));
    step("append_in_place", append_in_place(graph));
    step("tile_loops", tile_loops(graph, context.costs, context.loop_notes));
    step("narrow_slices", narrow_slices(graph));
    step("push_strides", push_strides(graph));
    // No pass before this one looks at the number of threads, and none after it skips any pixel.
    step("reduce_precision", reduce_precision(graph, context));
    step("shorten_exact_weights", shorten_exact_weights(graph, context));
  }
  step("tile_scores", tile_scores(graph, context.costs, in_tile));
  step("stream_softmax", stream_softmax(graph, context.costs));
  // It is taken before the passes that look at the number of threads, since it decides on sums.
  const ImageScale scale(*graph);
  if (!in_tile) {
    step("overlap_loops", overlap_loops(graph, context.costs));
    step("tile_layers", tile_layers(graph, context.costs, scale));
  }
  step("expand_convolutions", expand_convolutions(graph, context, scale, placement));
  step("shape_contractions", shape_contractions(graph));
  return call_string_routines(graph);
}

}  // namespace headrace::passes
