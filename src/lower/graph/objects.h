#pragma once

// Lists and optionals at run time, for those whose shapes are not fixed. Once inside a tensor they
// never change.

#include <memory>
#include <span>
#include <vector>

#include "lower/item.h"

namespace headrace::lower {

/// Copies share their elements, and changing one element of a copy takes logarithmic time.
class TensorList {
 public:
  TensorList(ListType type, int64_t length);

  const ListType& type() const { return type_; }
  int64_t length() const { return length_; }
  /// Undefined if the element was never set. Throws if there is no such element.
  Tensor find(int64_t index) const;
  /// Zeros if the element was never set, shaped by `hint`, the list's type and its other elements.
  Tensor get(int64_t index, const formats::PartialShape& hint) const;
  /// Keeps `element`, whose storage must not change afterwards.
  void set(int64_t index, Tensor element);
  /// New elements are not set.
  void resize(int64_t length);
  /// The elements at `indices` along a new first axis.
  Tensor stack(std::span<const int64_t> indices, const formats::PartialShape& hint) const;

 private:
  struct Branch;
  using BranchPtr = std::shared_ptr<const Branch>;
  static BranchPtr updated(const BranchPtr& branch, int level, int64_t index, Tensor element);
  Shape element_shape(const formats::PartialShape& hint) const;

  ListType type_;
  int64_t length_ = 0;
  int height_ = 0;
  BranchPtr root_;
};

Tensor list_tensor(TensorList list);
/// Throws unless `variant` holds a list.
const TensorList& list_in(const Tensor& variant);

Tensor optional_tensor(bool has_value, std::vector<Tensor> components);
/// Null for an empty optional. Throws unless `variant` holds an optional.
const std::vector<Tensor>* components_in(const Tensor& variant);
bool holds_list(const Tensor& variant);

/// What both shapes say. Throws if they disagree.
formats::PartialShape merged(const formats::PartialShape& a, const formats::PartialShape& b);
bool is_complete(const formats::PartialShape& shape);
/// A shape as list ops take it: a vector with -1 for unknown extents, or a lone -1.
formats::PartialShape partial_shape_of(const Tensor& tensor);
/// Throws unless a list of `type` may hold the element.
void require_element(const ListType& type, DType dtype, const Shape& shape);
[[noreturn]] void fail_list_index(int64_t index, int64_t length);
/// The shape of elements that were never set. Throws unless it is complete.
Shape unset_shape(const formats::PartialShape& shape);

}  // namespace headrace::lower
