#include "tile/product/blocking.h"

#include <algorithm>

namespace headrace::tile {
namespace {

constexpr int64_t kBlockDepth = 1024;  // In steps of the micro-kernel.
constexpr int64_t kTasksPerThread = 20;
// This many rows take as long to multiply as their weights take to come from memory.
constexpr int64_t kOwnRows = 48;
constexpr int64_t kWidestVector = 16;
constexpr int64_t kShortestRun = 512;  // In bytes.
constexpr double kSmallestTask = 8000;

/// The vectors across a tile: as many as fit, unless fewer waste less of the last strip.
int tile_vectors(int64_t vectors, int widest) {
  if (vectors <= widest) return static_cast<int>(vectors);
  const auto cost = [&](int count) {
    return round_up(vectors, count) * (count == widest ? 20 : 21);
  };
  return std::ranges::min({widest, 3, 2}, {}, cost);
}

void choose_tile(Blocking& cut, const ProductShape& product, const Options& options) {
  const Extent& m = product.m;
  const Extent& n = product.n;
  const int widest = options.target.vector_registers >= 32 ? 4 : 2;
  const int vectors =
      n.is_fixed() ? tile_vectors(ceil_div(n.fixed(), product.lanes), widest) : widest;
  cut.panel = vectors * product.lanes;
  // Each row that is not a fixed distance from the last takes a scalar register.
  const int registers = options.target.vector_registers;
  const int for_sums =
      std::min(registers * 3 / 4, registers - vectors - product.kernel.spare_registers);
  const int tallest = std::min(for_sums / vectors, vectors == 1 ? 10 : 8);
  cut.height = m.is_fixed() ? static_cast<int>(ceil_div(m, ceil_div(m, tallest)).fixed()) : tallest;
  // A few rows take several panels at once, to keep enough sums in flight. Four keep up with the
  // second-level cache, which is quickest with one stream.
  const bool is_cached =
      (element_count(product.depth_loops) * n).typical() * product.element_bytes <=
      options.target.l2_bytes;
  const int sums = vectors == 4 && is_cached ? 4 : 8;
  const int64_t panels = std::clamp<int64_t>(sums / (cut.height * vectors), 1,
                                             n.is_fixed() ? ceil_div(n.fixed(), cut.panel) : 1);
  cut.width = static_cast<int>(panels) * cut.panel;
  cut.tiles = ceil_div(m, cut.height);
  cut.strips = ceil_div(n, cut.width);
  cut.ragged = !exact_quotient(n, cut.width);
}

// This fixes the order of the sums, so it depends on the depth alone.
void choose_depth(Blocking& cut, const Extents& loops, int terms) {
  cut.depth_period = strides_of(loops)[0];
  const Extent longest = greater(kBlockDepth * terms / cut.depth_period, 1);
  // A product of one block needs no sums in memory, which is worth a plan of its own.
  cut.depth_blocks = shown_at_most(loops[0], longest) ? 1 : ceil_div(loops[0], longest);
  cut.block_depth = ceil_div(loops[0], cut.depth_blocks);
  if (cut.depth_period.is(1)) cut.block_depth = round_up(cut.block_depth, kWidestVector);
}

/// Divides the tiles of a product whose sizes are numbers into tasks.
class Tasks {
 public:
  /// What `sizes` holds, in this order.
  enum Input : uint8_t { kBatches, kRows, kColumns, kDepth, kDepthInBlock };
  /// What the schedule has settled, which does not depend on the sizes of a call.
  struct Tile {
    int width;
    int height;
    int lanes;
    int64_t element_bytes;
    Right right;
    int terms;
  };

  Tasks(std::span<const int64_t> sizes, const Tile& tile, const Options& options)
      : sizes_(sizes),
        tile_(tile),
        tiles_(ceil_div(sizes[kRows], tile.height)),
        strips_(ceil_div(sizes[kColumns], tile.width)) {
    fit_caches(options);
    share_out(options.threads == 1 ? 1 : kTasksPerThread * options.threads);
    row_blocks = round_up(ceil_div(tiles_, block_tiles), row_groups);
    block_tiles = ceil_div(tiles_, row_blocks);
    if (sizes[kRows] > sizes[kColumns]) row_groups = row_blocks;
    block_strips = ceil_div(strips_, ceil_div(strips_, block_strips));
  }

  double cycles() const {
    const int64_t vectors = tile_.width / tile_.lanes;
    const double per_step = static_cast<double>(std::max(tile_.height, 2) * vectors) / 2;
    return static_cast<double>(block_tiles * block_strips) *
           static_cast<double>(ceil_div(sizes_[kDepth], tile_.terms) + 4) * per_step;
  }

  // As in Blocking.
  int64_t block_tiles = 0;
  int64_t block_strips = 0;
  int64_t row_blocks = 0;
  int64_t row_groups = 1;

 private:
  bool is_copied() const { return tile_.right == Right::Copied; }
  int64_t count() const {
    return sizes_[kBatches] * ceil_div(tiles_, block_tiles) * ceil_div(strips_, block_strips);
  }

  void fit_caches(const Options& options) {
    const int64_t m = sizes_[kRows];
    const int64_t strip_bytes = sizes_[kDepthInBlock] * tile_.width * tile_.element_bytes;
    // Few rows wait for their weights, which arrive soonest when they are fetched in order.
    const bool is_streamed = tile_.right == Right::Packed && m > 1 && m < 2 * kOwnRows;
    const int64_t block_bytes =
        is_streamed ? options.target.l1_bytes : options.target.l2_bytes * 2 / 5;
    block_strips =
        std::clamp<int64_t>(block_bytes / strip_bytes, 1, std::min<int64_t>(strips_, 32));
    // The kernels before and after divide their work by rows. A thread that keeps to its own rows
    // finds them in its own cache, but must stream all the weights.
    row_groups = tile_.right == Right::Packed ? options.threads : 1;
    while (row_groups > 1 && (options.threads % row_groups != 0 || m < row_groups * kOwnRows))
      --row_groups;
    block_tiles = std::min<int64_t>(ceil_div(tiles_, row_groups), is_copied() ? 64 : 40);
  }

  void share_out(int64_t wanted) {
    while (cycles() > kSmallestTask && count() < wanted) {
      // Few rows wait for their copy, which is quick only if it reads long runs of each row.
      const bool has_two_for_each_thread = kTasksPerThread * count() >= 2 * wanted;
      if (is_copied() && sizes_[kRows] < 2 * kOwnRows && has_two_for_each_thread &&
          block_strips * tile_.width * tile_.element_bytes < 2 * kShortestRun)
        break;
      const bool by_columns =
          block_strips > 1 &&
          (is_copied() || sizes_[kColumns] >= sizes_[kRows] || block_tiles == 1);
      int64_t& length = by_columns ? block_strips : block_tiles;
      // Each block of rows fetches the right operand again.
      const bool is_thin = !by_columns && length < 8;
      if (length == 1 || (is_thin && (is_copied() || 4 * count() >= wanted))) break;
      length = ceil_div(length, 2);
    }
  }

  std::span<const int64_t> sizes_;
  Tile tile_;
  int64_t tiles_;
  int64_t strips_;
};

void choose_tasks(Blocking& cut, const ProductShape& product, const Options& options) {
  const Tasks::Tile tile{cut.width,     cut.height,          product.lanes, product.element_bytes,
                         product.right, product.kernel.terms};
  const Extents sizes = {product.batches, product.m, product.n, element_count(product.depth_loops),
                         cut.block_depth * cut.depth_period};
  const auto chosen = [&](int64_t Tasks::* field) {
    return computed(sizes, [=](std::span<const int64_t> values) {
      return Tasks(values, tile, options).*field;
    });
  };
  cut.block_tiles = chosen(&Tasks::block_tiles);
  cut.block_strips = chosen(&Tasks::block_strips);
  cut.row_blocks = chosen(&Tasks::row_blocks);
  cut.row_groups = chosen(&Tasks::row_groups);
  Shape typical;
  for (const Extent& size : sizes) typical.push_back(size.typical());
  cut.task_cycles = Tasks(typical, tile, options).cycles();
}

}  // namespace

Blocking choose_blocking(const ProductShape& product, const Options& options) {
  Blocking cut;
  choose_tile(cut, product, options);
  choose_depth(cut, product.depth_loops, product.kernel.terms);
  choose_tasks(cut, product, options);
  return cut;
}

}  // namespace headrace::tile
