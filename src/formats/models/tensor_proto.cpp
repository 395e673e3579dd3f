// TensorProto and TensorShapeProto.

#include <algorithm>
#include <cstring>

#include "base/elements.h"
#include "base/shape.h"
#include "formats/proto/messages.h"

namespace headrace::formats {
namespace {

constexpr int kContentField = 4;

// The repeated field that lists elements of a dtype.
int list_field(DType dtype) {
  switch (dtype) {
    case DType::F32: return 5;
    case DType::F64: return 6;
    case DType::String: return 8;
    case DType::C64: return 9;
    case DType::I64: return 10;
    case DType::Bool: return 11;
    case DType::C128: return 12;
    case DType::F16:
    case DType::BF16: return 13;
    case DType::U32: return 16;
    case DType::U64: return 17;
    default: return 7;
  }
}

// The width of each number in that field, or 0 if they are varints.
size_t fixed_width(DType dtype) {
  if (dtype == DType::F32 || dtype == DType::C64) return 4;
  return dtype == DType::F64 || dtype == DType::C128 ? 8 : 0;
}

Tensor read_content(const Reader& in, std::string_view content, DType dtype, const Shape& shape) {
  const uint64_t count = element_count(shape);
  const bool fits =
      dtype == DType::String ? count <= content.size() : count * size_of(dtype) == content.size();
  if (!fits) damaged("a {} tensor of shape {} holds {} bytes", dtype, shape, content.size());
  Tensor tensor = Tensor::empty(dtype, shape);
  if (dtype != DType::String) {
    in.copy(content, tensor.raw());
    normalize_bools(tensor);
    return tensor;
  }
  const std::string bytes = in.copy(content);
  std::string_view rest = bytes;
  std::vector<uint64_t> lengths(count);
  for (uint64_t& length : lengths) length = take_varint(rest);
  for (size_t i = 0; i < count; ++i) tensor.data<std::string>()[i] = take_bytes(rest, lengths[i]);
  if (!rest.empty()) damaged("a string tensor of shape {} has bytes left over", shape);
  return tensor;
}

Tensor read_list(Reader in, DType dtype, const Shape& shape) {
  const size_t width = size_of(dtype);
  std::vector<std::string_view> strings;
  std::vector<int64_t> integers;
  std::string raw;
  while (in.next()) {
    if (in.field() != list_field(dtype)) continue;
    if (dtype == DType::String) {
      strings.push_back(in.bytes());
    } else if (fixed_width(dtype) > 0) {
      in.append_fixed(raw, fixed_width(dtype));
    } else {
      in.append_integers(integers);
    }
  }
  for (int64_t value : integers) {
    if (dtype == DType::Bool) value = value != 0 ? 1 : 0;
    raw.append(reinterpret_cast<const char*>(&value), width);
  }
  const int64_t count = element_count(shape);
  const auto listed = static_cast<int64_t>(strings.size() + raw.size() / width);
  // With no values at all, every element is zero or empty.
  const int64_t kept = std::min(std::max<int64_t>(listed, 1), count);
  Tensor tensor = Tensor::zeros(dtype, kept == count ? shape : Shape{kept});
  const size_t copied = std::min(listed, kept);
  if (dtype == DType::String) {
    std::copy_n(strings.begin(), copied, tensor.data<std::string>());
  } else {
    std::memcpy(tensor.raw(), raw.data(), copied * width);
  }
  return tensor;
}

// Floats of 16 bits are listed as their bit patterns.
std::vector<int64_t> listed_integers(const Tensor& values) {
  return to_ints(is_float(values.dtype()) ? Tensor::borrow(DType::U16, values.shape(), values.raw())
                                          : values);
}

void add_list(Writer& out, const Tensor& values) {
  const DType dtype = values.dtype();
  const int field = list_field(dtype);
  if (dtype == DType::String) {
    for (const std::string& text : values.values<std::string>()) out.add_bytes(field, text);
  } else if (fixed_width(dtype) > 0) {
    out.add_bytes(field, {static_cast<const char*>(values.raw()), values.bytes()});
  } else {
    for (const int64_t value : listed_integers(values)) out.add_integer(field, value);
  }
}

}  // namespace

void normalize_bools(const Tensor& tensor) {
  if (tensor.dtype() != DType::Bool) return;
  for (uint8_t& byte : std::span(static_cast<uint8_t*>(tensor.raw()), tensor.bytes())) {
    byte = byte != 0 ? 1 : 0;
  }
}

PartialShape read_shape(Reader in) {
  Shape shape;
  bool unknown_rank = false;
  while (in.next()) {
    if (in.field() == 3) unknown_rank = in.integer() != 0;
    if (in.field() != 2) continue;
    if (shape.size() == kMaxRank) damaged("a shape's rank is past the limit of {}", kMaxRank);
    int64_t extent = 0;
    for (Reader dim = in.message(); dim.next();) {
      if (dim.field() == 1) extent = dim.integer();
    }
    // Grappler numbers unknown extents from -2 down, to say which are equal.
    shape.push_back(std::max<int64_t>(extent, -1));
  }
  return unknown_rank ? PartialShape() : PartialShape(std::move(shape));
}

Writer shape_message(const PartialShape& shape) {
  Writer out;
  if (!shape) {
    out.add_integer(3, 1);
    return out;
  }
  for (const int64_t extent : *shape) {
    Writer dim;
    if (extent != 0) dim.add_integer(1, extent);
    out.add_message(2, std::move(dim));
  }
  return out;
}

TensorLiteral read_tensor(Reader in) {
  const Reader start = in;
  TensorLiteral literal;
  std::string_view content;
  while (in.next()) {
    switch (in.field()) {
      case 1: literal.type = {in.small_integer()}; break;
      case 2: literal.shape = read_shape(in.message()).value_or(Shape{}); break;
      case kContentField: content = in.bytes(); break;
      default: break;
    }
  }
  const std::optional<DType> dtype = literal.type.dtype();
  if (!dtype || *dtype == DType::Resource || *dtype == DType::Variant) {
    literal.opaque = start.copy(start.rest());
    return literal;
  }
  literal.stored =
      make_constant(content.empty() ? read_list(start, *dtype, literal.shape)
                                    : read_content(in, content, *dtype, literal.shape));
  return literal;
}

Writer tensor_message(const TensorLiteral& literal) {
  Writer out;
  out.add_integer(1, literal.type.code);
  out.add_message(2, shape_message(literal.shape));
  if (!literal.stored) return out;
  const int64_t count = element_count(literal.shape);
  // Tools that read scalars look for them in the lists, where TensorFlow puts them.
  if (is_plain(literal.stored->dtype()) && count > 1 &&
      element_count(literal.stored->shape()) == count) {
    out.add_elements(kContentField, literal.stored);
  } else if (count > 0) {
    add_list(out, literal.stored->tensor());
  }
  return out;
}

Writer tensor_message(DataType type, const Tensor& tensor, bool as_content) {
  Writer out;
  out.add_integer(1, type.code);
  out.add_message(2, shape_message(tensor.shape()));
  if (tensor.size() == 0) return out;
  const DType dtype = tensor.dtype();
  if (as_content && is_plain(dtype)) {
    out.add_bytes(kContentField, {static_cast<const char*>(tensor.raw()), tensor.bytes()});
  } else if (dtype == DType::String || fixed_width(dtype) > 0) {
    add_list(out, tensor);
  } else {
    std::string packed;
    for (const int64_t value : listed_integers(tensor)) append_varint(packed, value);
    out.add_bytes(list_field(dtype), packed);
  }
  return out;
}

Tensor TensorLiteral::expanded() const {
  if (!stored) {
    fail(ErrorCode::Unimplemented, "constants of type {} are not supported", type.name());
  }
  const Tensor values = stored->tensor();
  const int64_t count = element_count(shape);
  if (values.size() == count) return values.reshaped(shape);
  HR_ASSERT(values.size() > 0 && values.size() < count);
  Tensor result = Tensor::empty(values.dtype(), shape);
  copy_elements(result, 0, values, 0, values.size());
  const int64_t last = values.size() - 1;
  for (int64_t filled = values.size(); filled < count;) {
    const int64_t step = std::min(filled - last, count - filled);
    copy_elements(result, filled, result, last, step);
    filled += step;
  }
  return result;
}

}  // namespace headrace::formats
