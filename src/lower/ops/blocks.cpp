// Ops that move blocks of pixels between the spatial axes and the batch or the channels.

#include <algorithm>

#include "lower/compose/indexing.h"
#include "lower/compose/numeric.h"
#include "lower/compose/windows.h"

namespace headrace::lower {
namespace {

Shape checked_blocks(Shape blocks, Value x) {
  require(std::ssize(blocks) < x.rank() &&
              std::all_of(blocks.begin(), blocks.end(), [](int64_t block) { return block > 0; }),
          "blocks {} must be positive and fewer than the axes of shape {}", blocks, x.extents());
  element_count(blocks);
  return blocks;
}

Shape square_blocks(const Op& op, Value x) {
  return checked_blocks(Shape(2, op.attr_int("block_size")), of_rank(x, 4, "the input"));
}

Shape block_input(const Op& op) {
  of_rank(op[1], 1, "block_shape");
  return checked_blocks(op.ints(1), op[0]);
}

/// Pads the axes after the first by `pairs` times `sign`.
Value pad_spatial(Value x, const Extents& pairs, int64_t sign) {
  Extents low(x.rank(), 0);
  Extents high(x.rank(), 0);
  for (size_t a = 0; 2 * a < pairs.size(); ++a) {
    low[a + 1] = sign * pairs[2 * a];
    high[a + 1] = sign * pairs[2 * a + 1];
    require(x.extents()[a + 1] + low[a + 1] + high[a + 1] >= 0, "cannot crop {} from shape {}",
            pairs, x.extents());
  }
  return pad(x, low, high, zero_of(x));
}

/// [batch, cell * block..., rest...] to [block..., batch, cell..., rest...].
Value blocks_to_front(Value x, const Shape& blocks) {
  const auto spatial = static_cast<int>(blocks.size());
  Extents split = {x.extent(0)};
  Shape inner;
  Shape outer = {0};
  for (int a = 0; a < spatial; ++a) {
    require(has_value(x.extent(a + 1) % blocks[a], 0), "blocks {} do not divide shape {}", blocks,
            x.extents());
    split = joined(split, Extents{x.extent(a + 1) / blocks[a], blocks[a]});
    outer.push_back(2 * a + 1);
    inner.push_back(2 * a + 2);
  }
  split = joined(split, subshape(x.extents(), spatial + 1, x.rank()));
  const Shape rest = axis_range(2 * spatial + 1, x.rank() + spatial);
  return transpose(reshape(x, split), joined(joined(inner, outer), rest));
}

/// The inverse of `blocks_to_front`.
Value blocks_from_front(Value x, int spatial) {
  Shape order = {spatial};
  Extents shape = {x.extent(spatial)};
  for (int a = 0; a < spatial; ++a) {
    order = joined(order, Shape{spatial + 1 + a, a});
    shape.push_back(x.extent(spatial + 1 + a) * x.extent(a));
  }
  return reshape(transpose(x, joined(order, axis_range(2 * spatial + 1, x.rank()))),
                 joined(shape, subshape(x.extents(), 2 * spatial + 1, x.rank())));
}

Value space_to_batch(const Op& op, const Shape& blocks) {
  const auto spatial = static_cast<int>(blocks.size());
  const Value padded = pad_spatial(op[0], padding_pairs(op, op.num_inputs() - 1, spatial), 1);
  return merge_leading(blocks_to_front(padded, blocks), spatial + 1);
}

Value batch_to_space(const Op& op, const Shape& blocks) {
  const Value x = op[0];
  const auto spatial = static_cast<int>(blocks.size());
  const int64_t count = element_count(blocks);
  require(has_value(x.extent(0) % count, 0), "blocks {} do not divide a batch of {}", blocks,
          x.extent(0));
  Extents split = joined(blocks, x.extents());
  split[spatial] = split[spatial] / count;
  const Extents crops = padding_pairs(op, op.num_inputs() - 1, spatial);
  return pad_spatial(blocks_from_front(reshape(x, split), spatial), crops, -1);
}

Value space_to_depth(const Op& op) {
  const Layout layout(op, 2);
  const Value x = layout.to_channels_last(op[0], "the input");
  const Value cells = transpose(blocks_to_front(x, square_blocks(op, x)), {2, 3, 4, 0, 1, 5});
  return layout.from_channels_last(
      reshape(cells, joined(subshape(cells.extents(), 0, 3), Extents{extent_of(cells, 3, 6)})));
}

Value depth_to_space(const Op& op) {
  const Layout layout(op, 2);
  const Value x = layout.to_channels_last(op[0], "the input");
  const Shape blocks = square_blocks(op, x);
  const int64_t count = element_count(blocks);
  require(has_value(x.extent(3) % count, 0), "blocks {} do not divide {} channels", blocks,
          x.extent(3));
  const Value cells = reshape(
      x, {x.extent(0), x.extent(1), x.extent(2), blocks[0], blocks[1], x.extent(3) / count});
  return layout.from_channels_last(blocks_from_front(transpose(cells, {3, 4, 0, 1, 2, 5}), 2));
}

}  // namespace

void add_blocks(OpTable& table) {
  table.add("BatchToSpace",
            [](const Op& op) { return batch_to_space(op, square_blocks(op, op[0])); });
  table.add("BatchToSpaceND", [](const Op& op) { return batch_to_space(op, block_input(op)); });
  table.add("DepthToSpace", depth_to_space);
  table.add("SpaceToBatch",
            [](const Op& op) { return space_to_batch(op, square_blocks(op, op[0])); });
  table.add("SpaceToBatchND", [](const Op& op) { return space_to_batch(op, block_input(op)); });
  table.add("SpaceToDepth", space_to_depth);
}

}  // namespace headrace::lower
