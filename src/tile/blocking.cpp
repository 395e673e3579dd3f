#include "tile/blocking.h"

#include <algorithm>

namespace headrace::tile {
namespace {

constexpr int64_t kBlockDepth = 1024;
constexpr int64_t kTasksPerThread = 20;
// This many rows take as long to multiply as their weights take to come from memory.
constexpr int64_t kOwnRows = 48;
constexpr int64_t kWidestVector = 16;
constexpr double kSmallestTask = 8000;

/// The vectors across a tile: as many as fit, unless fewer waste less of the last strip.
int tile_vectors(int64_t vectors, int widest) {
  if (vectors <= widest) return static_cast<int>(vectors);
  const auto cost = [&](int count) {
    return round_up(vectors, count) * (count == widest ? 20 : 21);
  };
  return std::ranges::min({widest, 3, 2}, {}, cost);
}

void choose_tile(Blocking& cut, const Product& product, const Options& options) {
  const int64_t m = product.m;
  const int64_t n = product.n;
  const bool fixed_width = product.right == Right::Packed || !options.general;
  const int widest = options.target.vector_registers >= 32 ? 4 : 2;
  const int vectors = fixed_width ? tile_vectors(ceil_div(n, product.lanes), widest) : widest;
  cut.panel = vectors * product.lanes;
  // Each row that is not a fixed distance from the last takes a scalar register.
  const int tallest =
      std::min(options.target.vector_registers * 3 / 4 / vectors, vectors == 1 ? 10 : 8);
  cut.height = static_cast<int>(m == 1            ? 1
                                : options.general ? tallest
                                                  : ceil_div(m, ceil_div(m, tallest)));
  // A few rows take several panels at once, to keep enough sums in flight. Four keep up with the
  // second-level cache, which is quickest with one stream.
  const bool is_cached =
      element_count(product.depth_loops) * n * product.element_bytes <= options.target.l2_bytes;
  const int sums = vectors == 4 && is_cached ? 4 : 8;
  const int64_t panels = std::clamp<int64_t>(sums / (cut.height * vectors), 1,
                                             fixed_width ? ceil_div(n, cut.panel) : 1);
  cut.width = static_cast<int>(panels) * cut.panel;
  cut.tiles = ceil_div(m, cut.height);
  cut.strips = ceil_div(n, cut.width);
  cut.ragged = n % cut.width != 0 || !fixed_width;
}

// This fixes the order of the sums, so it depends on the depth alone.
void choose_depth(Blocking& cut, const Shape& loops) {
  cut.depth_period = strides_of(loops)[0];
  cut.depth_blocks = ceil_div(loops[0], std::max<int64_t>(kBlockDepth / cut.depth_period, 1));
  cut.block_depth = ceil_div(loops[0], cut.depth_blocks);
  if (cut.depth_period == 1) cut.block_depth = round_up(cut.block_depth, kWidestVector);
}

// The kernels before and after divide their work by rows. A thread that keeps to its own rows finds
// them in its own cache, but must stream all the weights.
int64_t threads_with_own_rows(const Product& product, int threads) {
  int64_t groups = product.right == Right::Packed ? threads : 1;
  while (groups > 1 && (threads % groups != 0 || product.m < groups * kOwnRows)) --groups;
  return groups;
}

double task_cycles(const Blocking& cut, const Product& product) {
  const int64_t vectors = cut.width / product.lanes;
  const double per_step = static_cast<double>(std::max(cut.height, 2) * vectors) / 2;
  return static_cast<double>(cut.block_tiles * cut.block_strips) *
         static_cast<double>(element_count(product.depth_loops) + 4) * per_step;
}

void choose_tasks(Blocking& cut, const Product& product, const Options& options) {
  const bool is_copied = product.right == Right::Copied;
  const int64_t strip_bytes =
      cut.block_depth * cut.depth_period * cut.width * product.element_bytes;
  // Few rows wait for their weights, which arrive soonest when they are fetched in order.
  const bool is_streamed =
      product.right == Right::Packed && product.m > 1 && product.m < 2 * kOwnRows;
  const int64_t block_bytes =
      is_streamed ? options.target.l1_bytes : options.target.l2_bytes * 2 / 5;
  cut.block_strips =
      std::clamp<int64_t>(block_bytes / strip_bytes, 1, std::min<int64_t>(cut.strips, 32));
  cut.row_groups = threads_with_own_rows(product, options.threads);
  cut.block_tiles = std::min<int64_t>(ceil_div(cut.tiles, cut.row_groups), is_copied ? 64 : 40);

  const int64_t wanted = options.threads == 1 ? 1 : kTasksPerThread * options.threads;
  const auto tasks = [&] {
    return product.batches * ceil_div(cut.tiles, cut.block_tiles) *
           ceil_div(cut.strips, cut.block_strips);
  };
  while (tasks() < wanted && task_cycles(cut, product) > kSmallestTask) {
    const bool by_columns =
        cut.block_strips > 1 && (is_copied || product.n >= product.m || cut.block_tiles == 1);
    int64_t& length = by_columns ? cut.block_strips : cut.block_tiles;
    // Each block of rows fetches the right operand again.
    const bool is_thin = !by_columns && length < 8;
    if (length == 1 || (is_thin && (is_copied || 4 * tasks() >= wanted))) break;
    length = ceil_div(length, 2);
  }
  cut.row_blocks = round_up(ceil_div(cut.tiles, cut.block_tiles), cut.row_groups);
  cut.block_tiles = ceil_div(cut.tiles, cut.row_blocks);
  if (product.m > product.n) cut.row_groups = cut.row_blocks;
  cut.block_strips = ceil_div(cut.strips, ceil_div(cut.strips, cut.block_strips));
  cut.task_cycles = task_cycles(cut, product);
}

}  // namespace

Blocking choose_blocking(const Product& product, const Options& options) {
  Blocking cut;
  choose_tile(cut, product, options);
  choose_depth(cut, product.depth_loops);
  choose_tasks(cut, product, options);
  return cut;
}

}  // namespace headrace::tile
