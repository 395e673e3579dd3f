#pragma once

// The passes over the IR. Each leaves nested graphs alone, but for those on loops; the planner
// optimises a nested graph when it comes to it.

#include <map>
#include <mutex>
#include <unordered_map>

#include "headrace/precision.h"
#include "ir/key.h"
#include "passes/convolutions/image_scale.h"
#include "passes/cost_model.h"

namespace headrace::passes {

/// Constants derived from a model's weights, by their recipe. An entry lasts while a plan holds it.
class DerivedConstants {
 public:
  /// What is done to the value that a recipe describes.
  enum class Derivation : uint8_t {
    Folded,
    Packed,
    WinogradFilter,
    Pairs,
    Bytes,
    BytesWithHeadroom,
    BalancedBytes,
    BalancedNibbles,
    TableBytes,
    BFloats,
    Halves,
    ExactType,
    ColumnSums,
    PaddedChannels,
    Levels,
    LevelsOrNibbles,
  };

  /// The constant that `make` derives from a known node. `parameter` tells apart the derivations of
  /// one kind, such as packings of different widths.
  ConstantPtr find_or_make(const ir::Graph& graph, ir::Id id, Derivation derivation,
                           int64_t parameter, const std::function<ConstantPtr()>& make);
  /// Room for weights that kernels stream. Those of middling size lie one after another in shared
  /// blocks, so that they get huge pages, and a prefetch past one runs into the next.
  Tensor room_for(DType dtype, Shape shape);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<const Constant>> made_;
  size_t sweep_at_ = 64;
  std::weak_ptr<void> block_;
  size_t block_used_ = 0;
};

/// Why each loop that is not tiled could not be, by the name of its TensorFlow node.
using LoopNotes = std::map<std::string, std::string>;

/// What the user has asked of a model's layers. Each is known by its TensorFlow node.
struct PrecisionRequest {
  Precision precision = Precision::Original;
  std::function<bool(const std::string& node)> keeps = {};
  std::function<void(const std::string& node)> note_reduced = {};
};

struct PassContext {
  DerivedConstants& derived;
  Workers& workers;
  CostModel costs = {Cpu(), workers.threads()};
  LoopNotes loop_notes = {};
  /// Receives the graph after each pass that changes it.
  std::function<void(std::string_view pass, const ir::Graph&)> watch = {};
  /// Compiles a graph and runs it once. Without it, constants that take much work are not folded.
  std::function<std::vector<Tensor>(ir::GraphPtr, std::span<const Tensor>)> compute = {};
  PrecisionRequest request = {};
  /// Derived constants that the plan must hold though it may not read them, so that the next plan
  /// finds them.
  std::vector<ConstantPtr> held = {};
};

/// Notes that a pass or another shortcut has changed something, in the file that HEADRACE_PASS_LOG
/// names. Tests read it to learn which shortcuts their programs have reached.
void log_firing(std::string_view name);

/// Where a graph runs.
struct Placement {
  /// Whether it is the body of a tile, or lies within one. Its loops have been arranged already.
  bool in_tile = false;
  /// Whether its results go to the caller or into variables, and nothing computes with them first.
  bool gives_final_results = false;
};

/// Runs every pass.
ir::GraphPtr optimize(ir::GraphPtr graph, PassContext& context, Placement placement);

/// Computes what depends only on constants, unless that would expand a fill or a broadcast.
ir::GraphPtr fold_constants(const ir::GraphPtr& graph, PassContext& context);
/// Which nodes will still be computed in each run after `fold_constants`.
std::vector<bool> unfolded_nodes(const ir::Graph& graph);
/// Computes only the slice of a tensor that is read.
ir::GraphPtr narrow_slices(const ir::GraphPtr& graph);
/// Computes only the pixels that a strided convolution reads.
ir::GraphPtr push_strides(const ir::GraphPtr& graph);
/// Works out the counters of a loop whose trips are known, and the checks on them.
ir::GraphPtr count_loops(const ir::GraphPtr& graph);
/// Drops a loop's unused state, and takes out work that every iteration repeats.
ir::GraphPtr arrange_loops(const ir::GraphPtr& graph, bool in_tile);
/// Draws each row of a table of random numbers in the trip that reads it.
ir::GraphPtr sink_draws(const ir::GraphPtr& graph);
/// Runs all the arms of a small branch and selects among their results, in nested graphs too.
ir::GraphPtr flatten_branches(const ir::GraphPtr& graph);
/// Keeps a state that grows by concatenation in a store, to which each trip appends.
ir::GraphPtr append_in_place(const ir::GraphPtr& graph);
/// Lets products and slices read the two parts of a concatenation where they lie.
ir::GraphPtr split_joins(const ir::GraphPtr& graph);
/// Reads and moves only the filled part of a state that starts as zeros and fills trip by trip.
ir::GraphPtr skip_padding(const ir::GraphPtr& graph);
/// Drops a gather that only reorders equal rows, also where each trip of a loop repeats it.
ir::GraphPtr skip_reorders(const ir::GraphPtr& graph);
/// Runs a loop over independent positions tile by tile.
ir::GraphPtr tile_loops(const ir::GraphPtr& graph, const CostModel& costs, LoopNotes& notes);
/// Computes attention's scores a head and a few rows at a time, so that they are never stored.
ir::GraphPtr tile_scores(const ir::GraphPtr& graph, const CostModel& costs, bool in_tile);
/// Divides a product with a softmax by its total, and takes long rows a block of keys at a time.
ir::GraphPtr stream_softmax(const ir::GraphPtr& source, const CostModel& costs);
/// Runs small loops that feed one another, such as stacked recurrent layers, side by side.
ir::GraphPtr overlap_loops(const ir::GraphPtr& graph, const CostModel& costs);
/// Runs neighbouring convolutions and pools a few rows at a time, where that saves memory traffic.
ir::GraphPtr tile_layers(const ir::GraphPtr& graph, const CostModel& costs,
                         const ImageScale& scale);
/// Gives products the weights of a quantised or 16-bit model in their narrow form.
ir::GraphPtr keep_weights_narrow(const ir::GraphPtr& graph, PassContext& context);
/// Runs the layers in the precision that the context asks for, in nested graphs too.
ir::GraphPtr reduce_precision(const ir::GraphPtr& graph, PassContext& context);
/// Stores float32 weights in 16 bits where that changes none of them and the product waits for
/// them.
ir::GraphPtr shorten_exact_weights(const ir::GraphPtr& graph, PassContext& context);
/// Does the contractions of 16-bit floats in float32.
ir::GraphPtr widen_halves(const ir::GraphPtr& graph);
/// Turns convolutions into products and reductions over windows.
ir::GraphPtr expand_convolutions(const ir::GraphPtr& graph, PassContext& context,
                                 const ImageScale& scale, Placement placement);
/// Splits long sums into parallel parts, and turns products with one column into reductions.
ir::GraphPtr shape_contractions(const ir::GraphPtr& graph);

}  // namespace headrace::passes
