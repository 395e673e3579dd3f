#pragma once

// What becomes of a tile's sums. They are added up over the blocks of the depth, and then go
// through the group's elementwise work to its outputs.

#include "tile/product/product.h"

namespace headrace::tile {

class Epilogue {
 public:
  explicit Epilogue(const Product& product);

  /// Where a tile's sums wait in scratch memory.
  Expr place_of(Expr tile, Expr strip) const;
  /// Takes the sums of one block of the depth from the registers. `top` is their first row.
  void take(const Exprs& sums, Expr depth_block, const Index& top, Expr strip, Expr place) const;
  /// Follows `take`, whatever the tile's height. After the last block, it writes the outputs.
  void finish(Expr depth_block, Span rows, Expr strip, Expr place) const;

 private:
  bool suits_registers() const;
  void finish_in_registers(const Exprs& sums, const Index& top, Expr strip) const;
  void finish_from_scratch(Span rows, Expr first_column, Expr place) const;

  const Product& p_;
  Emitter& e_;
  Builder& b_;
  const Blocking& cut_;
  int scratch_;
  bool in_registers_;
};

}  // namespace headrace::tile
