#pragma once

// How a matrix product is cut into register tiles, cache blocks and tasks.

#include "tile/schedule.h"

namespace headrace::tile {

/// Where the tiles read the right operand.
enum class Right : uint8_t {
  Packed,   ///< A constant, packed once in panels.
  InPlace,  ///< Where it lies.
  Copied,   ///< In panels that each task copies to scratch memory.
  Turned,   ///< The same, from an operand that lies transposed.
};

/// [batches, m, k] times [batches, k, n].
struct Product {
  int64_t batches;
  int64_t m;
  int64_t n;
  Shape depth_loops;  ///< The extents whose product is k, outermost first.
  int64_t element_bytes;
  int lanes;
  Right right;
};

struct Blocking {
  int panel = 0;   ///< Columns in a panel of packed weights. It does not depend on m.
  int width = 0;   ///< Columns in a tile, and so in a strip.
  int height = 0;  ///< Rows in a tall tile.
  int64_t tiles = 0;
  int64_t strips = 0;
  bool ragged = false;  ///< Whether the last strip may be narrower.

  int64_t depth_period = 1;  ///< The depth covered by one step of the outermost depth loop.
  int64_t block_depth = 0;   ///< In such steps.
  int64_t depth_blocks = 0;

  /// A task has up to this many tiles of each of this many strips.
  int64_t block_tiles = 0;
  int64_t block_strips = 0;
  int64_t row_blocks = 0;
  /// The tasks of one group of row blocks are neighbours, and so go to one thread.
  int64_t row_groups = 1;
  double task_cycles = 0;
};

Blocking choose_blocking(const Product& product, const Options& options);

}  // namespace headrace::tile
