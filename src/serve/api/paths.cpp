#include "serve/api/paths.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "formats/tensors/numbers.h"

namespace headrace::serve {

bool take_prefix(std::string_view& path, std::string_view prefix) {
  if (lower_case(path.substr(0, prefix.size())) != prefix) return false;
  path.remove_prefix(prefix.size());
  return true;
}

std::string take_name(std::string_view& path, std::string_view ends) {
  const std::string_view text = path.substr(0, path.find_first_of(ends));
  path.remove_prefix(text.size());
  std::string name;
  for (size_t i = 0; i < text.size(); ++i) {
    const std::optional<uint64_t> byte = text[i] == '%' && i + 2 < text.size()
                                             ? formats::parse_unsigned(text.substr(i + 1, 2), 16)
                                             : std::nullopt;
    name += byte ? static_cast<char>(*byte) : text[i];
    i += byte ? 2 : 0;
  }
  return name;
}

int64_t take_version(std::string_view& path) {
  const std::string text = take_name(path, "/:");
  const std::optional<uint64_t> number = formats::parse_unsigned(text);
  if (!number || *number > INT64_MAX) fail("the version {} is not a number", in_quotes(text));
  return static_cast<int64_t>(*number);
}

std::string percent_encoded(std::string_view name) {
  std::string text;
  for (const char c : name) {
    const auto byte = static_cast<uint8_t>(c);
    const bool is_plain = std::isalnum(byte) != 0 || c == '-' || c == '_' || c == '.';
    text += is_plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return text;
}

}  // namespace headrace::serve
