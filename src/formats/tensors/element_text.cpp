#include "formats/tensors/element_text.h"

#include <cmath>
#include <cstring>
#include <optional>

#include "base/dispatch.h"
#include "base/text.h"
#include "formats/tensors/numbers.h"

namespace headrace::formats {
namespace {

std::optional<double> number_of(std::string_view text) {
  if (const std::optional<double> value = parse_real(text)) return value;
  const std::string word = lower_case(text);
  if (word == "true") return 1;
  if (word == "false") return 0;
  return std::nullopt;
}

[[noreturn]] void does_not_fit(std::string_view text, DType dtype) {
  fail("{} does not fit {}", in_quotes(text), dtype);
}

void store_integer(const Tensor& tensor, int64_t index, std::string_view text, double value) {
  const DType dtype = tensor.dtype();
  // The digits themselves are read where possible, since a double holds only 53 bits.
  std::optional<uint64_t> magnitude =
      parse_unsigned(text.substr(text.find_first_of("+-") == 0 ? 1 : 0));
  if (!magnitude && std::abs(value) < 0x1p53 && value == std::trunc(value)) {
    magnitude = static_cast<uint64_t>(std::abs(value));
  }
  const size_t bits = dtype == DType::Bool ? 1 : 8 * size_of(dtype) - (is_signed(dtype) ? 1 : 0);
  const uint64_t highest = UINT64_MAX >> (64 - bits);
  const uint64_t lowest = is_signed(dtype) ? highest + 1 : 0;
  if (!magnitude || *magnitude > (value < 0 ? lowest : highest)) does_not_fit(text, dtype);
  const uint64_t stored = value < 0 ? 0 - *magnitude : *magnitude;
  std::memcpy(static_cast<char*>(tensor.raw()) + index * size_of(dtype), &stored, size_of(dtype));
}

// Returns the value as it was stored.
double store_real(const Tensor& tensor, int64_t index, double value) {
  const auto narrow = static_cast<float>(value);
  switch (tensor.dtype()) {
    case DType::F16: return static_cast<float>(tensor.data<Half>()[index] = Half(narrow));
    case DType::BF16: return static_cast<float>(tensor.data<BFloat16>()[index] = BFloat16(narrow));
    case DType::F32: return tensor.data<float>()[index] = narrow;
    case DType::C64: return (tensor.data<std::complex<float>>()[index] = narrow).real();
    case DType::C128: return (tensor.data<std::complex<double>>()[index] = value).real();
    default: return tensor.data<double>()[index] = value;
  }
}

template <class T>
std::string real_text(T value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value < 0 ? "-Infinity" : "Infinity";
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

template <class T>
std::string complex_text(std::complex<T> value) {
  const std::string imaginary = real_text(value.imag());
  return real_text(value.real()) + (imaginary.starts_with('-') ? "" : "+") + imaginary + "j";
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  require(bytes.size() % 2 == 0, "it ends in the middle of a UTF-16 character");
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<uint8_t>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<uint8_t>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (code >> 10 == 0xD800 >> 10 && at + 2 < bytes.size() && unit(at + 2) >> 10 == 0xDC00 >> 10) {
      at += 2;
      code = 0x10000 + ((code & 0x3FF) << 10) + (unit(at) & 0x3FF);
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

bool is_number_text(std::string_view text) { return number_of(text).has_value(); }

void store_number(const Tensor& tensor, int64_t index, std::string_view text) {
  const DType dtype = tensor.dtype();
  require(is_plain(dtype), "a {} cannot be given as a number", dtype);
  const std::optional<double> value = number_of(text);
  if (!value) fail("{} is not a number", in_quotes(text));
  if (dtype == DType::Bool || is_integer(dtype)) {
    store_integer(tensor, index, text, *value);
  } else if (std::isinf(store_real(tensor, index, *value)) &&
             text.find_first_of("iI") == std::string_view::npos) {
    does_not_fit(text, dtype);
  }
}

std::string number_text(const Tensor& tensor, int64_t index) {
  switch (tensor.dtype()) {
    case DType::Bool: return tensor.data<bool>()[index] ? "true" : "false";
    case DType::F16: return real_text(static_cast<float>(tensor.data<Half>()[index]));
    case DType::BF16: return real_text(static_cast<float>(tensor.data<BFloat16>()[index]));
    case DType::F32: return real_text(tensor.data<float>()[index]);
    case DType::F64: return real_text(tensor.data<double>()[index]);
    case DType::C64: return complex_text(tensor.data<std::complex<float>>()[index]);
    case DType::C128: return complex_text(tensor.data<std::complex<double>>()[index]);
    default:
      require(is_integer(tensor.dtype()), "a {} cannot be written as text", tensor.dtype());
      return visit_integer(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
        return std::to_string(tensor.data<T>()[index]);
      });
  }
}

std::string decoded_text(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE")) return from_utf16(bytes.substr(2), false);
  if (bytes.starts_with("\xFE\xFF")) return from_utf16(bytes.substr(2), true);
  // Without a mark, UTF-16 shows in the zero byte of its first ASCII character.
  if (bytes.size() >= 2 && (bytes[0] == '\0') != (bytes[1] == '\0')) {
    return from_utf16(bytes, bytes[0] == '\0');
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  return std::string(bytes);
}

bool is_utf8(std::string_view text) {
  while (const size_t length = utf8_length(text)) text.remove_prefix(length);
  return text.empty();
}

}  // namespace headrace::formats
