#include "formats/tensors/json_value.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/tensors/element_text.h"
#include "formats/tensors/numbers.h"

namespace headrace::formats {
namespace {

using Kind = JsonValue::Kind;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Moves a string in either kind of quotes from the front of `text` to `json`.
void move_string(std::string_view& text, std::string& json) {
  const char quote = text[0];
  json += '"';
  size_t i = 1;
  for (; i < text.size() && text[i] != quote; ++i) {
    if (text[i] == '\\' && i + 1 < text.size()) {
      if (text[++i] != '\'') json += '\\';
    } else if (text[i] == '"') {
      json += '\\';
    }
    json += text[i];
  }
  if (i < text.size()) json += '"';
  text.remove_prefix(std::min(i + 1, text.size()));
}

void move_word(std::string_view& text, std::string& json) {
  const size_t length = std::find_if_not(text.begin() + 1, text.end(), is_letter) - text.begin();
  const std::string_view word = text.substr(0, length);
  text.remove_prefix(length);
  if (word == "True" || word == "False") {
    json += lower_case(word);
  } else if (word == "None") {
    json += "null";
  } else if (word != "true" && word != "false" && is_number_text(word)) {
    json += '"' + std::string(word) + '"';
  } else if (word != "b" || text.find_first_of("\"'") != 0) {
    json += word;
  }
}

// Rewrites Python's notation as JSON, keeping every value on its line. NaN becomes a string.
std::string strict_json(std::string_view text) {
  std::string json;
  json.reserve(text.size());
  while (!text.empty()) {
    const char c = text[0];
    if (c == '"' || c == '\'') {
      move_string(text, json);
    } else if (is_letter(c) || (c == '-' && text.size() > 1 && is_letter(text[1]))) {
      move_word(text, json);
    } else {
      if (c == ']' || c == ')' || c == '}') {
        const size_t last = json.find_last_not_of(" \t\r\n");
        if (last != std::string::npos && json[last] == ',') json[last] = ' ';
      }
      json += c == '(' ? '[' : c == ')' ? ']' : c;
      text.remove_prefix(1);
    }
  }
  return json;
}

// Puts commas between values that follow one another on separate lines, and brackets around them.
std::string joined_lines(std::string json) {
  int64_t depth = 0;
  bool in_string = false;
  bool joined = false;
  const size_t end = json.find_last_not_of(" \t\r\n") + 1;
  for (size_t i = 0; i + 1 < end; ++i) {
    const char c = json[i];
    if (c == '"') in_string = !in_string;
    if (in_string) {
      i += c == '\\' ? 1 : 0;
    } else if (c == '[' || c == '{') {
      ++depth;
    } else if ((c == ']' || c == '}') && --depth == 0 &&
               std::string_view("\r\n").find(json[json.find_first_not_of(" \t", i + 1)]) !=
                   std::string_view::npos) {
      json[i + 1] = ',';
      joined = true;
    }
  }
  return joined ? '[' + json + ']' : json;
}

JsonValue tree_of(JsonDocument::Value value) {
  JsonValue tree{value.kind(), std::string(value.text())};
  // An integer that needs more than 64 bits can only be a float.
  if (value.is(Kind::Integer) && !parse_unsigned(value.text().substr(tree.text[0] == '-' ? 1 : 0)))
    tree.kind = Kind::Real;
  value.for_each([&](JsonDocument::Value element) { tree.items.push_back(tree_of(element)); });
  value.for_each_member([&](std::string_view key, JsonDocument::Value member) {
    tree.items.push_back({Kind::String, std::string(key)});
    tree.items.push_back(tree_of(member));
  });
  return tree;
}

}  // namespace

const JsonValue* JsonValue::find(std::string_view key) const {
  for (size_t i = 0; kind == Kind::Object && i < items.size(); i += 2) {
    if (items[i].text == key) return &items[i + 1];
  }
  return nullptr;
}

JsonValue parse_json_value(std::string_view bytes) {
  const std::string text = decoded_text(bytes);
  // The library would take a NUL for the end.
  require(text.find('\0') == std::string::npos, "it is not a text file");
  return tree_of(JsonDocument(joined_lines(strict_json(text)), JsonDocument::Dialect::File).root());
}

std::string json_string(std::string_view text) {
  std::string json;
  append_json_string(json, text);
  return json;
}

}  // namespace headrace::formats
