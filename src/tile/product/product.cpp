#include "tile/product/product.h"

#include "ir/headroom.h"

namespace headrace::tile {
namespace {

// An instruction that takes several terms needs them side by side. The left operand has them so
// within its innermost loop, and the right one only if it has been packed.
MicroKernel choose_kernel(const Emitter& emitter, const ir::Node& dot, Right right,
                          const Extent& innermost_depth) {
  const DType left = emitter.graph()[dot.inputs[0]].type.dtype;
  const DType weights = emitter.graph()[dot.inputs[1]].type.dtype;
  if (ir::nibbles_of(dot)) {
    const bool takes_words =
        right == Right::Packed && exact_quotient(innermost_depth, ir::Nibbles::kInWord);
    return {.name = "nibbles",
            .left = left,
            .right = weights,
            .sums = left,
            .spare_registers = right == Right::Packed ? 4 : 1,
            .steps = takes_words ? int{ir::Nibbles::kInWord} : 1};
  }
  int adjacent = right == Right::Packed ? 8 : 1;
  while (adjacent > 1 && !exact_quotient(innermost_depth, adjacent)) adjacent /= 2;
  return micro_kernel_for(emitter.options().target.features, left, weights, dot.type.dtype,
                          adjacent, ir::has_headroom(dot));
}

// A copy holds the right operand widened.
int64_t bytes_of_term(const MicroKernel& kernel, Right right, bool has_nibbles) {
  if (right == Right::Copied) return static_cast<int64_t>(size_of(kernel.sums));
  return has_nibbles ? 1 : static_cast<int64_t>(size_of(kernel.right));
}

}  // namespace

Product::Product(Emitter& into, Right where)
    : e(into),
      b(e.builder()),
      node(e.graph()[e.group().anchor]),
      nibbles(ir::nibbles_of(node)),
      right(where == Right::Turned || where == Right::Unpacked ? Right::Copied : where),
      batches(node.type.shape[0]),
      m(node.type.shape[1]),
      n(node.type.shape[2]),
      k(e.graph()[node.inputs[0]].type.shape[2]),
      lanes(e.native_lanes(node.type.dtype)),
      depth_loops(e.spaces().loops(Emitter::kDepthSpace, k)),
      kernel(choose_kernel(e, node, right, depth_loops.back())),
      cut(choose_blocking({batches, m, n, depth_loops,
                           bytes_of_term(kernel, right, nibbles.has_value()), lanes, right, kernel},
                          e.options())) {}

int Product::shortest_tile() const {
  const bool has_many_rows = always_at_most(cut.height * (cut.height - 1), m);
  return m.is_fixed() || has_many_rows ? cut.height - 1 : 1;
}

Exprs Product::walk_depth(const Exprs& initial, int step, const Emitter::Body& body, size_t level,
                          const Index& outer) const {
  if (level == depth_loops.size()) return body(outer, initial);
  const Extent& extent = depth_loops[level];
  const Extent period = strides_of(depth_loops)[level];
  const bool blocked = level == 0 && has_depth_blocks();
  const bool is_innermost = level + 1 == depth_loops.size();
  // Steps that go together are one position of the loop. The body gets the first one's terms.
  const int64_t together = is_innermost && kernel.steps > 1 ? kernel.terms_at_once() : 1;
  const auto in_positions = [&](Expr terms) { return b.divide(terms, b.index(together)); };
  const Emitter::Range range{.begin = blocked ? in_positions(depth.begin) : zero(),
                             .end = blocked ? in_positions(depth.end) : e.count(extent / together),
                             .extent = extent / together,
                             .length = 1,
                             .lanes = is_innermost && together == 1 ? step : 1,
                             .origin = LoopOrigin{Emitter::kDepthSpace, period * together}};
  const Index start = together == 1 ? outer : outer + e.indexer().run(zero(), step, step, step);
  return e.walk(range, initial, [&](const Index& position, const Exprs& carried) {
    return walk_depth(carried, step, body, level + 1, start + position * (period * together));
  });
}

}  // namespace headrace::tile
