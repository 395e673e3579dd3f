#include "base/text.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"

namespace headrace {
namespace {

constexpr size_t kLongestName = 200;
constexpr size_t kLongestList = 20;

bool is_scalar_value(char32_t code) { return code <= 0x10FFFF && (code < 0xD800 || code > 0xDFFF); }

// Insertions, deletions, changes and swaps of neighbours.
size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> older(b.size() + 1);
  std::vector<size_t> old(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  for (size_t j = 0; j <= b.size(); ++j) row[j] = j;
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

size_t utf8_length(std::string_view text) {
  if (text.empty()) return 0;
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  const size_t length = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (text.size() < length) return 0;
  char32_t code = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3F);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  return overlong || !is_scalar_value(code) ? 0 : length;
}

void append_utf8(std::string& text, char32_t code) {
  require(is_scalar_value(code), "U+{:X} is not a Unicode character", static_cast<uint32_t>(code));
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int rest = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>(0xFF80U >> rest | code >> (6 * rest));
  for (int i = rest - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    size_t length = utf8_length(text);
    const auto lead = static_cast<uint8_t>(text[0]);
    const bool is_c1_control = length == 2 && lead == 0xC2 && static_cast<uint8_t>(text[1]) < 0xA0;
    if (length == 0 || lead < 0x20 || lead == 0x7F || is_c1_control) {
      result += fmt::format("\\x{:02x}", lead);
      length = 1;
    } else {
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  if (text.size() <= kLongestName) return '"' + printable(text) + '"';
  return fmt::format("\"{}...{}\"", printable(text.substr(0, kLongestName / 2)),
                     printable(text.substr(text.size() - kLongestName / 2)));
}

std::string quoted_list(std::span<const std::string> names) {
  if (names.empty()) return "none";
  std::string text;
  for (const std::string& name : names.first(std::min(names.size(), kLongestList))) {
    if (!text.empty()) text += ", ";
    text += in_quotes(name);
  }
  if (names.size() > kLongestList) text += fmt::format(" and {} more", names.size() - kLongestList);
  return text;
}

std::string suggestion(std::string_view typed, std::span<const std::string> choices) {
  if (typed.size() > kLongestName) return "";
  const std::string wanted = lower_case(typed);
  const std::string* best = nullptr;
  size_t bound = std::min<size_t>((typed.size() + 1) / 3, 3) + 1;
  for (const std::string& choice : choices) {
    if (choice.size() >= typed.size() + bound || typed.size() >= choice.size() + bound) continue;
    const size_t distance = edit_distance(wanted, lower_case(choice));
    if (distance < bound) {
      bound = distance;
      best = &choice;
    }
  }
  return best == nullptr ? "" : fmt::format(" (did you mean {}?)", in_quotes(*best));
}

std::vector<std::string> split_text(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t end = text.find(separator); end != std::string_view::npos;
       end = text.find(separator)) {
    parts.emplace_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  parts.emplace_back(text);
  return parts;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

}  // namespace headrace
