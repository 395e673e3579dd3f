// Splits a long sum into parts that threads can share, and turns a product with one column into a
// reduction.
//
//   before:  y = sum(x[65536])
//   after:   y = sum(sum(x as [16, 4096], axis 1))
//
// Precondition: none, since only the order of a sum changes. The parts depend on the shape alone,
// so results do not depend on the number of threads.

#include "ir/group.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Node;
using ir::Prim;
using ir::Value;

constexpr int64_t kLongSum = 16384;
constexpr int64_t kPartLength = 4096;
// A product with fewer outputs than this has too few tiles to share out.
constexpr int64_t kFewOutputs = 32768;

// The number of equal parts, of about kPartLength each, into which `extent` divides; or 1.
int64_t parts_of(int64_t extent, int64_t length) {
  for (int64_t parts = ceil_div(extent, length); parts <= extent / (length / 16); ++parts) {
    if (extent % parts == 0) return parts;
    if (parts > ceil_div(extent, length) + 4096) break;
  }
  return 1;
}

// The extent of the outermost of the axes that a view has flattened into `extent`, so that parts
// begin on its boundaries.
int64_t outer_extent(Value x, int64_t extent) {
  while (x.prim() == Prim::Reshape) x = x.input(0);
  if (x.prim() != Prim::View) return extent;
  int64_t inner = 1;
  const Shape extents = ir::strided_of(x.graph(), x.node()).extents;
  for (auto axis = extents.rbegin(); axis != extents.rend(); ++axis) {
    if (extent % (inner * *axis) != 0 || inner * *axis > kPartLength / 2) break;
    inner *= *axis;
  }
  return extent / inner;
}

int64_t parts_for(Value x, int64_t extent) {
  const int64_t outer = outer_extent(x, extent);
  const int64_t length = std::max<int64_t>(kPartLength / (extent / outer), 1);
  if (length >= 16) return parts_of(outer, length);
  int64_t each = length;
  while (outer % each != 0) --each;
  return outer / each;
}

// Reduces the last axis of a matrix.
Value reduce_rows(ir::Fn fn, Value x) {
  const int64_t extent = x.dim(1);
  if (extent <= kLongSum) return ir::reduce(fn, x, {1});
  int64_t parts = parts_for(x, extent);
  if (parts == 1) {
    const int64_t whole = extent / kPartLength * kPartLength;
    return ir::binary(fn, reduce_rows(fn, ir::slice_axis(x, 1, 0, whole)),
                      ir::reduce(fn, ir::slice_axis(x, 1, whole, extent - whole), {1}));
  }
  const Value partial =
      ir::reduce(fn, ir::transpose(ir::reshape(x, {x.dim(0), parts, -1}), {1, 0, 2}), {2});
  return reduce_rows(fn, ir::transpose(partial, {1, 0}));
}

int64_t reduced_extent(const ir::Graph& graph, const Node& node) {
  return node.prim == Prim::Dot ? graph[node.inputs[0]].type.shape[2]
                                : graph[node.inputs[0]].size() / node.size();
}

Value shaped_dot(Value a, Value b) {
  const int64_t batch = a.dim(0);
  const int64_t depth = a.dim(2);
  if (b.dim(2) == 1 || depth == 1) {
    const Value products = ir::expand_dims(a, 2) * ir::expand_dims(ir::transpose(b, {0, 2, 1}), 1);
    if (depth <= kLongSum) return ir::reduce(ir::Fn::Add, products, {3});
    return reduce_rows(ir::Fn::Add, ir::reshape(products, {-1, depth}));
  }
  const int64_t parts = parts_for(a, depth);
  if (parts == 1) return ir::dot(a, b);
  const Value left = ir::transpose(ir::reshape(a, {batch, a.dim(1), parts, -1}), {2, 0, 1, 3});
  const Value right = ir::transpose(ir::reshape(b, {batch, parts, -1, b.dim(2)}), {1, 0, 2, 3});
  const Value partial = ir::dot(ir::reshape(left, {parts * batch, a.dim(1), -1}),
                                ir::reshape(right, {parts * batch, -1, b.dim(2)}));
  return reduce_rows(ir::Fn::Add, ir::transpose(ir::reshape(partial, {parts, -1}), {1, 0}));
}

}  // namespace

ir::GraphPtr shape_contractions(const ir::GraphPtr& graph) {
  const auto applies = [&](const Node& node) {
    if ((node.prim != Prim::Reduce && node.prim != Prim::Dot) || !ir::is_generated(node.type.dtype))
      return false;
    const int64_t extent = reduced_extent(*graph, node);
    if (node.prim == Prim::Reduce) return extent > kLongSum;
    const bool deep =
        extent > 2 * kPartLength && node.size() < kFewOutputs && !(*graph)[node.inputs[1]].known;
    return node.type.shape[2] == 1 || extent == 1 || deep;
  };
  return rewrite_where(
      graph, applies, [&](ir::Graph&, ir::Id id, const ir::Values& inputs) -> ir::Values {
        const Node& node = (*graph)[id];
        const Value result = node.prim == Prim::Dot
                                 ? shaped_dot(inputs[0], inputs[1])
                                 : reduce_rows(node.fn, ir::reshape(inputs[0], {node.size(), -1}));
        return {ir::reshape(result, node.type.shape)};
      });
}

}  // namespace headrace::passes
