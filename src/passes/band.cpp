#include "passes/band.h"

#include <algorithm>

namespace headrace::passes {
namespace {

using ir::Prim;

int axis_holding(const Extents& shape, const Band& band) {
  const Extents strides = strides_of(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!strides[axis].is(0) && exact_quotient(band.inner, strides[axis]) &&
        exact_quotient(strides[axis] * shape[axis], band.inner * band.extent)) {
      return static_cast<int>(axis);
    }
  }
  return -1;
}

}  // namespace

Band band_of(const Extents& shape, int axis) { return {shape[axis], strides_of(shape)[axis]}; }

Extents narrowed(const Extents& shape, const Band& band, int64_t count) {
  const int axis = axis_holding(shape, band);
  if (axis < 0) return {element_count(shape) / band.extent / band.inner, count, band.inner};
  Extents result = shape;
  result[axis] = shape[axis] / band.extent * count;
  return result;
}

std::optional<OperandBands> operand_bands(const ir::Graph& graph, const ir::Node& node,
                                          const Band& band) {
  if (node.prim == Prim::Map || node.prim == Prim::Reshape)
    return OperandBands(node.inputs.size(), band);
  const Extents& shape = node.type.shape;
  const int axis = axis_holding(shape, band);
  if (axis < 0) return std::nullopt;
  OperandBands bands(node.inputs.size());
  const auto shape_of = [&](size_t input) -> const Extents& {
    return graph[node.inputs[input]].type.shape;
  };
  const auto pass = [&](size_t input, int64_t to_axis) {
    bands[input] = Band{
        band.extent, band.inner / strides_of(shape)[axis] * strides_of(shape_of(input))[to_axis]};
    return bands;
  };
  switch (node.prim) {
    case Prim::View: {
      const ir::ViewMap& map = node.view();
      const int64_t source = map.axis[axis];
      if (source < 0) return bands;
      if (map.step[axis] != 1 || !shape[axis].is(shape_of(0)[source]) ||
          std::ranges::count(map.axis, source) > 1)
        break;
      return pass(0, source);
    }
    case Prim::Reduce: return pass(0, axis);
    case Prim::Dot:
      if (axis != 2) pass(0, axis);
      return axis == 1 ? bands : pass(1, axis);
    case Prim::Pad:
      if (!shape[axis].is(shape_of(0)[axis])) break;
      return pass(0, axis);
    case Prim::Concat:
    case Prim::DynamicSlice:
    case Prim::DynamicUpdate:
      if (axis == node.axis()) break;
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        if (!shape_of(input).empty()) pass(input, axis);
      }
      return bands;
    case Prim::Gather: {
      const int64_t past = axis - node.axis();
      const int64_t index_rank = std::ssize(shape_of(1));
      return past < 0            ? pass(0, axis)
             : past < index_rank ? pass(1, past)
                                 : pass(0, axis - index_rank + 1);
    }
    default: break;
  }
  return std::nullopt;
}

ir::Value narrowed_node(ir::Graph& out, ir::Node node, const Band& band, int64_t count,
                        const ir::Values& operands) {
  node.type.shape = narrowed(node.type.shape, band, count);
  out.set_origin(node.origin);
  return ir::rebuild(out, node, operands);
}

ir::Value take(ir::Value whole, const Band& band, ir::Value start, int64_t count) {
  const int axis = axis_holding(whole.extents(), band);
  if (axis >= 0 && whole.extent(axis).is(band.extent))
    return ir::dynamic_slice(whole, axis, start, count);
  const ir::Value part =
      ir::dynamic_slice(ir::reshape(whole, {-1, band.extent, band.inner}), 1, start, count);
  return ir::reshape(part, narrowed(whole.extents(), band, count));
}

}  // namespace headrace::passes
