#include <array>

#include "base/error.h"
#include "formats/models/graph_def.h"

namespace headrace::formats {
namespace {

constexpr int kReferenceOffset = 100;

struct TypeFacts {
  std::string_view name;
  std::optional<DType> dtype;
  bool is_quantised = false;
};

// By code.
constexpr auto kTypes = std::to_array<TypeFacts>({
    {"DT_INVALID", {}},
    {"DT_FLOAT", DType::F32},
    {"DT_DOUBLE", DType::F64},
    {"DT_INT32", DType::I32},
    {"DT_UINT8", DType::U8},
    {"DT_INT16", DType::I16},
    {"DT_INT8", DType::I8},
    {"DT_STRING", DType::String},
    {"DT_COMPLEX64", DType::C64},
    {"DT_INT64", DType::I64},
    {"DT_BOOL", DType::Bool},
    {"DT_QINT8", DType::I8, true},
    {"DT_QUINT8", DType::U8, true},
    {"DT_QINT32", DType::I32, true},
    {"DT_BFLOAT16", DType::BF16},
    {"DT_QINT16", DType::I16, true},
    {"DT_QUINT16", DType::U16, true},
    {"DT_UINT16", DType::U16},
    {"DT_COMPLEX128", DType::C128},
    {"DT_HALF", DType::F16},
    {"DT_RESOURCE", DType::Resource},
    {"DT_VARIANT", DType::Variant},
    {"DT_UINT32", DType::U32},
    {"DT_UINT64", DType::U64},
    {"DT_FLOAT8_E5M2", {}},
    {"DT_FLOAT8_E4M3FN", {}},
    {"DT_FLOAT8_E4M3FNUZ", {}},
    {"DT_FLOAT8_E4M3B11FNUZ", {}},
    {"DT_FLOAT8_E5M2FNUZ", {}},
    {"DT_INT4", {}},
    {"DT_UINT4", {}},
    {"DT_INT2", {}},
    {"DT_UINT2", {}},
});
constexpr int kTypeCount = kTypes.size();

const TypeFacts* facts_of(DataType type) {
  const int base = type.is_reference() ? type.code - kReferenceOffset : type.code;
  return base >= 0 && base < kTypeCount ? &kTypes.at(base) : nullptr;
}

}  // namespace

std::optional<DType> DataType::dtype() const {
  const TypeFacts* facts = facts_of(*this);
  return facts == nullptr ? std::nullopt : facts->dtype;
}

DataType DataType::of(DType dtype) {
  int code = 0;
  while (kTypes.at(code).dtype != dtype || kTypes.at(code).is_quantised) ++code;
  return {code};
}

std::string DataType::name() const {
  const TypeFacts* facts = facts_of(*this);
  if (facts == nullptr) return std::to_string(code);
  return std::string(facts->name) + (is_reference() ? "_REF" : "");
}

std::optional<DataType> DataType::named(std::string_view name) {
  const bool is_reference = name.ends_with("_REF");
  if (is_reference) name.remove_suffix(4);
  for (int code = 0; code < kTypeCount; ++code) {
    if (kTypes.at(code).name == name) return DataType{code + (is_reference ? kReferenceOffset : 0)};
  }
  return std::nullopt;
}

}  // namespace headrace::formats
