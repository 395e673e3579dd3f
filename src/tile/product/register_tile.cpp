#include "tile/product/register_tile.h"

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
  const auto step = [&](const Index& depth, Exprs sums) {
    const Exprs columns = right(depth);
    for (int r = 0; r < height; ++r) {
      const Expr left =
          left_factor(product, (product.batch * product.m + top + r) * product.k + depth);
      for (int c = 0; c < vectors; ++c) {
        Expr& sum = sums[r * vectors + c];
        sum = multiply_add(product, left, columns[c], sum);
      }
    }
    return sums;
  };
  return product.walk_depth(Exprs(static_cast<size_t>(height) * vectors, nothing),
                            product.kernel.terms, step);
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
