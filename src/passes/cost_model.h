#pragma once

// What work costs on the CPU at hand. The passes describe their choices, and this says which is
// worth taking. An answer that sets the order of a sum never depends on the number of threads, and
// says so.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/isa.h"
#include "base/sizes/extent.h"

namespace headrace::passes {

struct Cpu {
  int vector_bytes = 32;
  int vector_registers = 16;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;  ///< Of one core.
  Features features = {};
};

/// The work of some layers on an image, or on some of its rows.
struct LayerWork {
  double products = 0;  ///< Multiplications in matrix products.
  double taps = 0;      ///< Terms of depthwise convolutions and pools, which reuse no load.
  int64_t bytes = 0;    ///< Of the images between the layers.
};

/// A 3x3 convolution in float32.
struct ConvolutionWork {
  int64_t inputs;
  int64_t outputs;
  double pixels;
  /// Whether the filter is transformed once, and not in each call.
  bool has_constant_filter;
};

/// The work on each of attention's scores.
struct ScoreWork {
  int64_t element_bytes = 4;
  int passes = 0;     ///< The products and sums that write or read it.
  int64_t width = 0;  ///< The multiplications in those products.
  /// What a gradient does again if the scores are not kept: multiplications, and other steps in
  /// the units of ir::cost_of.
  int64_t repeated_width = 0;
  int64_t repeated_steps = 0;
};

/// A matrix product in each trip of a loop.
struct TripProduct {
  int64_t weights;
  int64_t element_bytes;
  int64_t rows;
};
using Trip = std::vector<TripProduct>;

/// A dense layer or a convolution, for one row or pixel of its result.
struct LayerShape {
  int64_t taps;  ///< 1 for a dense layer.
  int64_t channels;
  int64_t columns;
  /// How many pixels of the input there are for each one of the result.
  int64_t pixels_read = 1;
};

/// What bounds the size of a kernel, and so the time to compile it.
struct KernelLimits {
  static constexpr size_t kCopies = 8;  ///< Of one node, over all kernels.
  static constexpr size_t kMembers = 160;
  static constexpr size_t kMergedMembers = 120;
  static constexpr size_t kOutputs = 24;
  static constexpr size_t kStackedParts = 64;
  static constexpr int kDepth = 200;
};

/// How a long sum is split. It sets the order of the terms, so it is the same on every machine.
struct SumParts {
  static constexpr int64_t kLongSum = 16384;
  static constexpr int64_t kLength = 4096;
  /// A product with fewer outputs than this has too few tiles to share out.
  static constexpr int64_t kFewOutputs = 32768;
};

class CostModel {
 public:
  CostModel(Cpu cpu, int threads) : cpu_(cpu), threads_(threads) {}

  Features features() const { return cpu_.features; }

  // Narrow numbers. The static ones decide on answers, so they look only at the weights' shape.

  /// Whether weights that stay narrow in memory repay the code that widens and scales them.
  static bool favours_narrow_weights(const LayerShape& layer);
  /// Whether 8-bit products repay the scaling of a layer's activations and results.
  static bool favours_bytes(const LayerShape& layer);
  /// Whether this CPU multiplies a layer's bytes faster if its weights have the coarser steps of
  /// ir/headroom.h.
  bool favours_headroom(const LayerShape& layer) const;
  /// Whether a table, of embeddings or other weights, is large enough for its memory to matter.
  static bool favours_narrow_table(int64_t rows, int64_t row_length);
  /// Whether a product of so few rows spends its time reading float32 weights.
  bool waits_for_weights(int64_t rows, int64_t weights) const;
  /// Whether one instruction turns a vector of float16 into float32.
  bool widens_float16() const { return cpu_.vector_bytes * cpu_.vector_registers >= 512; }

  // Layers that run together on a few rows at a time.

  /// Whether an image of this size leaves the threads' caches before it is read.
  bool overflows_caches(double bytes) const;
  /// Whether a filter stays in cache from one tile to the next.
  bool keeps_filter(int64_t weights) const;
  bool keeps_tile(const LayerWork& tile) const;
  double cycles_whole(const LayerWork& image, double images) const;
  double cycles_in_tiles(const LayerWork& tile, double tiles) const;

  // Winograd's method. None of these depends on the number of threads.

  /// Whether there are channels enough for the transforms ever to pay.
  static bool may_repay_transforms(int64_t inputs, int64_t outputs);
  /// What a form must cost less than, to replace the direct product.
  double cost_to_beat(const ConvolutionWork& work) const;
  /// The cost, in the same unit, of `tiles` tiles with `side` outputs along each side.
  double winograd_cost(const ConvolutionWork& work, int64_t side, double tiles) const;
  /// Whether the transposed method, which adds overlapping tiles, saves enough of them.
  static bool favours_scattering(int64_t scattered_tiles, int64_t tiles);
  /// How many tiles are worth one pass over so many transformed weights, or over their gradient.
  int64_t tiles_for_weights(int64_t weights) const;
  int64_t tiles_for_gradient() const;
  /// Whether transformed images of this size are better made in so many pieces than whole.
  bool favours_pieces(double bytes, double pieces) const;

  // Fusion. None of these depends on the machine.

  /// Whether a row stays in cache between the passes of one kernel. A longer one is better shared
  /// among threads.
  static bool keeps_row(int64_t elements);
  /// Whether a reduction of so many terms would lose its threads inside another.
  static bool needs_own_threads(int64_t terms);
  /// Whether a product's left operand, which lies transposed, is read often enough to be stored the
  /// right way round, and is too large to be read across its rows.
  static bool favours_transposing(int64_t cells, int64_t columns);
  /// Whether starting a kernel costs more than so many elements do.
  static bool is_tiny(int64_t elements);
  /// Whether it is better to store draws than to make so many of them one by one, out of order.
  static bool favours_storing_draws(double read_out_of_order, int64_t draws);
  /// Whether elements that are read in runs of this length count as read in order.
  static bool is_long_run(int64_t elements);
  /// Whether a copy of a part is worth making so that the whole can be updated in place.
  static bool is_small_part(int64_t part, int64_t whole);

  // Work that moves across the edge of a loop or a branch. None of these depends on the machine.

  /// Whether an invariant is stored ahead of a loop, given the largest tensor that it comes from.
  static bool is_worth_hoisting(int64_t elements, int64_t largest_source);
  /// Whether the products of all steps are better done as one, ahead of the loop.
  static bool favours_projection(int64_t rows_in_step, int64_t elements_in_all_steps);
  /// Whether a table of draws is better drawn a row in each step than stored.
  static bool favours_drawing_by_rows(int64_t table, int64_t row);
  /// Whether running every arm of a branch, for so many instructions, beats choosing one at the
  /// cost of `copied` elements.
  static bool favours_running_all_arms(double instructions, int64_t copied);
  /// Whether compiling a kernel for a constant takes less time than the interpreter would.
  static bool repays_compiling(double operations);

  // Loops over independent positions. None of these depends on the number of threads.

  static int64_t fewest_positions_to_tile();
  /// The most positions in a tile, so that its state fits the first-level cache and there are tiles
  /// enough to share. `positions` is zero if any number may come.
  int64_t longest_tile(int64_t bytes_per_position, int64_t positions) const;
  /// The length of a tile for a loop over fewer positions than that, or 0 if it is better whole.
  /// `instructions` are those of one position in one step, and `trips` is -1 if not known.
  int64_t short_tile(int64_t positions, double instructions, int64_t trips) const;
  /// Whether tiles save more than it costs to run past a loop's exit and go back. The bytes of
  /// state and the instructions of a step are those of one position.
  bool favours_speculation(const Extent& positions, int64_t bytes, double instructions) const;
  /// Whether each tile may repeat work on `shared` elements in a step, beside its `own`.
  static bool may_repeat_in_tiles(int64_t shared, int64_t own);
  /// The most terms of totals that all tiles should record before they are combined.
  int64_t most_recorded_terms() const;

  // Attention's scores. None of these depends on the number of threads.

  /// How many scores there must be for tiles to beat storing them, if any number will do.
  std::optional<int64_t> fewest_scores_to_tile(const ScoreWork& work) const;
  bool overflows_own_cache(size_t bytes) const;
  /// The most rows of scores in one block.
  Extent rows_of_scores(const Extent& row_bytes) const;
  /// Into how many equal blocks the rows of a head divide, or 1 if no such blocks suit the cache.
  int64_t parts_of_head(int64_t rows, int64_t row_bytes) const;
  /// How many of a row's scores an online softmax holds at once.
  Extent keys_held(const Extent& keys) const;
  /// The keys in each block of an online softmax, or no value if whole rows stay in cache.
  std::optional<Extent> keys_in_block(const Extent& rows, const Extent& keys,
                                      int64_t element_bytes) const;
  /// With fewer tiles, threads do better to share each kernel.
  static int64_t fewest_heads_to_share();

  // Loops, or parts of a batch, that run side by side.

  /// Whether a trip is long enough to be worth a thread.
  bool is_worth_a_thread(const Trip& trip) const;
  /// The rows in each thread's part of a batch, or 0 if the threads do better to share each
  /// product.
  int64_t rows_for_each_thread(const Trip& trip) const;
  /// How many trips each loop should run before the threads meet.
  static int64_t trips_in_round(int64_t trips);
  /// Whether a thread for each loop beats one loop after another with each product shared out.
  bool favours_overlap(std::span<const Trip> loops, int64_t trips) const;

 private:
  int lanes() const { return cpu_.vector_bytes / 4; }
  double cycles_of(const LayerWork& work) const;
  double cycles_of(const Trip& trip, int threads) const;
  double rows_hiding_weights(bool are_constant) const;

  Cpu cpu_;
  int threads_;
};

}  // namespace headrace::passes
