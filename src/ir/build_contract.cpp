// Reductions, products and convolutions.

#include <limits>
#include <numeric>
#include <utility>

#include "base/dispatch.h"
#include "base/elements.h"
#include "ir/build_node.h"
#include "ir/headroom.h"
#include "ir/nibbles.h"

namespace headrace::ir {

Tensor identity_of(Fn fn, DType dtype) {
  if (fn == Fn::Add || fn == Fn::Or) return Tensor::zeros(dtype, {});
  if (fn == Fn::Mul) return scalar_of(dtype, 1);
  if (fn == Fn::And) return integer_scalar_of(dtype, -1);
  HR_ASSERT(fn == Fn::Min || fn == Fn::Max);
  if (dtype == DType::Bool) return Tensor::scalar(fn == Fn::Min);
  if (is_float(dtype))
    return scalar_of(dtype, (fn == Fn::Min ? 1 : -1) * std::numeric_limits<double>::infinity());
  return visit_integer(dtype, [&]<class T>(std::type_identity<T>) {
    return Tensor::scalar(fn == Fn::Min ? std::numeric_limits<T>::max()
                                        : std::numeric_limits<T>::lowest());
  });
}

Value reduce(Fn fn, Value x, const Shape& axes, bool keep_dims) {
  require(accepts(fn, x.dtype()) && is_plain(x.dtype()), "cannot reduce {} by {}", x.dtype(),
          name_of(fn));
  std::vector<bool> reduced(x.rank());
  for (int64_t given : axes) {
    const int axis = normalize_axis(given, x.rank());
    require(!reduced[axis], "axis {} is listed twice", given);
    reduced[axis] = true;
  }
  Shape order;
  Extents kept;
  Extents shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!reduced[axis]) {
      order.push_back(axis);
      kept.push_back(x.extent(axis));
    }
    if (!reduced[axis] || keep_dims) shape.push_back(reduced[axis] ? 1 : x.extent(axis));
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (reduced[axis]) order.push_back(axis);
  }
  if (x.count().is(0)) return broadcast_to(constant(x.graph(), identity_of(fn, x.dtype())), shape);
  if (element_count(kept).is(x.count())) return reshape(x, shape);
  const Value result = add_node(
      x.graph(),
      {.prim = Prim::Reduce, .fn = fn, .type = {x.dtype(), kept}, .ints = {std::ssize(axes)}},
      {transpose(x, order)});
  return reshape(result, shape);
}

Value reduce_all(Fn fn, Value x) {
  Shape axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return reduce(fn, x, axes);
}

Value dot(Value a, Value b) {
  require(a.dtype() == b.dtype(), "cannot multiply matrices of {} and {}", a.dtype(), b.dtype());
  return dot(a, b, a.dtype());
}

Value dot(Value a, Value b, DType sums) {
  require(accepts(Fn::Mul, sums), "cannot multiply matrices of {} and {}", a.dtype(), b.dtype());
  require(a.rank() == b.rank() &&
              (a.rank() == 2 || (a.rank() == 3 && a.extent(0) == b.extent(0))) &&
              a.extent(-1) == b.extent(-2),
          "cannot multiply matrices of shapes {} and {}", a.extents(), b.extents());
  if (a.rank() == 2) return squeeze(dot(expand_dims(a, 0), expand_dims(b, 0), sums), 0);
  Type type{sums, {a.extent(0), a.extent(1), b.extent(2)}};
  if (a.extent(2).is(0)) return zeros(a.graph(), type);
  return add_node(a.graph(), {.prim = Prim::Dot, .type = std::move(type)}, {a, b});
}

Value dot(Value a, Value words, Nibbles nibbles) {
  require(a.rank() == 3 && words.rank() == 3 && a.extent(0) == words.extent(0) &&
              a.dtype() == DType::F32 && words.dtype() == DType::U32 &&
              a.dim(2) % nibbles.group == 0 && words.dim(1) == nibbles.rows_for(a.dim(2)),
          "cannot multiply a matrix of shape {} by nibbles in shape {}", a.extents(),
          words.extents());
  return add_node(a.graph(),
                  {.prim = Prim::Dot,
                   .type = {DType::F32, {a.extent(0), a.extent(1), words.extent(2)}},
                   .ints = {nibbles.group, static_cast<int64_t>(nibbles.steps)}},
                  {a, words});
}

namespace {

int64_t depth_of(Value product) {
  const Value weights = product.input(1);
  return product.prim() == Prim::Dot ? weights.dim(1) : weights.size() / weights.dim(-1);
}

}  // namespace

Value with_headroom(Value product) {
  if (product.prim() != Prim::Dot && product.prim() != Prim::Conv) return product;
  const Node& node = product.node();
  return add_node(
      product.graph(),
      {.prim = node.prim, .type = node.type, .ints = {depth_of(product)}, .attr = node.attr},
      {product.input(0), product.input(1)});
}

Value with_headroom_of(const Node& original, Value product) {
  if (!has_headroom(original)) return product;
  const Value marked = with_headroom(product);
  return has_headroom(marked.node()) && marked.node().ints == original.ints ? marked : product;
}

Value conv(Value x, Value filter, ConvSpec spec) {
  require(x.dtype() == filter.dtype(), "cannot convolve {} with {}", x.dtype(), filter.dtype());
  return conv(x, filter, std::move(spec), x.dtype());
}

Value conv(Value x, Value filter, ConvSpec spec, DType sums) {
  require(accepts(Fn::Mul, sums), "cannot convolve {} with {}", x.dtype(), filter.dtype());
  require(x.rank() >= 3 && filter.rank() == x.rank() && spec.groups > 0 &&
              x.extent(-1) == filter.extent(-2) * spec.groups && filter.dim(-1) % spec.groups == 0,
          "a filter of shape {} does not fit an input of shape {}", filter.extents(), x.extents());
  const size_t spatial = x.rank() - 2;
  require(spec.strides.size() == spatial && spec.dilations.size() == spatial &&
              spec.low.size() == spatial && spec.high.size() == spatial,
          "strides, dilations and padding need {} entries each", spatial);
  Extents shape = x.extents();
  shape.back() = filter.extent(-1);
  for (size_t i = 0; i < spatial; ++i) {
    require(spec.strides[i] > 0 && spec.dilations[i] > 0 && filter.extents()[i] > 0,
            "filter {}, strides {} and dilations {} must be positive", filter.extents(),
            spec.strides, spec.dilations);
    require(is_margin(spec.low[i]) && is_margin(spec.high[i]), "paddings {} and {} are too large",
            spec.low, spec.high);
    if (spec.low[i] < 0 || spec.high[i] < 0) {
      Extents low(x.rank(), 0);
      Extents high(x.rank(), 0);
      low[i + 1] = std::exchange(spec.low[i], 0);
      high[i + 1] = std::exchange(spec.high[i], 0);
      x = pad(x, low, high, 0);
    }
    const Extent padded = x.extents()[i + 1] + spec.low[i] + spec.high[i];
    const Extent span = element_count(Extents{filter.extents()[i] - 1, spec.dilations[i]}) + 1;
    shape[i + 1] = padded < span ? 0 : (padded - span) / spec.strides[i] + 1;
  }
  if (x.count().is(0)) return zeros(x.graph(), {sums, shape});
  return add_node(x.graph(), {.prim = Prim::Conv, .type = {sums, shape}, .attr = std::move(spec)},
                  {x, filter});
}

}  // namespace headrace::ir
