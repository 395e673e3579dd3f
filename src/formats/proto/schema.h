#pragma once

// The fields of TensorFlow's messages, as far as headrace reads them.

#include <cstdint>
#include <span>
#include <string_view>

namespace headrace::formats {

/// The type of a field. Those from GraphDef on are messages; an *Entry is an element of a map.
enum class Proto : uint8_t {
  Ignored,
  Int,
  SignedInt,  ///< In zigzag encoding.
  Bool,
  Float,
  Double,
  Bytes,
  Content,  ///< Bytes that are the elements of a tensor.
  DataType,
  SpecClass,
  ModelType,
  GraphDef,
  Versions,
  NodeDef,
  AttrEntry,
  AttrValue,
  AttrList,
  NameAttrs,
  Tensor,
  Variant,
  Shape,
  Dim,
  Library,
  Function,
  StringEntry,
  OpDef,
  ArgDef,
  AttrDef,
  SavedModel,
  MetaGraph,
  MetaInfo,
  Saver,
  CollectionEntry,
  Collection,
  BytesList,
  AnyList,
  Any,
  SignatureEntry,
  Signature,
  TensorEntry,
  TensorInfoEntry,
  TensorInfo,
  CooSparse,
  Composite,
  AssetFile,
  ObjectGraph,
  Object,
  Reference,
  SlotReference,
  SaveableEntry,
  Saveable,
  SavedAsset,
  SavedFunction,
  FunctionSpec,
  SavedVariable,
  SavedBareFunction,
  SavedConstant,
  SavedResource,
  CapturedTensor,
  ConcreteEntry,
  ConcreteFunction,
  Structure,
  None,
  StructureList,
  StructureDict,
  StructureEntry,
  NamedTuple,
  TensorSpec,
  TypeSpec,
  // TensorFlow Serving's configuration files.
  ServerConfig,
  ModelList,
  ModelConfig,
  VersionPolicy,
  LatestVersions,
  AllVersions,
  SpecificVersions,
  LabelEntry,
  Batching,
  IntWrapper,
  BoolWrapper,
  Monitoring,
  Prometheus,
  Ssl,
};

constexpr bool is_message(Proto type) { return type >= Proto::GraphDef; }

struct FieldSchema {
  Proto owner;
  std::string_view name;
  int number;
  Proto type;
};

std::span<const FieldSchema> fields_of(Proto message);
/// Null if there is none.
const FieldSchema* find_field(Proto message, int number);
const FieldSchema* find_field(Proto message, std::string_view name);

/// Whether `fields_of` lists every field, so that any other name is a mistake. These are the
/// messages that people write by hand.
constexpr bool is_complete(Proto message) {
  return message <= Proto::Dim || message >= Proto::ServerConfig;
}

/// A member of TypeSpecProto's enum of classes.
struct TypeSpecClass {
  int number;
  std::string_view name;
  std::string_view python_name;
};
std::span<const TypeSpecClass> spec_classes();

}  // namespace headrace::formats
