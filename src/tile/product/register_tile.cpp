#include "tile/product/register_tile.h"

#include <array>
#include <cmath>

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

/// One pass of the innermost loop over a tile, for each kind of micro-kernel.
struct Pass {
  Expr left_at(int row, const Index& depth) const {
    return left_factor(p, (p.batch * p.m + top + row) * p.k + depth);
  }

  Exprs columns_at(const Index& depth) const {
    Exprs columns;
    for (int c = 0; c < p.vectors(); ++c) columns.push_back(right(depth, c)[0]);
    return columns;
  }

  Exprs one_step(const Index& depth, Exprs sums) const {
    // One row has too many vectors for the registers, so each is used as soon as it is made.
    if (height == 1) {
      const Expr left = left_at(0, depth);
      for (int c = 0; c < p.vectors(); ++c)
        sums[c] = multiply_add(p, left, right(depth, c)[0], sums[c]);
      return sums;
    }
    const Exprs columns = columns_at(depth);
    for (int r = 0; r < height; ++r) {
      const Expr left = left_at(r, depth);
      for (int c = 0; c < p.vectors(); ++c) {
        Expr& sum = sums[r * p.vectors() + c];
        sum = multiply_add(p, left, columns[c], sum);
      }
    }
    return sums;
  }

  /// The products of both steps are added as int16, and a product with ones then widens them.
  Exprs two_steps(const Index& depth, Exprs sums) const {
    const Index next = depth + p.kernel.terms;
    const std::array columns = {columns_at(depth), columns_at(next)};
    const Expr ones = p.b.literal(DType::I32, 0x00010001);
    for (int r = 0; r < height; ++r) {
      const std::array left = {left_at(r, depth), left_at(r, next)};
      for (int c = 0; c < p.vectors(); ++c) {
        const Expr first = multiply_add(p, left[0], columns[0][c], nothing);
        const Expr both = multiply_add(p, left[1], columns[1][c], first);
        Expr& sum = sums[r * p.vectors() + c];
        sum = p.b.add_products(Feature::Pmaddwd, both, ones, sum);
      }
    }
    return sums;
  }

  /// A word of nibbles for each column, whose weights are made one step at a time.
  Exprs word_steps(const Index& depth, Exprs sums) const {
    std::vector<Exprs> words;
    words.reserve(p.vectors());
    for (int c = 0; c < p.vectors(); ++c) words.push_back(right(depth, c));
    for (int term = 0; term < p.kernel.steps; ++term) {
      for (int r = 0; r < height; ++r) {
        const Expr left = left_at(r, depth + term);
        for (int c = 0; c < p.vectors(); ++c) {
          Expr& sum = sums[r * p.vectors() + c];
          sum = multiply_add(p, left, weight_in(words[c], term, *p.nibbles), sum);
        }
      }
    }
    return sums;
  }

  /// One row times a word of compact nibbles. The step and the base are applied once, to the sums
  /// of all eight terms. A level stays where it lies in its half of the word, and the row's term
  /// shrinks to make up for that.
  Exprs word_at_once(const Index& depth, Exprs sums) const {
    constexpr int kInHalf = ir::Nibbles::kInWord / 2;
    Builder& b = p.b;
    const Expr half = b.literal(DType::U32, 16);
    Exprs shrunk;
    Expr total;
    for (int i = 0; i < 2 * kInHalf; ++i) {
      const Expr term = b.splat(left_at(0, depth + i), p.lanes);
      total = i == 0 ? term : total + term;
      shrunk.push_back(term * b.literal(DType::F32, std::ldexp(1.0, -4 * (i % kInHalf))));
    }
    // A few vectors go side by side, since each one's terms wait for each other.
    constexpr int kTogether = 4;
    for (int first = 0; first < p.vectors(); first += kTogether) {
      const int count = std::min(kTogether, p.vectors() - first);
      Exprs words;
      Exprs levels(count);
      for (int c = 0; c < count; ++c) words.push_back(right(depth, first + c)[0]);
      for (int i = 0; i < 2 * kInHalf; ++i) {
        for (int c = 0; c < count; ++c) {
          if (i == kInHalf) words[c] = b.apply(Fn::Shr, {words[c], half});
          const Expr bits = words[c] & b.literal(DType::U32, 15 << 4 * (i % kInHalf));
          const Expr level = b.cast(b.bitcast(bits, DType::I32), DType::F32);
          levels[c] = i == 0 ? shrunk[i] * level : b.fma(shrunk[i], level, levels[c]);
        }
      }
      for (int c = 0; c < count; ++c) {
        const Expr steps = right(depth, first + c)[1];
        const Expr base = b.bitcast(b.apply(Fn::Shl, {steps, half}), DType::F32);
        Expr& sum = sums[first + c];
        sum = b.fma(levels[c], b.bitcast(steps, DType::F32), b.fma(total, base, sum));
      }
    }
    return sums;
  }

  const Product& p;
  const RightOperand::Reader& right;
  const Index& top;
  int height;
  Expr nothing;
};

}  // namespace

// The loop is not unrolled: that gains nothing measurable, and leads LLVM to spill the tile.
Exprs multiply_tile(const Product& product, const RightOperand::Reader& right, const Index& top,
                    int height) {
  const MicroKernel& kernel = product.kernel;
  const Expr nothing = product.b.splat(product.b.literal(kernel.sums, 0), product.lanes);
  const Pass pass{product, right, top, height, nothing};
  const auto body = [&](const Index& depth, const Exprs& sums) {
    if (kernel.steps == 1) return pass.one_step(depth, sums);
    if (!product.nibbles) return pass.two_steps(depth, sums);
    const bool is_compact = product.nibbles->steps == ir::Nibbles::Steps::Compact;
    return product.m.is(1) && is_compact ? pass.word_at_once(depth, sums)
                                         : pass.word_steps(depth, sums);
  };
  return product.walk_depth(Exprs(static_cast<size_t>(height) * product.vectors(), nothing),
                            kernel.terms, body);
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
