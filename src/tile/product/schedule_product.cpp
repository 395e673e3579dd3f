// Matrix products, of every type. A task is a block of rows by a block of columns; within it a tile
// of the result stays in registers over one block of the depth. The left operand is read in place
// through any views, so a convolution is a product whose depth is several loops.

#include "tile/product/schedule_product.h"

#include "tile/product/epilogue.h"
#include "tile/product/register_tile.h"

namespace headrace::tile {
namespace {

using ir::Node;

constexpr int64_t kTileRows = 6;

/// Whether a node, and every view between it and its source, has fixed extents.
bool has_fixed_view(const ir::Graph& graph, ir::Id id) {
  if (!graph[id].type.shape.is_fixed()) return false;
  return id == ir::source_of(graph, id) || has_fixed_view(graph, graph[id].inputs[0]);
}

/// The loops over tasks, blocks of the depth and tiles.
class ProductLoops {
 public:
  ProductLoops(Emitter& emitter, Right right)
      : p_(emitter, right),
        e_(emitter),
        b_(emitter.builder()),
        cut_(p_.cut),
        epilogue_(p_),
        right_(p_, right) {}

  Scheduled emit() {
    const Extent column_blocks = ceil_div(cut_.strips, cut_.block_strips);
    const Extent tasks = p_.batches * cut_.row_blocks * column_blocks;
    const Extent blocks_in_group = cut_.row_blocks / cut_.row_groups;
    // Neighbouring tasks go to one thread: a group of rows, column block by column block.
    b_.loop(b_.task_begin(), b_.task_end(), p_.one(), [&](Expr task) {
      const auto [rest, within] = split(task, blocks_in_group);
      const auto [outer, column] = split(rest, column_blocks);
      auto [batch, group] = split(outer, cut_.row_groups);
      if (p_.right == Right::Packed) std::tie(group, batch) = split(outer, p_.batches);
      p_.batch = e_.indexer().atom(batch, p_.batches);
      p_.tiles = even_part(group * e_.count(blocks_in_group) + within, cut_.row_blocks, cut_.tiles);
      p_.strips = block(column, cut_.block_strips, cut_.strips);
      b_.loop(p_.zero(), p_.has_depth_blocks() ? e_.count(cut_.depth_blocks) : p_.one(), p_.one(),
              [&](Expr number) { emit_block(number); });
    });
    return e_.finish(tasks, cut_.task_cycles);
  }

  bool right_is_scattered() const { return right_.is_scattered(); }

 private:
  std::pair<Expr, Expr> split(Expr x, const Extent& divisor) {
    const Expr by = e_.count(divisor);
    const Expr quotient = b_.divide(x, by);
    return {quotient, x - quotient * by};
  }

  Span block(Expr number, const Extent& length, const Extent& total) {
    const Expr size = e_.count(length);
    return {number * size, p_.lesser(number * size + size, e_.count(total))};
  }

  Span even_part(Expr number, const Extent& parts, const Extent& total) {
    const Expr size = e_.count(total);
    const Expr count = e_.count(parts);
    return {b_.divide(number * size, count), b_.divide(number * size + size, count)};
  }

  void emit_block(Expr number) {
    p_.columns_end = e_.count(p_.n);
    p_.depth = block(number, cut_.block_depth, p_.depth_loops[0]);
    right_.prepare_block();
    b_.loop(p_.tiles.begin, p_.tiles.end, p_.one(), [&](Expr tile) {
      b_.loop(p_.strips.begin, p_.strips.end, p_.one(),
              [&](Expr strip) { emit_tile(number, tile, strip); });
    });
  }

  // Some tiles are one row shorter, so that the tiles cover the rows with none to spare.
  void emit_tile(Expr depth_block, Expr tile, Expr strip) {
    const bool mixed = !exact_quotient(p_.m, cut_.height);
    const Span rows =
        mixed ? even_part(tile, cut_.tiles, p_.m)
              : Span{tile * b_.index(cut_.height), (tile + p_.one()) * b_.index(cut_.height)};
    const Expr place = epilogue_.place_of(tile, strip);
    // A load of a row that this tile lacks must not be hoisted out of the test of its height, so
    // any that could be depends on `anchor`. Addresses alone are better hoisted.
    const auto multiply = [&](int height, Expr anchor) {
      const Extent tops = p_.m - height + 1;
      const Index anchored_top = e_.indexer().atom(rows.begin + anchor, tops);
      const Index top =
          left_loads_follow_depth(p_) ? e_.indexer().atom(rows.begin, tops) : anchored_top;
      const Exprs sums = multiply_tile(p_, right_.reader(depth_block, tile, strip), top, height);
      epilogue_.take(sums, depth_block, anchored_top, strip, place);
    };
    if (mixed) {
      for (int height = cut_.height; height >= p_.shortest_tile(); --height) {
        const Expr is_this_height = b_.apply(Fn::Eq, {rows.end - rows.begin, b_.index(height)});
        e_.when(is_this_height, [&](Expr anchor) { multiply(height, anchor); });
      }
    } else {
      multiply(cut_.height, p_.zero());
    }
    epilogue_.finish(depth_block, rows, strip, place);
  }

  Product p_;
  Emitter& e_;
  Builder& b_;
  const Blocking& cut_;
  Epilogue epilogue_;
  RightOperand right_;
};

}  // namespace

Scheduled schedule_product(const IsolatedGroup& subject, const Options& options) {
  const ir::Graph& graph = *subject.graph;
  const Node& node = graph[subject.group.anchor];
  const Node& source = graph[ir::source_of(graph, node.inputs[1])];
  const bool is_weight = source.prim == ir::Prim::Param
                             ? subject.inputs[source.position()].is_constant
                             : source.prim == ir::Prim::Constant;
  bool scattered = false;
  const auto attempt = [&](Right right) {
    return settle(subject, options, [&](Emitter& emitter) {
      ProductLoops loops(emitter, right);
      Scheduled scheduled = loops.emit();
      scattered = loops.right_is_scattered();
      return scheduled;
    });
  };
  const Extent& m = node.type.shape[1];
  if (is_weight && has_fixed_view(graph, node.inputs[1]) &&
      graph[node.inputs[1]].size() <= source.size()) {
    const bool is_unpacked = ir::nibbles_of(node) && !always_at_most(m, kTileRows / 2);
    return attempt(is_unpacked ? Right::Unpacked : Right::Packed);
  }
  // A copy pays when many tiles read it, unless the operand's rows are close together anyway.
  const bool compact = always_at_most(node.type.shape[2] * size_of(node.type.dtype), 512);
  if (m.is_fixed() ? m <= 2 * kTileRows || (compact && m <= 8 * kTileRows) : compact) {
    Scheduled in_place = attempt(Right::InPlace);
    if (!scattered) return in_place;
  }
  Scheduled copied = attempt(Right::Copied);
  if (!scattered) return copied;
  Scheduled turned = attempt(Right::Turned);
  return scattered ? std::move(copied) : std::move(turned);
}

}  // namespace headrace::tile
