#include "kernels/text/number_text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <complex>
#include <limits>
#include <memory>

namespace headrace::kernels {
namespace {

template <class T>
bool parse(std::string_view text, T& value) {
  text = trimmed(text);
  const bool negative = text.starts_with('-');
  if (text.starts_with('+') || (negative && std::is_floating_point_v<T>)) {
    text.remove_prefix(1);
    if (text.starts_with('-')) return false;
  }
  const char* begin = std::to_address(text.begin());
  const char* end = begin + text.size();
  if constexpr (std::is_integral_v<T>) {
    const auto [stop, error] = std::from_chars(begin, end, value);
    return stop == end && error == std::errc();
  } else {
    const bool hex = text.starts_with("0x") || text.starts_with("0X");
    const auto [stop, error] =
        std::from_chars(begin + (hex ? 2 : 0), end, value,
                        hex ? std::chars_format::hex : std::chars_format::general);
    if (stop != end || error == std::errc::invalid_argument) return false;
    if (error == std::errc::result_out_of_range) {
      const size_t exponent = text.find_first_of(hex ? "pP" : "eE");
      const bool tiny = exponent == std::string_view::npos
                            ? text.find_first_not_of('0') == text.find('.')
                            : text[exponent + 1] == '-';
      value = tiny ? 0 : std::numeric_limits<T>::infinity();
    }
    if (negative) value = -value;
    return true;
  }
}

// Pads the text of a number as printf would.
std::string padded(std::string text, const NumberFormat& format, bool finite = true) {
  if ((format.flag == '+' || format.flag == ' ') && !text.starts_with('-')) {
    text.insert(0, 1, format.flag);
  }
  const size_t missing = std::max<int64_t>(format.width - std::ssize(text), 0);
  if (format.flag == '-') return text.append(missing, ' ');
  if (format.flag == '0' && finite) return text.insert(text.starts_with('-') ? 1 : 0, missing, '0');
  return text.insert(0, missing, ' ');
}

std::string format_float(double value, const NumberFormat& format) {
  const int precision = format.precision < 0 ? 6 : format.precision;
  // `to_chars` is much the quicker, but has no '#', and here has room only for usual numbers.
  std::array<char, 64> digits;
  const auto [end, error] = std::to_chars(digits.begin(), digits.end(), value,
                                          format.conversion == 'f'   ? std::chars_format::fixed
                                          : format.conversion == 'e' ? std::chars_format::scientific
                                                                     : std::chars_format::general,
                                          precision);
  if (error == std::errc() && format.flag != '#')
    return padded({digits.begin(), end}, format, std::isfinite(value));
  const std::string pattern =
      fmt::format("{{:{}.{}{}}}", format.flag == '#' ? "#" : "", precision, format.conversion);
  return padded(fmt::vformat(pattern, fmt::make_format_args(value)), format, std::isfinite(value));
}

// Few digits if they give the value back, and otherwise enough to be sure.
template <class T>
std::string round_trip_text(T value) {
  std::string text = format_float(value, {'\0', 0, std::numeric_limits<T>::digits10, 'g'});
  T back = 0;
  if (std::isnan(value) || (parse(text, back) && back == value)) return text;
  return format_float(value, {'\0', 0, std::numeric_limits<T>::max_digits10, 'g'});
}

// The real and imaginary parts, in turn.
std::vector<double> parts_of(const Tensor& complex) {
  const DType real = complex.dtype() == DType::C64 ? DType::F32 : DType::F64;
  return to_doubles(Tensor::borrow(real, {complex.size(), 2}, complex.raw()));
}

Strings integer_texts(const Tensor& numbers) {
  Strings texts;
  for (int64_t value : to_ints(numbers)) {
    texts.push_back(is_signed(numbers.dtype()) ? std::to_string(value)
                                               : std::to_string(static_cast<uint64_t>(value)));
  }
  return texts;
}

std::string escaped(std::string_view text) {
  constexpr std::string_view kSpecial = "\n\r\t\"'\\";
  std::string result = "\"";
  for (char c : text) {
    if (const size_t found = kSpecial.find(c); found != std::string_view::npos) {
      result += {'\\', "nrt\"'\\"[found]};
    } else if (static_cast<uint8_t>(c) < ' ' || c == '\x7F') {
      result += fmt::format("\\{:03o}", static_cast<int>(c));
    } else {
      result += c;
    }
  }
  return result + '"';
}

std::string element_text(const Tensor& tensor, int64_t position) {
  const Tensor one = Tensor::empty(tensor.dtype(), {});
  copy_elements(one, 0, tensor, position, 1);
  if (one.dtype() == DType::String) return escaped(*one.data<std::string>());
  if (one.dtype() == DType::F64) return round_trip_text(*one.data<double>());
  if (is_float(one.dtype())) return round_trip_text(static_cast<float>(to_doubles(one)[0]));
  if (!is_complex(one.dtype())) return integer_texts(one)[0];
  return "?";
}

void summarize_axis(const Tensor& tensor, int axis, int64_t position, int64_t edge,
                    std::string& text) {
  if (axis == tensor.rank()) {
    text += element_text(tensor, position);
    return;
  }
  const int inner = tensor.rank() - axis - 1;
  const std::string gap = inner == 0 ? " " : std::string(inner, '\n') + std::string(axis + 1, ' ');
  const int64_t extent = tensor.dim(axis);
  require_room(std::ssize(text), 4);
  text += '[';
  for (int64_t i = 0; i < extent; ++i) {
    if (i > 0) text += gap;
    if (i == edge && extent - edge > edge) {
      text += "...";
      i = extent - edge - 1;
    } else {
      summarize_axis(tensor, axis + 1, position * extent + i, edge, text);
    }
  }
  text += ']';
}

}  // namespace

void parse_element(std::string_view text, const Tensor& to, int64_t position) {
  bool parsed = true;
  switch (to.dtype()) {
    case DType::String: to.data<std::string>()[position] = text; break;
    case DType::F32: parsed = parse(text, to.data<float>()[position]); break;
    case DType::F64: parsed = parse(text, to.data<double>()[position]); break;
    case DType::I32: parsed = parse(text, to.data<int32_t>()[position]); break;
    case DType::I64: parsed = parse(text, to.data<int64_t>()[position]); break;
    case DType::U32: parsed = parse(text, to.data<uint32_t>()[position]); break;
    case DType::U64: parsed = parse(text, to.data<uint64_t>()[position]); break;
    default: fail("text cannot be converted to {}", to.dtype());
  }
  if (!parsed) fail("{} is not a valid {}", in_quotes(text), to.dtype());
}

void format_elements(const Tensor& numbers, const NumberFormat& format, const Tensor& texts) {
  auto* next = texts.data<std::string>();
  if (numbers.dtype() == DType::Bool) {
    const std::array<std::string, 2> names = {"false", "true"};
    for (bool value : numbers.values<bool>()) *next++ = names[value ? 1 : 0];
  } else if (numbers.dtype() == DType::String) {
    const NumberFormat plain = {format.flag == '-' ? '-' : '\0', format.width};
    for (const std::string& text : numbers.values<std::string>()) *next++ = padded(text, plain);
  } else if (is_complex(numbers.dtype())) {
    const std::vector<double> parts = parts_of(numbers);
    for (size_t i = 0; i < parts.size(); i += 2) {
      *next++ = fmt::format("({},{})", format_float(parts[i], format),
                            format_float(parts[i + 1], format));
    }
  } else if (is_float(numbers.dtype())) {
    for (double value : to_doubles(numbers)) *next++ = format_float(value, format);
  } else {
    NumberFormat whole = format;
    if (is_unsigned(numbers.dtype()) && (whole.flag == '+' || whole.flag == ' ')) whole.flag = '\0';
    for (std::string& text : integer_texts(numbers)) *next++ = padded(std::move(text), whole);
  }
}

std::string summarize(const Tensor& tensor, int64_t edge) {
  if (tensor.size() == 0) return "[]";
  std::string text;
  summarize_axis(tensor, 0, 0, edge, text);
  return text;
}

}  // namespace headrace::kernels
