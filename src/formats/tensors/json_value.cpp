#include "formats/tensors/json_value.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/tensors/element_text.h"

namespace headrace::formats {
namespace {

using Json = nlohmann::json;
using Kind = JsonValue::Kind;

// A tensor of the highest rank, inside a request.
constexpr size_t kMaxDepth = kMaxRank + 4;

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

class TreeBuilder {
 public:
  JsonValue take() { return std::move(open_.at(0).items.at(0)); }

  // nlohmann's SAX interface.
  bool null() { return add(Kind::Null, ""); }
  bool boolean(bool value) { return add(Kind::Bool, value ? "true" : "false"); }
  bool number_integer(int64_t value) { return add(Kind::Integer, std::to_string(value)); }
  bool number_unsigned(uint64_t value) { return add(Kind::Integer, std::to_string(value)); }
  bool number_float(double /*value*/, std::string text) {
    // The library spells the decimal point as the locale does.
    std::replace(text.begin(), text.end(), ',', '.');
    return add(Kind::Real, std::move(text));
  }
  bool string(std::string& text) { return add(Kind::String, std::move(text)); }
  bool key(std::string& text) { return string(text); }
  static bool binary(Json::binary_t& /*bytes*/) { return false; }
  bool start_array(size_t /*size*/) { return start(Kind::Array); }
  bool start_object(size_t /*size*/) { return start(Kind::Object); }
  bool end_array() {
    JsonValue done = std::move(open_.back());
    open_.pop_back();
    open_.back().items.push_back(std::move(done));
    return true;
  }
  bool end_object() {
    std::vector<std::string_view> keys;
    const std::vector<JsonValue>& items = open_.back().items;
    for (size_t i = 0; i < items.size(); i += 2) keys.emplace_back(items[i].text);
    std::sort(keys.begin(), keys.end());
    const auto repeated = std::adjacent_find(keys.begin(), keys.end());
    if (repeated != keys.end()) fail("the key {} is given twice", in_quotes(*repeated));
    return end_array();
  }
  static bool parse_error(size_t /*position*/, const std::string& /*token*/,
                          const Json::exception& error) {
    // The message starts with the exception's name in brackets, and may quote a token of any
    // length.
    const std::string_view message = error.what();
    fail("it is not valid JSON:{}", printable(message.substr(message.find(']') + 1, 300)));
  }

 private:
  bool add(Kind kind, std::string text) {
    open_.back().items.push_back({kind, std::move(text)});
    return true;
  }
  bool start(Kind kind) {
    require(open_.size() <= kMaxDepth, "it nests deeper than the limit of {}", kMaxDepth);
    open_.push_back({kind});
    return true;
  }

  std::vector<JsonValue> open_ = std::vector<JsonValue>(1);
};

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
  TreeBuilder builder;
  Json::sax_parse(joined_lines(strict_json(text)), &builder, Json::input_format_t::json, true,
                  true);
  return builder.take();
}

std::string json_string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace headrace::formats
