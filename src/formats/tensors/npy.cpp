#include "formats/tensors/npy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/elements.h"
#include "base/half.h"
#include "base/memory.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/proto/messages.h"
#include "formats/tensors/numbers.h"
#include "formats/tensors/zip.h"

namespace headrace::formats {
namespace {

constexpr size_t kHeaderAlignment = 64;

struct TypeCode {
  std::string_view code;
  DType dtype;
};
// NumPy saves ml_dtypes' bfloat16 as two raw bytes.
constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {"b1", DType::Bool},
    {"i1", DType::I8},
    {"i2", DType::I16},
    {"i4", DType::I32},
    {"i8", DType::I64},
    {"u1", DType::U8},
    {"u2", DType::U16},
    {"u4", DType::U32},
    {"u8", DType::U64},
    {"f2", DType::F16},
    {"V2", DType::BF16},
    {"f4", DType::F32},
    {"f8", DType::F64},
    {"c8", DType::C64},
    {"c16", DType::C128},
});

struct Header {
  DType dtype = DType::String;
  /// The bytes in an element, and in each of the numbers or characters that it is made of.
  size_t width = 0;
  size_t unit = 1;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
};

// The header is a Python dict. Returns the text from the start of a key's value on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) damaged("its header has no \"{}\"", key);
  return trimmed(header.substr(colon + 1));
}

std::string_view between(std::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) damaged("its header is malformed");
  return text.substr(1, end - 1);
}

void read_type(std::string_view value, Header& header) {
  require(!value.starts_with('['), "it holds records; save each field as an array of its own");
  const char quote = value.starts_with('"') ? '"' : '\'';
  std::string_view code = between(value, quote, quote);
  header.big_endian = code.starts_with('>');
  if (code.find_first_of("<>|=") == 0) code.remove_prefix(1);
  require(!code.starts_with('O'),
          "it holds pickled Python objects; save `array.astype(str)` or an array of numbers");
  if (code.starts_with('S') || code.starts_with('U')) {
    const uint64_t length = parse_unsigned(code.substr(1)).value_or(UINT64_MAX);
    if (length == 0 || length > INT32_MAX) damaged("its type {} is malformed", in_quotes(code));
    header.unit = code[0] == 'U' ? 4 : 1;
    header.width = length * header.unit;
    return;
  }
  const auto* known = std::find_if(kTypeCodes.begin(), kTypeCodes.end(),
                                   [&](const TypeCode& type) { return type.code == code; });
  require(known != kTypeCodes.end(),
          "TensorFlow has no dtype for NumPy's {}; convert it with `astype`", in_quotes(code));
  header.dtype = known->dtype;
  header.width = size_of(header.dtype);
  header.unit = is_complex(header.dtype) ? header.width / 2 : header.width;
}

Header take_header(std::string_view& bytes) {
  if (!bytes.starts_with(kNpyMagic)) damaged("it does not start as a .npy file does");
  bytes.remove_prefix(kNpyMagic.size());
  const int version = static_cast<uint8_t>(take_bytes(bytes, 2)[0]);
  if (version < 1 || version > 3) damaged("its format version, {}, is unknown", version);
  uint32_t length = 0;
  take_bytes(bytes, version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&length), sizeof length);
  const std::string_view text = take_bytes(bytes, length);

  Header header;
  read_type(value_of(text, "descr"), header);
  const std::string_view order = value_of(text, "fortran_order");
  header.fortran_order = order.starts_with("True");
  if (!header.fortran_order && !order.starts_with("False")) damaged("its header is malformed");
  for (const std::string& part : split_text(between(value_of(text, "shape"), '(', ')'), ',')) {
    std::string_view digits = trimmed(part);
    if (digits.empty()) continue;
    if (digits.ends_with('L')) digits.remove_suffix(1);  // Python 2.
    const uint64_t extent = parse_unsigned(digits).value_or(UINT64_MAX);
    if (extent > kMaxElements) damaged("its shape has the extent {}", in_quotes(digits));
    header.shape.push_back(static_cast<int64_t>(extent));
  }
  return header;
}

std::string read_string(std::string_view element, const Header& header) {
  std::string text;
  if (header.unit == 1) text = element;
  while (header.unit == 4 && !element.empty()) {
    const uint32_t code = take_fixed32(element);
    append_utf8(text, header.big_endian ? __builtin_bswap32(code) : code);
  }
  text.resize(text.find_last_not_of('\0') + 1);
  return text;
}

Tensor read_elements(std::string_view bytes, const Header& header) {
  Tensor tensor = Tensor::empty(header.dtype, header.shape);
  if (header.dtype == DType::String) {
    for (std::string& text : tensor.values<std::string>()) {
      text = read_string(take_bytes(bytes, header.width), header);
    }
    return tensor;
  }
  char* raw = static_cast<char*>(tensor.raw());
  bytes.copy(raw, tensor.bytes());
  for (size_t at = 0; header.big_endian && at < tensor.bytes(); at += header.unit) {
    std::reverse(raw + at, raw + at + header.unit);
  }
  normalize_bools(tensor);
  return tensor;
}

Tensor from_column_major(const Tensor& stored) {
  const Shape& shape = stored.shape();
  const Shape strides = strides_of(shape);
  Tensor result = Tensor::empty(stored.dtype(), shape);
  Shape index(shape.size());
  int64_t offset = 0;
  for (int64_t i = 0; i < stored.size(); ++i) {
    copy_elements(result, offset, stored, i, 1);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return result;
}

std::string header_bytes(std::string_view type, const Shape& shape) {
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': (", type);
  for (const int64_t extent : shape) text += fmt::format("{},", extent);
  text += "), }";
  const size_t prefix = kNpyMagic.size() + 4;
  text.append(kHeaderAlignment - 1 - (prefix + text.size()) % kHeaderAlignment, ' ');
  text += '\n';
  std::string bytes(kNpyMagic);
  bytes += {'\1', '\0', static_cast<char>(text.size()), static_cast<char>(text.size() >> 8)};
  return bytes + text;
}

std::string serialize_strings(const Tensor& tensor) {
  size_t width = 1;
  for (const std::string& text : tensor.values<std::string>()) width = std::max(width, text.size());
  if (tensor.size() > memory_limit() / width) {
    fail(ErrorCode::ResourceExhausted,
         "{} strings padded to {} bytes do not fit in memory; write JSON instead", tensor.size(),
         width);
  }
  std::string bytes = header_bytes(fmt::format("|S{}", width), tensor.shape());
  for (const std::string& text : tensor.values<std::string>()) {
    bytes += text;
    bytes.append(width - text.size(), '\0');
  }
  return bytes;
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  const Header header = take_header(bytes);
  if (element_count(header.shape) > bytes.size() / header.width) {
    damaged("it is truncated: {} bytes are too few for shape {}", bytes.size(), header.shape);
  }
  if (element_count(header.shape) * header.width < bytes.size()) {
    damaged("it has bytes beyond its array of shape {}", header.shape);
  }
  const Tensor tensor = read_elements(bytes, header);
  return header.fortran_order && tensor.rank() > 1 ? from_column_major(tensor) : tensor;
}

std::string serialize_npy(const Tensor& tensor) {
  if (tensor.dtype() == DType::String) return serialize_strings(tensor);
  if (tensor.dtype() == DType::BF16) {
    const Tensor wide = Tensor::empty(DType::F32, tensor.shape());
    std::transform(tensor.data<BFloat16>(), tensor.data<BFloat16>() + tensor.size(),
                   wide.data<float>(), [](BFloat16 value) { return static_cast<float>(value); });
    return serialize_npy(wide);
  }
  for (const TypeCode& type : kTypeCodes) {
    if (type.dtype != tensor.dtype()) continue;
    const char order = size_of(type.dtype) == 1 ? '|' : '<';
    return header_bytes(order + std::string(type.code), tensor.shape())
        .append(static_cast<const char*>(tensor.raw()), tensor.bytes());
  }
  fail("a {} cannot be written to a file", tensor.dtype());
}

std::string serialize_npz(const NamedTensors& tensors) {
  ZipWriter zip;
  for (const auto& [name, tensor] : tensors) zip.add(name + ".npy", serialize_npy(tensor));
  return zip.finish();
}

}  // namespace headrace::formats
