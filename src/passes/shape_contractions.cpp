// Splits a long sum into parts that threads can share, and turns a product with one column into a
// reduction.
//
//   before:  y = sum(x[65536])
//   after:   y = sum(sum(x as [16, 4096], axis 1))
//
// Precondition: none, since only the order of a sum changes. The parts depend on the shape alone,
// so results do not depend on the number of threads.

#include "ir/group.h"
#include "ir/nibbles.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace headrace::passes {
namespace {

using ir::Node;
using ir::Prim;
using ir::Value;

// The number of equal parts, of about `length` each, into which `extent` divides; or 1.
int64_t parts_of(int64_t extent, int64_t length) {
  for (int64_t parts = ceil_div(extent, length); parts <= extent / (length / 16); ++parts) {
    if (extent % parts == 0) return parts;
    if (parts > ceil_div(extent, length) + 4096) break;
  }
  return 1;
}

// The elements in the inner axes that a view has flattened into `extent`, so that parts can begin
// on their boundaries.
int64_t inner_extent(Value x, const Extent& extent) {
  while (x.prim() == Prim::Reshape) x = x.input(0);
  if (x.prim() != Prim::View) return 1;
  int64_t inner = 1;
  const Extents extents = ir::strided_of(x.graph(), x.node()).extents;
  for (auto axis = extents.rbegin(); axis != extents.rend() && axis->is_fixed(); ++axis) {
    const int64_t wider = inner * axis->fixed();
    if (!exact_quotient(extent, wider) || wider > SumParts::kLength / 2) break;
    inner = wider;
  }
  return inner;
}

int64_t parts_for(int64_t outer, int64_t length) {
  if (length >= 16) return parts_of(outer, length);
  int64_t each = length;
  while (outer % each != 0) --each;
  return outer / each;
}

/// How a sum divides into equal parts. They may leave a few terms over.
struct Split {
  Extent parts;
  Extent covered;
};

Split split_of(Value x, const Extent& extent) {
  const int64_t inner = extent.depends_on_data() ? 1 : inner_extent(x, extent);
  if (extent.is_fixed()) {
    const int64_t parts = parts_for(extent.fixed() / inner, SumParts::kLength / inner);
    if (parts > 1) return {parts, extent};
  }
  // An open batch of images is best divided image by image, which leaves none over.
  if (inner >= SumParts::kLength / 16) return {extent / inner, extent};
  return {extent / SumParts::kLength, extent / SumParts::kLength * SumParts::kLength};
}

// No guard can tell whether a sum whose length depends on data is long, so it is left whole.
bool is_longer(const Extent& extent, int64_t length) {
  return !extent.depends_on_data() && extent > length;
}

// Reduces the last axis of a matrix.
Value reduce_rows(ir::Fn fn, Value x) {
  const Extent& extent = x.extent(1);
  if (!is_longer(extent, SumParts::kLongSum)) return ir::reduce(fn, x, {1});
  const auto [parts, covered] = split_of(x, extent);
  const Value rows = ir::reshape(ir::slice_axis(x, 1, 0, covered), {x.extent(0), parts, -1});
  const Value partial = ir::reduce(fn, ir::transpose(rows, {1, 0, 2}), {2});
  const Value most = reduce_rows(fn, ir::transpose(partial, {1, 0}));
  if (has_value(covered, extent)) return most;
  return ir::binary(fn, most, ir::reduce(fn, ir::slice_axis(x, 1, covered, extent - covered), {1}));
}

Extent reduced_extent(const ir::Graph& graph, const Node& node) {
  return node.prim == Prim::Dot ? graph[node.inputs[0]].type.shape[2]
                                : graph[node.inputs[0]].count / node.count;
}

/// Whether a product is better done as a reduction of each output's terms. That holds for one
/// column, and for one row whose other operand lies transposed and is no weight: each element of
/// that would be turned round to be used only once.
bool suits_reduction(const ir::Graph& graph, ir::Id left, ir::Id right) {
  const Node& b = graph[right];
  if (b.type.shape[2].is(1) || b.type.shape[1].is(1)) return true;
  const Node& view = graph[ir::storage_of(graph, right)];
  if (!graph[left].type.shape[1].is(1) || b.known || view.prim != Prim::View) return false;
  const ir::Strided strided = ir::strided_of(graph, view);
  const size_t rank = strided.extents.size();
  return rank >= 2 && strided.strides[rank - 2].is(1) &&
         strided.extents[rank - 2].is(b.type.shape[1]) &&
         strided.extents[rank - 1].is(b.type.shape[2]);
}

Value shaped_dot(Value a, Value b, bool as_reduction) {
  const Extent& batch = a.extent(0);
  const Extent& depth = a.extent(2);
  if (as_reduction) {
    const Value products = ir::expand_dims(a, 2) * ir::expand_dims(ir::transpose(b, {0, 2, 1}), 1);
    if (!is_longer(depth, SumParts::kLongSum)) return ir::reduce(ir::Fn::Add, products, {3});
    return reduce_rows(ir::Fn::Add, ir::reshape(products, {-1, depth}));
  }
  const auto [parts, covered] = split_of(a, depth);
  const Value rows = ir::reshape(ir::slice_axis(a, 2, 0, covered), {batch, a.extent(1), parts, -1});
  const Value columns =
      ir::reshape(ir::slice_axis(b, 1, 0, covered), {batch, parts, -1, b.extent(2)});
  const Value partial =
      ir::dot(ir::reshape(ir::transpose(rows, {2, 0, 1, 3}), {parts * batch, a.extent(1), -1}),
              ir::reshape(ir::transpose(columns, {1, 0, 2, 3}), {parts * batch, -1, b.extent(2)}));
  const Value most =
      reduce_rows(ir::Fn::Add, ir::transpose(ir::reshape(partial, {parts, -1}), {1, 0}));
  if (has_value(covered, depth)) return most;
  const Value rest = ir::dot(ir::slice_axis(a, 2, covered, depth - covered),
                             ir::slice_axis(b, 1, covered, depth - covered));
  return most + ir::reshape(rest, most.extents());
}

}  // namespace

ir::GraphPtr shape_contractions(const ir::GraphPtr& graph) {
  const auto applies = [&](const Node& node) {
    if ((node.prim != Prim::Reduce && node.prim != Prim::Dot) || !ir::is_generated(node.type.dtype))
      return false;
    if (ir::nibbles_of(node)) return false;
    const Extent extent = reduced_extent(*graph, node);
    if (node.prim == Prim::Reduce) return is_longer(extent, SumParts::kLongSum);
    if (suits_reduction(*graph, node.inputs[0], node.inputs[1])) return true;
    return !(*graph)[node.inputs[1]].known && is_longer(extent, 2 * SumParts::kLength) &&
           shown_at_most(node.count, SumParts::kFewOutputs - 1);
  };
  return rewrite_where(
      graph, applies, [&](ir::Graph&, ir::Id id, const ir::Values& inputs) -> ir::Values {
        const Node& node = (*graph)[id];
        const Value result =
            node.prim == Prim::Dot
                ? shaped_dot(ir::cast(inputs[0], node.type.dtype),
                             ir::cast(inputs[1], node.type.dtype),
                             suits_reduction(*graph, node.inputs[0], node.inputs[1]))
                : reduce_rows(node.fn, ir::reshape(inputs[0], {node.count, -1}));
        return {ir::reshape(result, node.type.shape)};
      });
}

}  // namespace headrace::passes
