#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "headrace/dtype.h"

namespace headrace {

using Shape = std::vector<int64_t>;

/// A dense row-major array. Copies of a Tensor share its elements.
class Tensor {
 public:
  /// A tensor with no storage, for which `defined()` is false.
  Tensor() = default;

  /// Uninitialised numbers (or empty strings), aligned to 64 bytes.
  static Tensor empty(DType dtype, Shape shape);
  static Tensor zeros(DType dtype, Shape shape);
  /// Uses the caller's memory, which `owner` keeps alive. Without an owner the memory must outlive
  /// the tensor; headrace copies such a tensor before it keeps one.
  static Tensor borrow(DType dtype, Shape shape, void* data, std::shared_ptr<void> owner = {});

  template <class T>
  static Tensor scalar(const T& value) {
    Tensor result = empty(dtype_of<T>, {});
    *result.data<T>() = value;
    return result;
  }
  template <class T>
  static Tensor of(const std::vector<T>& values) {
    Tensor result = empty(dtype_of<T>, {static_cast<int64_t>(values.size())});
    std::copy(values.begin(), values.end(), result.data<T>());
    return result;
  }
  template <class T>
  static Tensor of(const std::vector<T>& values, Shape shape) {
    return of(values).reshaped(std::move(shape));
  }

  bool defined() const { return size_ >= 0; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  /// The extent of an axis; negative axes count from the end.
  int64_t dim(int axis) const;
  /// The number of elements.
  int64_t size() const { return size_; }
  size_t bytes() const { return static_cast<size_t>(size_) * size_of(dtype_); }

  void* raw() const { return data_; }
  const std::shared_ptr<void>& owner() const { return owner_; }
  /// The elements. Throws unless `T` is the tensor's element type.
  template <class T>
  T* data() const {
    expect(dtype_of<T>);
    return static_cast<T*>(data_);
  }
  template <class T>
  std::span<T> values() const {
    return {data<T>(), static_cast<size_t>(size_)};
  }

  /// The same elements under another shape.
  Tensor reshaped(Shape shape) const;
  /// A copy with storage of its own.
  Tensor clone() const;

 private:
  void expect(DType dtype) const;

  DType dtype_ = DType::F32;
  Shape shape_;
  int64_t size_ = -1;
  void* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

}  // namespace headrace
