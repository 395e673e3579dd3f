#include "formats/tensors/json_document.h"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include <algorithm>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/tensors/element_text.h"

namespace headrace::formats {
namespace {

// A tensor of the highest rank, inside a request.
constexpr size_t kMaxDepth = kMaxRank + 4;
// These words precede the text, so that the tokens for them have a place too.
constexpr std::string_view kWords = "truefalse";

constexpr unsigned kCommonFlags = rapidjson::kParseInsituFlag | rapidjson::kParseNanAndInfFlag |
                                  rapidjson::kParseNumbersAsStringsFlag;

[[noreturn]] void refuse(std::string_view text, size_t offset, std::string_view problem) {
  const std::string_view before = text.substr(0, offset);
  if (problem.ends_with('.')) problem.remove_suffix(1);
  fail("it is not valid JSON: line {}, column {}: {}", std::ranges::count(before, '\n') + 1,
       before.size() - (before.rfind('\n') + 1) + 1, problem);
}

}  // namespace

/// Receives RapidJSON's events. Strings are decoded in place, so every token points into the text.
class JsonDocument::Builder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
 public:
  explicit Builder(JsonDocument& document)
      : text_(document.text_.data()), tokens_(document.tokens_) {}

  bool Null() { return add(JsonKind::Null, text_, 0); }
  bool Bool(bool value) { return add(JsonKind::Bool, text_ + (value ? 0 : 4), value ? 4 : 5); }
  bool RawNumber(const char* text, uint32_t size, bool /*is_copy*/) {
    const bool is_whole = std::all_of(text + (*text == '-' ? 1 : 0), text + size,
                                      [](char c) { return c >= '0' && c <= '9'; });
    return add(is_whole ? JsonKind::Integer : JsonKind::Real, text, size);
  }
  bool String(const char* text, uint32_t size, bool /*is_copy*/) {
    return add(JsonKind::String, text, size);
  }
  bool StartArray() { return open(JsonKind::Array); }
  bool StartObject() { return open(JsonKind::Object); }
  bool EndArray(uint32_t size) {
    close(size);
    return true;
  }
  bool EndObject(uint32_t size) {
    const Value object(&close(size), text_);
    if (size < 2) return true;
    keys_.clear();
    object.for_each_member([&](std::string_view key, Value /*value*/) { keys_.push_back(key); });
    std::ranges::sort(keys_);
    const auto repeated = std::ranges::adjacent_find(keys_);
    if (repeated != keys_.end()) fail("the key {} is given twice", in_quotes(*repeated));
    return true;
  }

 private:
  bool add(JsonKind kind, const char* text, uint32_t size) {
    tokens_.push_back({kind, static_cast<uint32_t>(text - text_), size});
    return true;
  }
  bool open(JsonKind kind) {
    if (open_.size() == kMaxDepth) fail("it nests deeper than the limit of {}", kMaxDepth);
    open_.push_back(tokens_.size());
    return add(kind, text_, 0);
  }
  const Token& close(uint32_t size) {
    Token& token = tokens_[open_.back()];
    token.place = static_cast<uint32_t>(tokens_.size() - open_.back() - 1);
    token.size = size;
    open_.pop_back();
    return token;
  }

  const char* text_;
  std::vector<Token>& tokens_;
  std::vector<size_t> open_;
  std::vector<std::string_view> keys_;
};

JsonDocument::JsonDocument(std::string_view text, Dialect dialect) {
  require(text.size() < UINT32_MAX - kWords.size(), "JSON of 4 GiB or more cannot be read");
  text_.reserve(kWords.size() + text.size());
  text_.append(kWords).append(text);
  tokens_.reserve(std::min<size_t>(text.size() / 2 + 1, 1024));
  Builder builder(*this);
  rapidjson::InsituStringStream stream(text_.data() + kWords.size());
  rapidjson::Reader reader;
  const rapidjson::ParseResult result =
      dialect == Dialect::File
          ? reader.Parse < kCommonFlags | rapidjson::kParseCommentsFlag > (stream, builder)
          : reader.Parse < kCommonFlags | rapidjson::kParseStopWhenDoneFlag > (stream, builder);
  if (!result) refuse(text, result.Offset(), rapidjson::GetParseError_En(result.Code()));
  if (dialect != Dialect::File) return;
  // RapidJSON's own check of the encoding reads past the end of a character that is cut short.
  for (const Token& token : tokens_) {
    if (token.kind == JsonKind::String && !is_utf8(Value(&token, text_.data()).text()))
      refuse(text, token.place - kWords.size(), "the string is not UTF-8");
  }
}

std::optional<JsonDocument::Value> JsonDocument::Value::find(std::string_view key) const {
  std::optional<Value> found;
  for_each_member([&](std::string_view name, Value value) {
    if (name == key) found = value;
  });
  return found;
}

void append_json_string(std::string& json, std::string_view text) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  json += '"';
  while (!text.empty()) {
    const char c = text[0];
    size_t length = 1;
    if (c >= ' ' && c <= '~' && c != '"' && c != '\\') {
      json += c;
    } else if (const size_t escape = kEscaped.find(c); escape != std::string_view::npos) {
      (json += '\\') += kLetters[escape];
    } else if (static_cast<uint8_t>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      length = utf8_length(text);
      json += length > 0 ? text.substr(0, length) : "\uFFFD";
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  json += '"';
}

}  // namespace headrace::formats
