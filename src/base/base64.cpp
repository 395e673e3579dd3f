#include "base/base64.h"

#include <array>
#include <cstdint>

#include "base/error.h"

namespace headrace {
namespace {

constexpr std::string_view kDigits =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

// The value of each character of either alphabet, or -1.
constexpr auto kValues = [] {
  std::array<int, 256> values{};
  values.fill(-1);
  for (int digit = 0; digit < 64; ++digit) values.at(kDigits[digit]) = digit;
  values.at('-') = values.at('+');
  values.at('_') = values.at('/');
  return values;
}();

}  // namespace

std::string to_base64(std::string_view bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '=');
  char* next = text.data();
  for (size_t at = 0; at < bytes.size(); at += 3, next += 4) {
    const size_t count = bytes.size() - at;
    const auto byte = [&](size_t i) {
      return i < count ? static_cast<uint8_t>(bytes[at + i]) : 0U;
    };
    const uint32_t group = byte(0) << 16 | byte(1) << 8 | byte(2);
    next[0] = kDigits[group >> 18];
    next[1] = kDigits[group >> 12 & 63];
    if (count > 1) next[2] = kDigits[group >> 6 & 63];
    if (count > 2) next[3] = kDigits[group & 63];
  }
  return text;
}

std::string from_base64(std::string_view text) {
  std::string bytes;
  bytes.reserve(text.size() * 3 / 4);
  uint32_t pending = 0;
  int bits = 0;
  for (char c : text.substr(0, text.find_last_not_of("=\r\n") + 1)) {
    if (c == '\n' || c == '\r') continue;
    const int digit = kValues[static_cast<uint8_t>(c)];
    require(digit >= 0, "the value is not base64");
    pending = pending << 6 | static_cast<uint32_t>(digit);
    bits += 6;
    if (bits >= 8) {
      bits -= 8;
      bytes += static_cast<char>(pending >> bits);
    }
  }
  require(bits < 6, "the base64 value is cut short");
  return bytes;
}

}  // namespace headrace
