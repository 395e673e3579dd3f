#include "tile/product/register_tile.h"

#include <array>

namespace headrace::tile {
namespace {

/// The terms of one row for one step, as the scalar that every lane multiplies by.
Expr left_factor(const Product& p, const Index& at) {
  const Expr terms = p.e.value(p.node.inputs[0], at);
  return p.kernel.instruction ? p.b.bitcast(p.b.splat(terms, p.kernel.terms), DType::I32)
                              : p.b.cast(terms, p.kernel.sums);
}

Expr multiply_add(const Product& p, Expr left, Expr right, Expr sums) {
  if (p.kernel.instruction) return p.b.add_products(*p.kernel.instruction, left, right, sums);
  return is_float(p.kernel.sums) ? p.b.fma(left, right, sums) : sums + left * right;
}

}  // namespace

// The loop is not unrolled: that gains nothing measurable, and leads LLVM to spill the tile.
Exprs multiply_tile(const Product& product, const RightOperand::Reader& right, const Index& top,
                    int height) {
  const int vectors = product.vectors();
  const Expr nothing = product.b.splat(product.b.literal(product.kernel.sums, 0), product.lanes);
  const auto left_at = [&](int row, const Index& depth) {
    return left_factor(product, (product.batch * product.m + top + row) * product.k + depth);
  };
  const auto step = [&](const Index& depth, Exprs sums) {
    const Exprs columns = right(depth);
    for (int r = 0; r < height; ++r) {
      const Expr left = left_at(r, depth);
      for (int c = 0; c < vectors; ++c) {
        Expr& sum = sums[r * vectors + c];
        sum = multiply_add(product, left, columns[c], sum);
      }
    }
    return sums;
  };
  // The products of both steps are added as int16, and a product with ones then widens them.
  const auto two_steps = [&](const Index& depth, Exprs sums) {
    const Index next = depth + product.kernel.terms;
    const std::array columns = {right(depth), right(next)};
    const Expr ones = product.b.literal(DType::I32, 0x00010001);
    for (int r = 0; r < height; ++r) {
      const std::array left = {left_at(r, depth), left_at(r, next)};
      for (int c = 0; c < vectors; ++c) {
        const Expr first = multiply_add(product, left[0], columns[0][c], nothing);
        const Expr both = multiply_add(product, left[1], columns[1][c], first);
        Expr& sum = sums[r * vectors + c];
        sum = product.b.add_products(Feature::Pmaddwd, both, ones, sum);
      }
    }
    return sums;
  };
  return product.walk_depth(Exprs(static_cast<size_t>(height) * vectors, nothing),
                            product.kernel.terms,
                            product.kernel.needs_headroom ? Emitter::Body(two_steps) : step);
}

bool left_loads_follow_depth(const Product& product) {
  const ir::Graph& graph = product.e.graph();
  for (ir::Id id = product.node.inputs[0];; id = graph[id].inputs[0]) {
    const ir::Node& node = graph[id];
    if (node.prim == ir::Prim::Param) return !product.k.is(1);
    if (node.prim == ir::Prim::Reshape) continue;
    if (node.prim != ir::Prim::View) return false;
    for (size_t i = 0; i < node.type.shape.size(); ++i) {
      const bool repeats = node.view().axis[i] < 0 || node.view().step[i] == 0;
      if (repeats && !node.type.shape[i].is(1)) return false;
    }
  }
}

}  // namespace headrace::tile
