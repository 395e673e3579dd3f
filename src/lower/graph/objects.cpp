#include "lower/graph/objects.h"

#include <algorithm>
#include <array>

#include "base/elements.h"
#include "lower/resources.h"

namespace headrace::lower {
namespace {

constexpr int kBits = 3;
constexpr int64_t kFanOut = 1 << kBits;

struct ListObject : OwnObject {
  explicit ListObject(TensorList held) : list(std::move(held)) {}
  TensorList list;
};

struct OptionalObject : OwnObject {
  std::optional<std::vector<Tensor>> components;
};

const Object* object_in(const Tensor& variant) {
  require(variant.dtype() == DType::Variant && variant.size() == 1,
          "expected a list or an optional, got a tensor of {}{}", variant.dtype(), variant.shape());
  const Object* object = objects_of(variant)[0].get();
  if (object != nullptr && dynamic_cast<const OwnObject*>(object) == nullptr) {
    fail(ErrorCode::Unimplemented, "headrace cannot read a variant that TensorFlow made");
  }
  return object;
}

size_t digit(int64_t index, int level) { return (index >> (kBits * (level - 1))) % kFanOut; }

}  // namespace

struct TensorList::Branch {
  Tensor element;  ///< At level 0.
  std::array<BranchPtr, kFanOut> children;
};

TensorList::TensorList(ListType type, int64_t length) : type_(std::move(type)) { resize(length); }

TensorList::BranchPtr TensorList::updated(const BranchPtr& branch, int level, int64_t index,
                                          Tensor element) {
  if (level == 0) {
    return element.defined() ? std::make_shared<Branch>(Branch{std::move(element)}) : nullptr;
  }
  auto copy = branch ? std::make_shared<Branch>(*branch) : std::make_shared<Branch>();
  BranchPtr& child = copy->children[digit(index, level)];
  child = updated(child, level - 1, index, std::move(element));
  return copy;
}

Tensor TensorList::find(int64_t index) const {
  if (index < 0 || index >= length_) fail_list_index(index, length_);
  const Branch* branch = root_.get();
  for (int level = height_; level > 0 && branch != nullptr; --level) {
    branch = branch->children[digit(index, level)].get();
  }
  return branch == nullptr ? Tensor() : branch->element;
}

Shape TensorList::element_shape(const formats::PartialShape& hint) const {
  formats::PartialShape shape = merged(type_.element_shape, hint);
  if (type_.dtype == DType::Variant) shape = Shape{};
  for (int64_t i = 0; i < length_ && !is_complete(shape); ++i) {
    if (const Tensor element = find(i); element.defined()) shape = merged(shape, element.shape());
  }
  return unset_shape(shape);
}

Tensor TensorList::get(int64_t index, const formats::PartialShape& hint) const {
  const Tensor element = find(index);
  return element.defined() ? element : Tensor::zeros(type_.dtype, element_shape(hint));
}

void TensorList::set(int64_t index, Tensor element) {
  if (index < 0 || index >= length_) fail_list_index(index, length_);
  if (element.defined()) require_element(type_, element.dtype(), element.shape());
  root_ = updated(root_, height_, index, std::move(element));
}

void TensorList::resize(int64_t length) {
  require(length >= 0 && length <= INT32_MAX, "a list cannot have {} elements", length);
  for (int64_t i = length; root_ && i < length_; ++i) {
    if (find(i).defined()) set(i, {});
  }
  for (; int64_t{1} << (kBits * height_) < length; ++height_) {
    if (root_) root_ = std::make_shared<Branch>(Branch{.children = {root_}});
  }
  length_ = length;
}

Tensor TensorList::stack(std::span<const int64_t> indices,
                         const formats::PartialShape& hint) const {
  formats::PartialShape shape = merged(type_.element_shape, hint);
  for (int64_t index : indices) {
    if (const Tensor row = find(index); row.defined()) shape = merged(shape, row.shape());
  }
  const Tensor rows =
      Tensor::zeros(type_.dtype, joined({std::ssize(indices)}, element_shape(shape)));
  for (int64_t i = 0; i < std::ssize(indices); ++i) {
    const Tensor row = find(indices[i]);
    if (row.defined()) copy_elements(rows, i * row.size(), row, 0, row.size());
  }
  return rows;
}

Tensor list_tensor(TensorList list) {
  return object_tensor(DType::Variant, std::make_shared<ListObject>(std::move(list)));
}

bool holds_list(const Tensor& variant) {
  return dynamic_cast<const ListObject*>(object_in(variant)) != nullptr;
}

const TensorList& list_in(const Tensor& variant) {
  const auto* object = dynamic_cast<const ListObject*>(object_in(variant));
  require(object != nullptr, "the input is not a list");
  return object->list;
}

Tensor optional_tensor(bool has_value, std::vector<Tensor> components) {
  auto object = std::make_shared<OptionalObject>();
  if (has_value) object->components = std::move(components);
  return object_tensor(DType::Variant, std::move(object));
}

const std::vector<Tensor>* components_in(const Tensor& variant) {
  const Object* object = object_in(variant);
  if (object == nullptr) return nullptr;
  const auto* optional = dynamic_cast<const OptionalObject*>(object);
  require(optional != nullptr, "the input is not an optional");
  return optional->components ? &*optional->components : nullptr;
}

formats::PartialShape merged(const formats::PartialShape& a, const formats::PartialShape& b) {
  if (!a || !b) return a ? a : b;
  Shape shape = *a;
  bool fits = a->size() == b->size();
  for (size_t i = 0; fits && i < shape.size(); ++i) {
    fits = shape[i] < 0 || (*b)[i] < 0 || shape[i] == (*b)[i];
    shape[i] = std::max(shape[i], (*b)[i]);
  }
  if (!fits) fail("shapes {} and {} are incompatible", shape_text(*a), shape_text(*b));
  return shape;
}

bool is_complete(const formats::PartialShape& shape) {
  return shape && std::ranges::all_of(*shape, [](int64_t extent) { return extent >= 0; });
}

formats::PartialShape partial_shape_of(const Tensor& tensor) {
  Shape shape = to_ints(tensor);
  if (tensor.rank() == 0 && shape[0] == -1) return std::nullopt;
  require(tensor.rank() == 1 && std::ranges::all_of(shape, [](int64_t n) { return n >= -1; }),
          "{} is not the shape of a list's elements", shape);
  return shape;
}

void require_element(const ListType& type, DType dtype, const Shape& shape) {
  require(dtype == type.dtype, "a list of {} cannot hold an element of {}", type.dtype, dtype);
  merged(type.element_shape, shape);
}

void fail_list_index(int64_t index, int64_t length) {
  fail("there is no element {} in a list of {}", index, length);
}

Shape unset_shape(const formats::PartialShape& shape) {
  if (!shape || !is_complete(shape)) {
    fail("the list's elements were never set, and their shape ({}) is not fully known",
         shape ? shape_text(*shape) : "of any rank");
  }
  return *shape;
}

}  // namespace headrace::lower
