#include "tile/product/epilogue.h"

#include <algorithm>

namespace headrace::tile {
namespace {

constexpr int64_t kManyRows = 48;
constexpr int64_t kFewSteps = 256;
constexpr size_t kShortEpilogue = 8;
// The nodes that turn a sum of integers back into a float.
constexpr size_t kRescaling = 5;

}  // namespace

Epilogue::Epilogue(const Product& product)
    : p_(product),
      e_(product.e),
      b_(product.b),
      cut_(product.cut),
      scratch_(e_.scratch(p_.kernel.sums,
                          (p_.has_depth_blocks() ? cut_.block_tiles * cut_.block_strips : 1) *
                              cut_.height * cut_.width)),
      in_registers_(suits_registers()) {}

/// After a short sum, a pass through scratch memory would be a large part of the work. The code is
/// repeated for each register, so the epilogue must be short too.
bool Epilogue::suits_registers() const {
  const std::vector<ir::Id>& members = e_.group().members;
  const auto is_light = [&](ir::Id id) {
    const ir::Node& node = e_.graph()[id];
    return &node == &p_.node || (node.prim == ir::Prim::Map && ir::cost_of(node.fn) <= 2);
  };
  return !cut_.ragged && always_at_most(p_.k, kFewSteps * p_.kernel.terms) &&
         p_.shortest_tile() == cut_.height - 1 && always_at_most(kManyRows, p_.batches * p_.m) &&
         members.size() <= kShortEpilogue + (is_float(p_.kernel.sums) ? 0 : kRescaling) &&
         std::ranges::all_of(members, is_light);
}

Expr Epilogue::place_of(Expr tile, Expr strip) const {
  if (!p_.has_depth_blocks()) return p_.zero();
  return ((tile - p_.tiles.begin) * e_.count(cut_.block_strips) + strip - p_.strips.begin) *
         b_.index(int64_t{cut_.height} * cut_.width);
}

void Epilogue::take(const Exprs& sums, Expr depth_block, const Index& top, Expr strip,
                    Expr place) const {
  if (in_registers_) return finish_in_registers(sums, top, strip);
  const Expr nothing = b_.splat(b_.literal(p_.kernel.sums, 0), p_.lanes);
  for (size_t i = 0; i < sums.size(); ++i) {
    const Expr at = place + b_.index(static_cast<int64_t>(i) * p_.lanes);
    Expr total = sums[i];
    if (p_.has_depth_blocks())
      total = total + b_.select(p_.zero() < depth_block, b_.load(scratch_, at, p_.lanes), nothing);
    b_.store(scratch_, at, total);
  }
}

void Epilogue::finish(Expr depth_block, Span rows, Expr strip, Expr place) const {
  if (in_registers_) return;
  const auto write = [&](Expr) { finish_from_scratch(rows, strip * b_.index(cut_.width), place); };
  if (!p_.has_depth_blocks()) return write(p_.zero());
  e_.when(e_.count(cut_.depth_blocks - 1) <= depth_block, write);
}

void Epilogue::finish_in_registers(const Exprs& sums, const Index& top, Expr strip) const {
  const int lanes = p_.lanes;
  // The columns depend on the anchor, so that their loads are not hoisted above the product.
  b_.when(b_.literal(DType::Bool, 1), [&](Expr anchor) {
    const Index columns = e_.indexer().run(strip * b_.index(cut_.width) + anchor, lanes,
                                           p_.n - cut_.width + lanes, lanes);
    for (int i = 0; i < std::ssize(sums); ++i) {
      const Index at = (p_.batch * p_.m + top + i / p_.vectors()) * p_.n + columns +
                       int64_t{i % p_.vectors()} * lanes;
      e_.define(e_.group().anchor, at, sums[i]);
      e_.store_outputs(at);
    }
  });
}

void Epilogue::finish_from_scratch(Span rows, Expr first_column, Expr place) const {
  const auto finish_rows = [&](Expr column, int lanes) {
    const Index columns = e_.indexer().run(column, lanes, p_.n, p_.lanes);
    b_.loop(rows.begin, rows.end, p_.one(), [&](Expr row) {
      const Index at = (p_.batch * p_.m + e_.indexer().atom(row, p_.m)) * p_.n + columns;
      Expr total = b_.load(
          scratch_, place + (column - first_column) + (row - rows.begin) * b_.index(cut_.width),
          lanes);
      if (p_.node.count.is(1)) total = b_.shuffle(total, total, {0});
      e_.define(e_.group().anchor, at, total);
      e_.store_outputs(at);
    });
  };
  const int lanes = cut_.panel % (2 * p_.lanes) == 0 ? 2 * p_.lanes : p_.lanes;
  const Expr end = p_.lesser(first_column + b_.index(cut_.width), p_.columns_end);
  const Expr whole =
      cut_.ragged ? first_column + b_.divide(end - first_column, b_.index(lanes)) * b_.index(lanes)
                  : first_column + b_.index(cut_.width);
  if (!always_at_most(p_.n, lanes - 1))
    b_.loop(first_column, whole, b_.index(lanes), [&](Expr column) { finish_rows(column, lanes); });
  if (!cut_.ragged || exact_quotient(p_.n, lanes)) return;
  b_.loop(whole, end, b_.index(p_.lanes), [&](Expr column) {
    e_.with_lanes_below(end - column, p_.lanes, [&] { finish_rows(column, p_.lanes); });
  });
}

}  // namespace headrace::tile
