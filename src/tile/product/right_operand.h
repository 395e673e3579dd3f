#pragma once

// How a product's tiles get at the right operand: packed, in place or copied, and widened from
// whatever narrow form it has in memory.

#include "tile/product/product.h"

namespace headrace::tile {

/// One of the eight weights whose levels are in the first of `words`. The others are their steps.
Expr weight_in(const Exprs& words, int term, ir::Nibbles nibbles);

class RightOperand {
 public:
  /// Gives one of a strip's vectors at one depth, in the form that the micro-kernel multiplies.
  /// That is one value, except for whole words of nibbles: a word of levels, and that of their
  /// steps.
  using Reader = std::function<Exprs(const Index& depth, int vector)>;

  RightOperand(const Product& product, Right source);

  /// Makes the present block of the depth ready for its tiles.
  void prepare_block();
  Reader reader(Expr depth_block, Expr tile, Expr strip);
  /// Whether any of its vectors had to be put together from lanes that lie apart.
  bool is_scattered() const { return is_scattered_; }

 private:
  /// Loads one row of the operand as it lies in memory.
  using RowLoader = std::function<Expr(Expr row)>;

  Expr widened(Expr stored) const;
  Exprs words_of(ir::Nibbles nibbles, Expr depth, const RowLoader& load_row) const;
  Expr from_nibbles(ir::Nibbles nibbles, Expr depth, const RowLoader& load_row) const;
  Expr read_in_place(const Index& depth, const Index& columns, Expr column, int lanes);

  Expr copied_panel(Expr strip) const;
  void turn_panel(Expr first_column, Expr panel);
  void unpack_panel(Expr strip);

  Reader packed_reader(Expr depth_block, Expr tile, Expr strip) const;
  RowLoader packed_rows(Expr start) const;
  Exprs packed_columns(Expr strip) const;
  std::function<void(Expr)> prefetcher(Expr depth_block, Expr tile, Expr panel) const;

  const Product& p_;
  Emitter& e_;
  Builder& b_;
  const Blocking& cut_;
  ir::Id operand_;
  /// The rows of one matrix in memory. Nibbles take fewer than the depth.
  Extent rows_;
  Right source_;
  int packed_ = -1;
  int copy_ = -1;
  bool is_scattered_ = false;
};

}  // namespace headrace::tile
