#pragma once

// How a matrix product is cut into register tiles, cache blocks and tasks.

#include "base/micro_kernels.h"
#include "tile/schedule.h"

namespace headrace::tile {

/// Where the tiles read the right operand.
enum class Right : uint8_t {
  Packed,    ///< A constant, packed once in panels.
  InPlace,   ///< Where it lies.
  Copied,    ///< In panels that each task copies to scratch memory.
  Turned,    ///< The same, from an operand that lies transposed.
  Unpacked,  ///< The same, from packed nibbles, which take long to widen.
};

/// [batches, m, k] times [batches, k, n].
struct ProductShape {
  Extent batches;
  Extent m;
  Extent n;
  Extents depth_loops;    ///< The extents whose product is k, outermost first.
  int64_t element_bytes;  ///< Of a term of the right operand, where the tiles read it.
  int lanes;
  Right right;
  MicroKernel kernel;
};

/// The shape of a tile is compiled in. The counts are worked out at each call, if the product's
/// extents are open.
struct Blocking {
  int panel = 0;   ///< Columns in a panel of packed weights. It does not depend on m.
  int width = 0;   ///< Columns in a tile, and so in a strip.
  int height = 0;  ///< Rows in a tall tile.
  Extent tiles;
  Extent strips;
  bool ragged = false;  ///< Whether the last strip may be narrower.

  Extent depth_period = 1;  ///< The depth covered by one step of the outermost depth loop.
  Extent block_depth;       ///< In such steps.
  Extent depth_blocks;

  /// A task has up to this many tiles of each of this many strips.
  Extent block_tiles;
  Extent block_strips;
  Extent row_blocks;
  /// The tasks of one group of row blocks are neighbours, and so go to one thread.
  Extent row_groups = 1;
  double task_cycles = 0;  ///< For typical sizes.
};

Blocking choose_blocking(const ProductShape& product, const Options& options);

}  // namespace headrace::tile
