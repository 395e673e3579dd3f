#include "headrace/tensor.h"

#include <array>
#include <cstring>

#include "base/elements.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/object.h"
#include "base/shape.h"
#include "base/string_blocks.h"

namespace headrace {
namespace {

struct DTypeFacts {
  std::string_view name;
  size_t size;
};
constexpr std::array<DTypeFacts, 18> kDTypes = {{
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"complex64", 8},
    {"complex128", 16},
    {"string", sizeof(std::string)},
    {"resource", sizeof(ObjectPtr)},
    {"variant", sizeof(ObjectPtr)},
}};

std::shared_ptr<void> allocate_objects(int64_t count) {
  std::shared_ptr<void> block = allocate(count * sizeof(ObjectPtr));
  auto* first = static_cast<ObjectPtr*>(block.get());
  std::uninitialized_value_construct_n(first, count);
  return {first, [block, count](ObjectPtr* start) { std::destroy_n(start, count); }};
}

}  // namespace

std::string_view name_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).name; }
size_t size_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).size; }

Tensor Tensor::empty(DType dtype, Shape shape) {
  const int64_t count = element_count(shape);
  std::shared_ptr<void> owner = is_plain(dtype)          ? allocate(count * size_of(dtype))
                                : dtype == DType::String ? allocate_strings(count)
                                                         : allocate_objects(count);
  void* data = owner.get();
  return borrow(dtype, std::move(shape), data, std::move(owner));
}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor result = empty(dtype, std::move(shape));
  if (is_plain(dtype)) std::memset(result.raw(), 0, result.bytes());
  return result;
}

Tensor Tensor::borrow(DType dtype, Shape shape, void* data, std::shared_ptr<void> owner) {
  Tensor result;
  result.dtype_ = dtype;
  result.size_ = element_count(shape);
  result.shape_ = std::move(shape);
  result.data_ = data;
  result.owner_ = std::move(owner);
  return result;
}

int64_t Tensor::dim(int axis) const { return shape_[normalize_axis(axis, rank())]; }

Tensor Tensor::reshaped(Shape shape) const {
  require(element_count(shape) == size_, "cannot reshape {} to {}", shape_, shape);
  return borrow(dtype_, std::move(shape), data_, owner_);
}

Tensor Tensor::clone() const {
  Tensor result = empty(dtype_, shape_);
  copy_elements(result, 0, *this, 0, size_);
  return result;
}

void Tensor::expect(DType dtype) const {
  require(dtype == dtype_, "expected a tensor of {}, got one of {}", dtype, dtype_);
}

Tensor object_tensor(DType dtype, ObjectPtr object) {
  Tensor result = Tensor::empty(dtype, {});
  objects_of(result)[0] = std::move(object);
  return result;
}

std::span<ObjectPtr> objects_of(const Tensor& tensor) {
  require(tensor.dtype() == DType::Resource || tensor.dtype() == DType::Variant,
          "expected a resource or a variant, got a tensor of {}", tensor.dtype());
  return {static_cast<ObjectPtr*>(tensor.raw()), static_cast<size_t>(tensor.size())};
}

}  // namespace headrace
