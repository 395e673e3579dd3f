#include <algorithm>

#include "base/elements.h"
#include "ir/build_node.h"

namespace headrace::ir {

bool is_empty(const Extents& shape) {
  return std::ranges::any_of(shape, [](const Extent& extent) { return extent.is(0); });
}

Value empty(Graph& graph, const Type& type) {
  if (type.shape.is_fixed()) return constant(graph, Tensor::empty(type.dtype, type.shape.fixed()));
  const size_t rank = type.shape.size();
  return graph.add({.prim = Prim::View,
                    .type = type,
                    .inputs = {constant(graph, Tensor::zeros(type.dtype, {})).id()},
                    .attr = ViewMap{{}, Shape(rank, -1), Shape(rank, 0)}});
}

Value add_node(Graph& graph, Node node, const Values& inputs) {
  if (is_empty(node.type.shape)) return empty(graph, node.type);
  node.inputs.clear();
  for (Value input : inputs) {
    HR_ASSERT(&input.graph() == &graph);
    node.inputs.push_back(input.id());
  }
  return graph.add(std::move(node));
}

Value constant(Graph& graph, Tensor tensor) {
  return constant(graph, make_constant(std::move(tensor)));
}

Value constant(Graph& graph, ConstantPtr constant) {
  Type type{constant->dtype(), constant->shape()};
  return graph.add({.prim = Prim::Constant, .type = std::move(type), .attr = std::move(constant)});
}

Value scalar(Graph& graph, DType dtype, double value) {
  return constant(graph, scalar_of(dtype, value));
}

Value integer(Graph& graph, DType dtype, const Extent& value) {
  if (value.is_fixed()) return constant(graph, integer_scalar_of(dtype, value.fixed()));
  return cast(graph.add({.prim = Prim::Size, .type = {DType::I64, {}}, .attr = SizeValue{value}}),
              dtype);
}

Value integers(Graph& graph, DType dtype, const Extents& values) {
  // Each run of numbers is one constant, so that a slice of it is known.
  Values parts;
  for (auto begin = values.begin(); begin != values.end() || parts.empty();) {
    if (begin != values.end() && !begin->is_fixed()) {
      parts.push_back(reshape(integer(graph, dtype, *begin++), {1}));
      continue;
    }
    const Tensor run = Tensor::empty(
        dtype, {std::find_if_not(begin, values.end(), std::mem_fn(&Extent::is_fixed)) - begin});
    for (int64_t i = 0; i < run.size(); ++i)
      copy_elements(run, i, integer_scalar_of(dtype, (begin++)->fixed()), 0, 1);
    parts.push_back(constant(graph, run));
  }
  return parts.size() == 1 ? parts[0] : concat(parts, 0);
}

Value zeros(Graph& graph, const Type& type) {
  return broadcast_to(constant(graph, Tensor::zeros(type.dtype, {})), type.shape);
}

Value full_like(Value like, double value) {
  return broadcast_to(scalar(like.graph(), like.dtype(), value), like.extents());
}

Value iota(Graph& graph, DType dtype, const Extents& shape, int axis) {
  axis = normalize_axis(axis, static_cast<int>(shape.size()));
  if (dtype != DType::I32 && dtype != DType::I64) {
    const DType counter = shown_at_most(shape[axis], INT32_MAX) ? DType::I32 : DType::I64;
    return cast(iota(graph, counter, shape, axis), dtype);
  }
  Extents column(shape.size(), 1);
  column[axis] = shape[axis];
  const Value line = add_node(graph, {.prim = Prim::Iota, .type = {dtype, {shape[axis]}}}, {});
  return broadcast_to(reshape(line, column), shape);
}

Value random(Distribution distribution, const Type& type, Value key, Value counter_low,
             Value counter_high) {
  const DType dtype = type.dtype;
  require(distribution == Distribution::Bits      ? dtype == DType::U32 || dtype == DType::U64
          : distribution == Distribution::Uniform ? is_float(dtype)
                                                  : dtype == DType::F32 || dtype == DType::F64,
          "cannot draw {} from this distribution", dtype);
  const Values state = {key, counter_low, counter_high};
  for (Value word : state) {
    require(word.type() == Type{DType::U64, {}}, "a Philox key or counter must be a uint64 scalar");
  }
  return add_node(
      key.graph(),
      {.prim = Prim::Random, .type = type, .ints = {static_cast<int64_t>(distribution)}}, state);
}

const Constant* splat_constant(Value x) {
  if (x.count().is(0)) return nullptr;
  while (x.prim() == Prim::View || x.prim() == Prim::Reshape) x = x.input(0);
  if (x.prim() != Prim::Constant || !x.count().is(1)) return nullptr;
  return x.node().constant()->versioned() == nullptr ? x.node().constant().get() : nullptr;
}

std::optional<double> splat_of(Value x) {
  const Constant* fill =
      is_plain(x.dtype()) && !is_complex(x.dtype()) ? splat_constant(x) : nullptr;
  if (fill == nullptr) return std::nullopt;
  return to_doubles(fill->tensor())[0];
}

}  // namespace headrace::ir
