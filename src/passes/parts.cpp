#include "passes/parts.h"

namespace headrace::passes {
namespace {

using ir::Prim;
using ir::Value;

/// The operand's positions that a range of neighbours needs, padding included.
Range reached(const Range& range, const Reach& reach) {
  const Value first = reach.is_in_place() ? range.first : range.first * reach.step + reach.offset;
  return {reach.axis, first, reach.positions_for(range.count)};
}

/// The `wanted` positions of the first operand, along a dimension on which it is padded.
Value padded_part(const OperandFn& operand, const Range& wanted, int dimension,
                  const ir::Padding& padding, const ir::Operand& fill) {
  const Extent held = lesser(wanted.count, wanted.axis.extent);
  const Value nearest = ir::clamp(wanted.first, 0, wanted.axis.extent - held);
  const Value padded = ir::pad(operand(0, Range{wanted.axis, nearest, held}), padding.low,
                               padding.high, fill, padding.interior);
  return ir::dynamic_slice(padded, dimension, wanted.first - nearest + padding.low[dimension],
                           wanted.count);
}

Value part_of_conv(ir::Graph& out, const ir::Node& node, const Range& range, const Reach& reach,
                   const OperandFn& operand) {
  const int dimension = dimension_holding(node.type.shape, range.axis);
  ir::ConvSpec spec = node.conv();
  Value image;
  if (range.step == 1) {
    const auto margins = [](const Extents& spatial) {
      return joined(joined({0}, spatial), Extents{0});
    };
    image = padded_part(operand, reached(range, reach), dimension,
                        {margins(spec.low), margins(spec.high), {}}, 0);
    spec.low = spec.high = Extents(spec.low.size(), 0);
  } else if (const int64_t step = operand_step(reach, range.axis, range.step); step > 1) {
    image = operand(0, every(out, reach.axis, step));
    spec.strides[dimension - 1] = 1;
    spec.high[dimension - 1] = 0;
  } else {
    image = operand(0, std::nullopt);
    spec.strides[dimension - 1] *= range.step;
  }
  const Value filter = operand(1, std::nullopt);
  out.set_origin(node.origin);
  return ir::conv(image, filter, std::move(spec), node.type.dtype);
}

Value sliced(Value x, int dimension, const Range& range) {
  const std::optional<double> first = ir::splat_of(range.first);
  if (!first) return ir::dynamic_slice(x, dimension, range.first, range.count);
  return ir::slice_axis(x, dimension, static_cast<int64_t>(*first), range.count, range.step);
}

}  // namespace

Range every(ir::Graph& graph, const Axis& axis, int64_t step) {
  return {axis, ir::integer(graph, DType::I64, 0), ceil_div(axis.extent, step), step};
}

Value take(Value whole, const Range& range) {
  const Axis& axis = range.axis;
  const int dimension = dimension_holding(whole.extents(), axis);
  if (dimension >= 0 && whole.extent(dimension).is(axis.extent))
    return sliced(whole, dimension, range);
  return ir::reshape(sliced(ir::reshape(whole, {-1, axis.extent, axis.inner}), 1, range),
                     narrowed(whole.extents(), axis, range.count));
}

int64_t operand_step(const Reach& reach, const Axis& own, int64_t step) {
  const bool samples = reach.span == 1 && reach.offset.is(0) &&
                       own.extent.is(ceil_div(reach.axis.extent, reach.step));
  return samples ? step * reach.step : 1;
}

Value part_of_node(ir::Graph& out, const ir::Graph& graph, const ir::Node& node, const Range& range,
                   const OperandFn& operand) {
  const std::optional<Reaches> reaches = reaches_of(graph, node, range.axis);
  HR_ASSERT(reaches.has_value());
  ir::Node part = node;
  ir::Values operands;
  if (const std::optional<Reach>& reach = reaches->front();
      reach && !reach->is_aligned_with(range.axis)) {
    if (node.prim == Prim::Conv) return part_of_conv(out, node, range, *reach, operand);
    HR_ASSERT(range.step == 1);
    const int dimension = dimension_holding(node.type.shape, range.axis);
    if (node.prim == Prim::Pad) {
      return padded_part(operand, reached(range, *reach), dimension, node.padding(),
                         operand(1, std::nullopt));
    }
    auto& map = std::get<ir::ViewMap>(part.attr);
    map.start[map.axis[dimension]] = 0;
    operands = {operand(0, reached(range, *reach))};
  }
  for (size_t i = operands.size(); i < reaches->size(); ++i) {
    const std::optional<Reach>& reach = (*reaches)[i];
    operands.push_back(reach ? operand(i, Range{reach->axis, range.first, range.count, range.step})
                             : operand(i, std::nullopt));
  }
  part.type.shape = narrowed(node.type.shape, range.axis, range.count);
  out.set_origin(node.origin);
  return ir::rebuild(out, part, operands);
}

Value Cutter::part(Value whole, const Range& range) {
  HR_ASSERT(range.step == 1);
  const std::tuple key(whole.id(), range.axis, range.first.id());
  for (auto [known, end] = parts_.equal_range(key); known != end; ++known) {
    if (known->second.first.is(range.count)) return known->second.second;
  }
  ir::Graph& graph = whole.graph();
  const ir::Node& node = whole.node();
  const auto operand = [&](size_t input, const std::optional<Range>& inner) {
    const Value x = whole.input(static_cast<int>(input));
    return inner ? part(x, *inner) : x;
  };
  const Value made = node.known || stays_whole_(whole) || !reaches_of(graph, node, range.axis)
                         ? take(whole, range)
                         : part_of_node(graph, graph, node, range, operand);
  parts_.emplace(key, std::pair(range.count, made));
  return made;
}

}  // namespace headrace::passes
