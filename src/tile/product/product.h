#pragma once

// What the parts of a product's schedule share: its sizes, its blocking, and the present positions
// of its loops.

#include "ir/nibbles.h"
#include "tile/emitter.h"
#include "tile/product/blocking.h"

namespace headrace::tile {

struct Span {
  Expr begin;
  Expr end;
};

/// [batches, m, k] times [batches, k, n], while its kernel is being emitted.
struct Product {
  Product(Emitter& into, Right where);

  Expr zero() const { return b.index(0); }
  Expr one() const { return b.index(1); }
  Expr lesser(Expr x, Expr y) const { return b.apply(Fn::Min, {x, y}); }
  /// The vectors across a tile.
  int vectors() const { return cut.width / lanes; }
  bool has_depth_blocks() const { return !cut.depth_blocks.is(1); }
  /// Some tiles are a row shorter than the rest. An open number of rows may be so small that tiles
  /// of every height are needed.
  int shortest_tile() const;

  /// The loops over the present block of the depth. The innermost takes `step` terms at once.
  Exprs walk_depth(const Exprs& initial, int step, const Emitter::Body& body, size_t level = 0,
                   const Index& outer = {}) const;

  Emitter& e;
  Builder& b;
  const ir::Node& node;
  const std::optional<ir::Nibbles> nibbles;
  /// Copied stands for Turned and Unpacked too.
  const Right right;
  const Extent batches, m, n, k;
  /// In a vector of sums.
  const int lanes;
  const Extents depth_loops;
  const MicroKernel kernel;
  const Blocking cut;

  // Set as the loops open.

  Index batch;
  Span tiles, strips, depth;
  Expr columns_end;
};

}  // namespace headrace::tile
