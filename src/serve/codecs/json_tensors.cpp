#include "serve/codecs/json_tensors.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <utility>

#include "base/base64.h"
#include "base/dispatch.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/tensors/element_text.h"
#include "formats/tensors/numbers.h"

namespace headrace::serve {
namespace {

// An empty tensor of shape [1000000000, 0] would still be gigabytes of brackets.
constexpr int64_t kMostEmptyLists = 1 << 24;

[[noreturn]] void refuse_element(Json value, std::string_view wanted) {
  const std::string found = value.is(JsonKind::Null)     ? "null"
                            : value.is(JsonKind::Object) ? "an object"
                            : value.is(JsonKind::Array)  ? "a list"
                            : value.is(JsonKind::String) ? "the string " + in_quotes(value.text())
                                                         : std::string(value.text().substr(0, 40));
  fail("expected {}, got {}", wanted, found);
}

double real_of(Json value) {
  const bool is_number = value.is(JsonKind::Real) || value.is(JsonKind::Integer);
  const std::optional<double> real = is_number ? formats::parse_real(value.text()) : std::nullopt;
  if (!real) refuse_element(value, "a number");
  return *real;
}

template <class T>
T element_of(Json value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return bytes_of(value);
  } else if constexpr (std::is_same_v<T, bool>) {
    if (!value.is(JsonKind::Bool)) refuse_element(value, "true or false");
    return value.text() == "true";
  } else if constexpr (std::is_integral_v<T>) {
    if (!value.is(JsonKind::Integer)) refuse_element(value, "a whole number");
    const std::string_view text = value.text() == "-0" ? "0" : value.text();
    T integer = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), integer).ec != std::errc())
      fail("{} does not fit {}", text.substr(0, 40), dtype_of<T>);
    return integer;
  } else if constexpr (std::is_same_v<T, double>) {
    return real_of(value);
  } else {
    return T(float_of(value));
  }
}

void require_shape(Json value, const Shape& shape, size_t axis) {
  const bool is_list = value.is(JsonKind::Array);
  if (axis == shape.size() ? is_list : !is_list || std::cmp_not_equal(value.size(), shape[axis]))
    fail("its lists differ in length or depth; the first ones make shape {}", shape);
  value.for_each([&](Json element) { require_shape(element, shape, axis + 1); });
}

template <class T>
void read_elements(Json value, T*& next) {
  if (!value.is(JsonKind::Array)) *next++ = element_of<T>(value);
  value.for_each([&](Json element) { read_elements(element, next); });
}

/// The values fill the axes that follow those of `shape`, one after another.
Tensor tensor_from(std::span<const Json> values, Shape shape, const TensorSpec& input) try {
  if (!input.dtype || (*input.dtype != DType::String && *input.dtype > DType::F64)) {
    fail(ErrorCode::Unimplemented, "JSON cannot hold its dtype, {}; use gRPC",
         input.dtype ? name_of(*input.dtype) : "which is unknown");
  }
  const size_t leading = shape.size();
  for (Json level = values[0]; level.is(JsonKind::Array); level = level.first()) {
    shape.push_back(static_cast<int64_t>(level.size()));
    if (level.size() == 0) break;
  }
  require(shape.size() <= kMaxRank, "its rank is past the limit of {}", kMaxRank);
  // The first lists alone may suggest any size, so all are looked at before memory is taken.
  for (const Json value : values) require_shape(value, shape, leading);
  const Tensor tensor = Tensor::empty(*input.dtype, std::move(shape));
  const auto fill = [&]<class T>(std::type_identity<T>) {
    T* next = tensor.data<T>();
    for (const Json value : values) read_elements(value, next);
  };
  if (tensor.dtype() == DType::String) {
    fill(std::type_identity<std::string>());
  } else {
    visit_real(tensor.dtype(), fill);
  }
  return tensor;
} catch (const Error& error) {
  fail(error.code(), "input {}: {}", in_quotes(input.name), error.what());
}

template <class T>
void append_real(std::string& json, T value) {
  if (!std::isfinite(value)) {
    json += std::isnan(value) ? "NaN" : value < 0 ? "-Infinity" : "Infinity";
    return;
  }
  constexpr int kShort = 6;
  std::array<char, 32> buffer;  // NOLINT(*-member-init)
  char* const first = buffer.data();
  char* const last = first + buffer.size();
  // The shortest exact form, d.ddde+xx, shows whether six digits are enough.
  char* end = std::to_chars(first, last, std::abs(value), std::chars_format::scientific).ptr;
  const bool is_short = std::find(first, end, 'e') - first <= kShort + 1;
  const int digits = is_short ? kShort : std::numeric_limits<T>::max_digits10;
  end = std::to_chars(first, last, value, std::chars_format::general, digits).ptr;
  json.append(first, end);
  if (std::none_of(first, end, [](char c) { return c == '.' || c == 'e'; })) json += ".0";
}

}  // namespace

formats::JsonDocument request_document(std::string_view body) try {
  return {body, formats::JsonDocument::Dialect::Request};
} catch (const Error& error) {
  fail("cannot read the body: {}", error.what());
}

bool is_base64(Json value) {
  return value.is(JsonKind::Object) && value.size() == 1 && value.first().text() == "b64" &&
         value.first().next().is(JsonKind::String);
}

std::string bytes_of(Json value) {
  if (is_base64(value)) return from_base64(value.first().next().text());
  if (!value.is(JsonKind::String)) refuse_element(value, R"(a string or {"b64": "..."})");
  return std::string(value.text());
}

float float_of(Json value) { return static_cast<float>(real_of(value)); }
int64_t integer_of(Json value) { return element_of<int64_t>(value); }

Tensor tensor_from_json(Json value, const TensorSpec& input) {
  return tensor_from({&value, 1}, {}, input);
}

Tensor tensor_from_rows(std::span<const Json> rows, const TensorSpec& input) {
  return tensor_from(rows, {std::ssize(rows)}, input);
}

TensorWriter::TensorWriter(const std::string& name, const Tensor& tensor, bool strings_are_bytes)
    : tensor_(&tensor), strings_are_bytes_(strings_are_bytes) {
  if (tensor.dtype() != DType::String && tensor.dtype() > DType::F64)
    fail("output {} has dtype {}, which JSON cannot hold", in_quotes(name), tensor.dtype());
  double lists = 1;
  for (int axis = 0; tensor.size() == 0 && tensor.dim(axis) > 0; ++axis)
    lists *= static_cast<double>(tensor.dim(axis));
  if (lists > kMostEmptyLists)
    fail("output {} has shape {}, which is too many empty lists", in_quotes(name), tensor.shape());
}

void TensorWriter::append_nested(std::string& json, int axis) {
  if (axis == tensor_->rank()) return append_element(json);
  json += '[';
  for (int64_t i = 0, count = tensor_->shape()[axis]; i < count; ++i) {
    if (i > 0) json += ", ";
    append_nested(json, axis + 1);
  }
  json += ']';
}

void TensorWriter::append_flat(std::string& json) {
  json += '[';
  while (next_ < tensor_->size()) {
    if (next_ > 0) json += ", ";
    append_element(json);
  }
  json += ']';
}

void TensorWriter::append_element(std::string& json) {
  const int64_t index = next_++;
  if (tensor_->dtype() == DType::String)
    return append_bytes(json, tensor_->data<std::string>()[index], strings_are_bytes_);
  visit_real(tensor_->dtype(), [&]<class T>(std::type_identity<T>) {
    const T value = static_cast<const T*>(tensor_->raw())[index];
    if constexpr (std::is_same_v<T, bool>) {
      json += value ? "true" : "false";
    } else if constexpr (std::is_integral_v<T>) {
      json += std::to_string(value);
    } else if constexpr (std::is_same_v<T, double>) {
      append_real(json, value);
    } else {
      append_float(json, static_cast<float>(value));
    }
  });
}

void append_float(std::string& json, float value) { append_real(json, value); }

void append_bytes(std::string& json, std::string_view bytes, bool as_base64) {
  if (as_base64 || !formats::is_utf8(bytes)) {
    json += R"({"b64": ")" + to_base64(bytes) + "\"}";
  } else {
    formats::append_json_string(json, bytes);
  }
}

}  // namespace headrace::serve
