#include "c/ops/attr_values.h"

#include <algorithm>
#include <span>

#include "formats/proto/messages.h"

namespace headrace::c {
namespace {

using formats::AttrValue;

// The field of a NodeDef that holds its attributes.
constexpr int kAttrField = 5;

template <class T>
std::span<const T> array_at(const T* values, int count) {
  return {values, static_cast<size_t>(std::max(count, 0))};
}

}  // namespace

AttrValue bools_attr(const unsigned char* values, int count, bool is_list) {
  AttrValue attr{.is_list = is_list};
  for (const unsigned char value : array_at(values, count)) attr.bools.push_back(value != 0);
  return attr;
}

AttrValue ints_attr(const int64_t* values, int count, bool is_list) {
  return {.is_list = is_list, .ints = {values, values + std::max(count, 0)}};
}

AttrValue floats_attr(const float* values, int count, bool is_list) {
  return {.is_list = is_list, .floats = {values, values + std::max(count, 0)}};
}

AttrValue types_attr(const TF_DataType* values, int count, bool is_list) {
  AttrValue attr{.is_list = is_list};
  for (const TF_DataType value : array_at(values, count))
    attr.types.push_back({static_cast<int>(value)});
  return attr;
}

AttrValue strings_attr(const void* const* values, const size_t* lengths, int count, bool is_list) {
  AttrValue attr{.is_list = is_list};
  for (int i = 0; i < count; ++i) attr.strings.emplace_back(bytes_at(values[i], lengths[i]));
  return attr;
}

AttrValue shapes_attr(const int64_t* const* dims, const int* num_dims, int count, bool is_list) {
  AttrValue attr{.is_list = is_list};
  for (int i = 0; i < count; ++i) attr.shapes.push_back(partial_shape(dims[i], num_dims[i]));
  return attr;
}

AttrValue tensors_attr(TF_Tensor* const* values, int count, bool is_list) {
  AttrValue attr{.is_list = is_list};
  for (const TF_Tensor* value : array_at(values, count)) {
    require(value != nullptr, "the attribute's tensor is null");
    attr.tensors.push_back(literal_of(*value));
  }
  return attr;
}

formats::PartialShape partial_shape(const int64_t* dims, int num_dims) {
  if (num_dims < 0) return std::nullopt;
  Shape shape;
  for (const int64_t extent : array_at(dims, num_dims))
    shape.push_back(std::max<int64_t>(extent, -1));
  return shape;
}

// The formats read and write an attribute only as a part of a node.
AttrValue parse_attr(std::string_view bytes) {
  formats::Writer entry;
  entry.add_bytes(2, bytes);
  formats::Writer node;
  node.add_bytes(2, "NoOp");
  node.add_message(kAttrField, std::move(entry));
  return parsed("AttrValue", [&] { return formats::parse_node_def(node.str()).attrs.at(""); });
}

std::string serialize(const AttrValue& value) {
  const std::string node = formats::serialize(formats::NodeDef{.attrs = {{"", value}}});
  formats::Reader in(node);
  in.next();
  return std::string(formats::read_entry(in.message()).value.rest());
}

std::optional<TF_AttrType> kind_of(const AttrValue& value) {
  if (!value.strings.empty()) return TF_ATTR_STRING;
  if (!value.ints.empty()) return TF_ATTR_INT;
  if (!value.floats.empty()) return TF_ATTR_FLOAT;
  if (!value.bools.empty()) return TF_ATTR_BOOL;
  if (!value.types.empty()) return TF_ATTR_TYPE;
  if (!value.shapes.empty()) return TF_ATTR_SHAPE;
  if (!value.tensors.empty()) return TF_ATTR_TENSOR;
  if (!value.functions.empty()) return TF_ATTR_FUNC;
  if (!value.placeholder.empty()) return TF_ATTR_PLACEHOLDER;
  return std::nullopt;
}

size_t length_of(const AttrValue& value) {
  return value.strings.size() + value.ints.size() + value.floats.size() + value.bools.size() +
         value.types.size() + value.shapes.size() + value.tensors.size() + value.functions.size();
}

}  // namespace headrace::c
