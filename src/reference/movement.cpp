#include <algorithm>
#include <array>

#include "base/elements.h"
#include "base/object.h"
#include "reference/primitives.h"

namespace headrace::reference {
namespace {

template <size_t N>
using Bytes = std::array<unsigned char, N>;

/// Calls `f(std::type_identity<T>{})` with a type whose assignment copies one element.
template <class F>
void visit_storage(DType dtype, const F& f) {
  if (dtype == DType::String) return f(std::type_identity<std::string>{});
  if (!is_plain(dtype)) return f(std::type_identity<ObjectPtr>{});
  switch (size_of(dtype)) {
    case 1: return f(std::type_identity<Bytes<1>>{});
    case 2: return f(std::type_identity<Bytes<2>>{});
    case 4: return f(std::type_identity<Bytes<4>>{});
    case 8: return f(std::type_identity<Bytes<8>>{});
    default: return f(std::type_identity<Bytes<16>>{});
  }
}

/// A block inside a tensor: where it starts, and how far a step along each of its axes moves.
struct Block {
  const Tensor* tensor;
  int64_t offset;
  Shape strides;
};

Block whole(const Tensor& tensor) { return {&tensor, 0, strides_of(tensor.shape())}; }

Block shifted(const Tensor& tensor, int axis, int64_t start) {
  Block block = whole(tensor);
  block.offset = start * block.strides[axis];
  return block;
}

struct Loop {
  int64_t extent;
  int64_t to;
  int64_t from;
};

template <class T>
void copy_nest(T* to, const T* from, const Loop* loop, const Loop* innermost) {
  const auto [extent, to_step, from_step] = *loop;
  if (loop != innermost) {
    for (int64_t i = 0; i < extent; ++i) {
      copy_nest(to + i * to_step, from + i * from_step, loop + 1, innermost);
    }
  } else if (to_step == 1 && from_step == 1) {
    std::copy_n(from, extent, to);
  } else {
    for (int64_t i = 0; i < extent; ++i) to[i * to_step] = from[i * from_step];
  }
}

void copy_block(const Block& to, const Block& from, const Shape& shape) {
  if (element_count(shape) == 0) return;
  std::vector<Loop> loops = {{1, 0, 0}};
  for (size_t a = 0; a < shape.size(); ++a) {
    if (shape[a] == 1) continue;
    const Loop next = {shape[a], to.strides[a], from.strides[a]};
    Loop& last = loops.back();
    if (last.extent == 1 ||
        (last.to == next.to * next.extent && last.from == next.from * next.extent)) {
      last = {last.extent * next.extent, next.to, next.from};
    } else {
      loops.push_back(next);
    }
  }
  visit_storage(to.tensor->dtype(), [&]<class T>(std::type_identity<T>) {
    copy_nest(static_cast<T*>(to.tensor->raw()) + to.offset,
              static_cast<const T*>(from.tensor->raw()) + from.offset, loops.data(), &loops.back());
  });
}

}  // namespace

Tensor view(const Tensor& x, const Shape& shape, const ir::ViewMap& map) {
  Tensor result = Tensor::empty(x.dtype(), shape);
  if (result.size() == 0) return result;
  const Shape strides = strides_of(x.shape());
  Block source = {&x, 0, Shape(shape.size(), 0)};
  for (int a = 0; a < x.rank(); ++a) source.offset += map.start[a] * strides[a];
  for (size_t j = 0; j < shape.size(); ++j) {
    if (map.axis[j] >= 0 && shape[j] > 1) source.strides[j] = map.step[j] * strides[map.axis[j]];
  }
  copy_block(whole(result), source, shape);
  return result;
}

Tensor concat(std::span<const Tensor> parts, int axis) {
  Shape shape = parts[0].shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) shape[axis] += part.dim(axis);
  Tensor result = Tensor::empty(parts[0].dtype(), shape);
  int64_t start = 0;
  for (const Tensor& part : parts) {
    copy_block(shifted(result, axis, start), whole(part), part.shape());
    start += part.dim(axis);
  }
  return result;
}

Tensor pad(const Tensor& x, const Tensor& fill, const Shape& shape, const ir::Padding& padding) {
  Tensor result = Tensor::empty(x.dtype(), shape);
  copy_block(whole(result), {&fill, 0, Shape(shape.size(), 0)}, shape);
  Block inside = whole(result);
  for (int a = 0; a < x.rank(); ++a) {
    inside.offset += padding.low[a].fixed() * inside.strides[a];
    if (x.dim(a) > 1) inside.strides[a] *= padding.interior[a] + 1;
  }
  copy_block(inside, whole(x), x.shape());
  return result;
}

Tensor dynamic_slice(const Tensor& x, int axis, int64_t start, const Shape& shape) {
  Tensor result = Tensor::empty(x.dtype(), shape);
  start = std::clamp<int64_t>(start, 0, x.dim(axis) - shape[axis]);
  copy_block(whole(result), shifted(x, axis, start), shape);
  return result;
}

Tensor dynamic_update(const Tensor& x, const Tensor& update, int axis, int64_t start) {
  Tensor result = x.clone();
  start = std::clamp<int64_t>(start, 0, x.dim(axis) - update.dim(axis));
  copy_block(shifted(result, axis, start), whole(update), update.shape());
  return result;
}

Tensor gather(const Tensor& x, const Tensor& indices, int axis, const Shape& shape) {
  if (x.size() == 0) return Tensor::zeros(x.dtype(), shape);
  Tensor result = Tensor::empty(x.dtype(), shape);
  const std::vector<int64_t> rows = to_ints(indices);
  const int64_t extent = x.dim(axis);
  const int64_t run = strides_of(x.shape())[axis];
  visit_storage(x.dtype(), [&]<class T>(std::type_identity<T>) {
    auto* out = static_cast<T*>(result.raw());
    const auto* in = static_cast<const T*>(x.raw());
    for (int64_t outer = 0; outer < x.size(); outer += extent * run) {
      for (int64_t row : rows) {
        out = std::copy_n(in + outer + std::clamp<int64_t>(row, 0, extent - 1) * run, run, out);
      }
    }
  });
  return result;
}

Tensor select(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  Tensor result = Tensor::empty(if_true.dtype(), if_true.shape());
  const bool* picks = condition.data<bool>();
  visit_storage(result.dtype(), [&]<class T>(std::type_identity<T>) {
    auto* out = static_cast<T*>(result.raw());
    for (int64_t i = 0; i < result.size(); ++i) {
      out[i] = static_cast<const T*>((picks[i] ? if_true : if_false).raw())[i];
    }
  });
  return result;
}

}  // namespace headrace::reference
