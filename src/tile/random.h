#pragma once

#include "ir/graph.h"
#include "tile/builder.h"

namespace headrace::tile {

/// A Philox stream, as ir::random defines it. The three values are uint64 scalars.
struct Stream {
  ir::Distribution distribution;
  DType dtype;
  Expr key;
  Expr counter_low;
  Expr counter_high;
};

/// How many values one Philox block gives: 4, or 2 for 64-bit dtypes.
int values_per_block(const Stream& stream);
/// The values at `first`, `first + 1`, and so on. The int64 scalar `first` and `lanes` are
/// multiples of `values_per_block`, so that each block is computed once. Lanes at negative
/// positions hold anything.
Expr draw_consecutive(const Stream& stream, Expr first, int lanes);
/// The value at each lane of `positions` (int64), with the same bits as `draw_consecutive` gives.
Expr draw_at(const Stream& stream, Expr positions);

}  // namespace headrace::tile
