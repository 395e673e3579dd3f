// Reads the attributes of a node.

#include <algorithm>
#include <iterator>

#include "base/text.h"
#include "c/graph/graph.h"
#include "c/ops/attr_values.h"
#include "formats/proto/messages.h"

using namespace headrace;
using namespace headrace::c;
using formats::AttrValue;

namespace {

const AttrValue& attr_of(const TF_Operation* node, const char* name) {
  const auto found = node->def.attrs.find(name);
  if (found == node->def.attrs.end())
    fail("node {} has no attribute {}", in_quotes(node->def.name), in_quotes(name));
  return found->second;
}

const AttrValue& single(const TF_Operation* node, const char* name, TF_AttrType kind) {
  const AttrValue& value = attr_of(node, name);
  if (value.is_list || kind_of(value) != kind)
    fail("the attribute {} is not of kind {}", in_quotes(name), kind_name(kind, false));
  return value;
}

// For the getters that report a missing attribute as NotFound.
const AttrValue& existing(const TF_Operation* node, const char* name, TF_AttrType kind) {
  if (!node->def.attrs.contains(name)) {
    fail(ErrorCode::NotFound, "node {} has no attribute {}", in_quotes(node->def.name),
         in_quotes(name));
  }
  return single(node, name, kind);
}

/// Calls `take(i, element)` for as many of a list's elements as there is room for. A list of
/// another kind counts as an empty one.
template <class Elements, class Take>
void read_list(const TF_Operation* node, const char* name, Elements AttrValue::* member, int room,
               TF_Status* status, const Take& take) {
  guarded(status, [&] {
    const AttrValue& value = attr_of(node, name);
    if (!value.is_list) fail("the attribute {} is not a list", in_quotes(name));
    const Elements& elements = value.*member;
    for (int i = 0; i < room && i < std::ssize(elements); ++i) take(i, elements[i]);
  });
}

TF_AttrMetadata metadata_of(const TF_Operation* node, const char* name) {
  const AttrValue& value = attr_of(node, name);
  std::optional<TF_AttrType> kind = kind_of(value);
  if (const Attribute* declared = kind ? nullptr : node->signature->find_attr(name))
    kind = declared->kind;
  if (!kind && !value.is_list) fail("the attribute {} has no value", in_quotes(name));
  TF_AttrMetadata metadata{value.is_list,
                           value.is_list ? static_cast<int64_t>(length_of(value)) : -1,
                           kind.value_or(TF_ATTR_INT), -1};
  if (kind == TF_ATTR_STRING) {
    metadata.total_size = 0;
    for (const std::string& text : value.strings) metadata.total_size += std::ssize(text);
  } else if (kind == TF_ATTR_SHAPE && (value.is_list || value.shapes[0])) {
    metadata.total_size = 0;
    for (const formats::PartialShape& shape : value.shapes)
      metadata.total_size += shape ? std::ssize(*shape) : 0;
  }
  return metadata;
}

const std::string* name_at(const TF_Operation* node, int index) {
  if (index < 0 || index >= std::ssize(node->def.attrs)) return nullptr;
  return &std::next(node->def.attrs.begin(), index)->first;
}

}  // namespace

int TF_OperationGetNumAttrs(TF_Operation* node) { return static_cast<int>(node->def.attrs.size()); }

int TF_OperationGetAttrNameLength(TF_Operation* node, int index) {
  const std::string* name = name_at(node, index);
  return name == nullptr ? -1 : static_cast<int>(name->size());
}

void TF_OperationGetAttrName(TF_Operation* node, int index, char* name, TF_Status* status) {
  guarded(status, [&] {
    const std::string* found = name_at(node, index);
    if (found == nullptr) fail(ErrorCode::OutOfRange, "the node has no attribute number {}", index);
    std::ranges::copy(*found, name);
  });
}

TF_AttrMetadata TF_OperationGetAttrMetadata(TF_Operation* node, const char* name,
                                            TF_Status* status) {
  return guarded(status, [&] { return metadata_of(node, name); }, {});
}

void TF_OperationGetAttrBool(TF_Operation* node, const char* name, unsigned char* value,
                             TF_Status* status) {
  guarded(status, [&] { *value = existing(node, name, TF_ATTR_BOOL).bools[0]; });
}

void TF_OperationGetAttrInt(TF_Operation* node, const char* name, int64_t* value,
                            TF_Status* status) {
  guarded(status, [&] { *value = existing(node, name, TF_ATTR_INT).ints[0]; });
}

void TF_OperationGetAttrFloat(TF_Operation* node, const char* name, float* value,
                              TF_Status* status) {
  guarded(status, [&] { *value = existing(node, name, TF_ATTR_FLOAT).floats[0]; });
}

void TF_OperationGetAttrType(TF_Operation* node, const char* name, TF_DataType* value,
                             TF_Status* status) {
  guarded(status, [&] { *value = c_type(existing(node, name, TF_ATTR_TYPE).types[0]); });
}

void TF_OperationGetAttrString(TF_Operation* node, const char* name, void* value, size_t room,
                               TF_Status* status) {
  guarded(status, [&] {
    single(node, name, TF_ATTR_STRING).strings[0].copy(static_cast<char*>(value), room);
  });
}

void TF_OperationGetAttrShape(TF_Operation* node, const char* name, int64_t* dims, int room,
                              TF_Status* status) {
  guarded(status, [&] {
    const Shape shape = existing(node, name, TF_ATTR_SHAPE).shapes[0].value_or(Shape());
    for (int i = 0; i < room && i < std::ssize(shape); ++i) dims[i] = shape[i];
  });
}

void TF_OperationGetAttrTensor(TF_Operation* node, const char* name, TF_Tensor** value,
                               TF_Status* status) {
  *value = nullptr;
  guarded(status,
          [&] { *value = new TF_Tensor(to_c(existing(node, name, TF_ATTR_TENSOR).tensors[0])); });
}

void TF_OperationGetAttrTensorShapeProto(TF_Operation* node, const char* name, TF_Buffer* proto,
                                         TF_Status* status) {
  guarded(status, [&] {
    fill(proto, formats::shape_message(single(node, name, TF_ATTR_SHAPE).shapes[0]).str());
  });
}

void TF_OperationGetAttrValueProto(TF_Operation* node, const char* name, TF_Buffer* proto,
                                   TF_Status* status) {
  guarded(status, [&] { fill(proto, serialize(attr_of(node, name))); });
}

void TF_OperationGetAttrBoolList(TF_Operation* node, const char* name, unsigned char* values,
                                 int room, TF_Status* status) {
  read_list(node, name, &AttrValue::bools, room, status,
            [&](int i, bool value) { values[i] = value; });
}

void TF_OperationGetAttrIntList(TF_Operation* node, const char* name, int64_t* values, int room,
                                TF_Status* status) {
  read_list(node, name, &AttrValue::ints, room, status,
            [&](int i, int64_t value) { values[i] = value; });
}

void TF_OperationGetAttrFloatList(TF_Operation* node, const char* name, float* values, int room,
                                  TF_Status* status) {
  read_list(node, name, &AttrValue::floats, room, status,
            [&](int i, float value) { values[i] = value; });
}

void TF_OperationGetAttrTypeList(TF_Operation* node, const char* name, TF_DataType* values,
                                 int room, TF_Status* status) {
  read_list(node, name, &AttrValue::types, room, status,
            [&](int i, formats::DataType type) { values[i] = c_type(type); });
}

void TF_OperationGetAttrStringList(TF_Operation* node, const char* name, void** values,
                                   size_t* lengths, int room, void* storage, size_t storage_size,
                                   TF_Status* status) {
  size_t used = 0;
  read_list(node, name, &AttrValue::strings, room, status, [&](int i, const std::string& text) {
    require(used + text.size() <= storage_size, "{} bytes are too few for the strings",
            storage_size);
    char* place = static_cast<char*>(storage) + used;
    values[i] = place;
    lengths[i] = text.copy(place, text.size());
    used += text.size();
  });
}

void TF_OperationGetAttrShapeList(TF_Operation* node, const char* name, int64_t** dims,
                                  int* num_dims, int room, int64_t* storage, int storage_size,
                                  TF_Status* status) {
  int used = 0;
  read_list(node, name, &AttrValue::shapes, room, status,
            [&](int i, const formats::PartialShape& shape) {
              num_dims[i] = shape ? static_cast<int>(shape->size()) : -1;
              dims[i] = storage + used;
              if (!shape) return;
              used += num_dims[i];
              require(used <= storage_size, "{} extents are too few for the shapes", storage_size);
              std::ranges::copy(*shape, dims[i]);
            });
}

void TF_OperationGetAttrTensorShapeProtoList(TF_Operation* node, const char* name,
                                             TF_Buffer** protos, int room, TF_Status* status) {
  read_list(node, name, &AttrValue::shapes, room, status,
            [&](int i, const formats::PartialShape& shape) {
              protos[i] = new_buffer(formats::shape_message(shape).str());
            });
}

void TF_OperationGetAttrTensorList(TF_Operation* node, const char* name, TF_Tensor** values,
                                   int room, TF_Status* status) {
  read_list(node, name, &AttrValue::tensors, room, status,
            [&](int i, const formats::TensorLiteral& literal) {
              values[i] = new TF_Tensor(to_c(literal));
            });
}
