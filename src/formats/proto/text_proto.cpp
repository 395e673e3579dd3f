#include "formats/proto/text_proto.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "formats/models/graph_def.h"
#include "formats/proto/wire.h"
#include "formats/tensors/numbers.h"

namespace headrace::formats {
namespace {

bool is_word_character(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
         c == '.' || c == '-' || c == '+';
}

// Decimal, octal or hexadecimal. A value past the range of int64 keeps its bits.
std::optional<int64_t> integer_of(std::string_view word) {
  const bool negative = word.starts_with('-');
  if (negative) word.remove_prefix(1);
  const std::optional<uint64_t> magnitude =
      word.starts_with("0x") || word.starts_with("0X")
          ? parse_unsigned(word.substr(2), 16)
          : parse_unsigned(word, word.starts_with('0') ? 8 : 10);
  if (!magnitude || (negative && *magnitude > uint64_t{1} << 63)) return std::nullopt;
  return static_cast<int64_t>(negative ? 0 - *magnitude : *magnitude);
}

std::optional<double> real_of(std::string_view word) {
  if (const std::optional<double> value = parse_real(word)) return value;
  if (!word.ends_with('f') && !word.ends_with('F')) return std::nullopt;
  return parse_real(word.substr(0, word.size() - 1));
}

std::optional<int64_t> enum_of(std::string_view word, Proto type) {
  if (type == Proto::Bool) {
    if (word == "true" || word == "True" || word == "t" || word == "1") return 1;
    if (word == "false" || word == "False" || word == "f" || word == "0") return 0;
    return std::nullopt;
  }
  if (type == Proto::DataType) {
    if (const std::optional<DataType> named = DataType::named(word)) return named->code;
  }
  if (type == Proto::ModelType) {
    if (word == "MODEL_TYPE_UNSPECIFIED") return 0;
    if (word == "TENSORFLOW") return 1;
    if (word == "OTHER") return 2;
  }
  if (type == Proto::SpecClass) {
    for (const TypeSpecClass& known : spec_classes()) {
      if (known.name == word) return known.number;
    }
    return integer_of(word).value_or(0);
  }
  return integer_of(word);
}

class TextParser {
 public:
  explicit TextParser(std::string_view text) : text_(text) {
    if (text_.starts_with("\xEF\xBB\xBF")) text_.remove_prefix(3);
  }

  /// `close` ends the message; zero stands for the end of the text.
  Writer message(Proto type, char close, int depth) {
    if (depth > kMaxNesting) reject("messages nest too deeply");
    Writer out;
    while (close == '\0' ? !at_end() : !accept(close)) {
      if (at_end()) reject(fmt::format("expected \"{}\" before the end; is it truncated?", close));
      const FieldSchema& field = field_named(type);
      accept(':');
      if (!accept('[')) {
        value(out, field, depth);
      } else if (!accept(']')) {
        value(out, field, depth);
        while (accept(',')) value(out, field, depth);
        if (!accept(']')) reject(R"(expected "," or "]")");
      }
      if (!accept(',')) accept(';');
    }
    return out;
  }

  std::string_view word() {
    skip_space();
    token_ = position_;
    while (position_ < text_.size() && is_word_character(text_[position_])) ++position_;
    return text_.substr(token_, position_ - token_);
  }

 private:
  [[noreturn]] void reject(std::string_view problem) const {
    const std::string_view before = text_.substr(0, token_);
    const size_t line_start = before.rfind('\n') + 1;
    damaged("line {}, column {}: {}", std::count(before.begin(), before.end(), '\n') + 1,
            token_ - line_start + 1, problem);
  }

  void skip_space() {
    while (position_ < text_.size()) {
      const char c = text_[position_];
      if (c == '#') {
        position_ = std::min(text_.find('\n', position_), text_.size());
      } else if (c == ' ' || (c >= '\t' && c <= '\r')) {
        ++position_;
      } else {
        break;
      }
    }
    token_ = position_;
  }

  bool at_end() {
    skip_space();
    return position_ == text_.size();
  }
  char peek() { return at_end() ? '\0' : text_[position_]; }
  bool at_string() { return peek() == '"' || peek() == '\''; }
  bool accept(char c) {
    if (peek() != c) return false;
    ++position_;
    return true;
  }

  const FieldSchema& field_named(Proto type) {
    static constexpr FieldSchema kIgnored = {Proto::Ignored, "", 0, Proto::Ignored};
    std::string_view name;
    if (peek() == '[') {
      const size_t close = text_.find(']', position_);
      if (close == std::string_view::npos) reject("expected \"]\"");
      name = text_.substr(position_, close + 1 - position_);
      position_ = close + 1;
    } else {
      name = word();
    }
    if (name.empty()) reject("expected the name of a field");
    if (const FieldSchema* field = find_field(type, name)) return *field;
    if (!is_message(type) || !is_complete(type)) return kIgnored;
    std::vector<std::string> names;
    for (const FieldSchema& field : fields_of(type)) names.emplace_back(field.name);
    reject(fmt::format("there is no field {} here{}; the fields are {}", in_quotes(name),
                       suggestion(name, names), quoted_list(names)));
  }

  void value(Writer& out, const FieldSchema& field, int depth) {
    const bool ignored = field.type == Proto::Ignored;
    const char open = peek();
    if (open == '{' || open == '<') {
      if (!ignored && !is_message(field.type)) reject_value(field);
      ++position_;
      Writer inner = message(field.type, open == '{' ? '}' : '>', depth + 1);
      if (!ignored) out.add_message(field.number, std::move(inner));
    } else if (at_string()) {
      if (!ignored && field.type != Proto::Bytes && field.type != Proto::Content) {
        reject_value(field);
      }
      std::string bytes;
      while (at_string()) append_string(bytes);
      if (!ignored) out.add_bytes(field.number, bytes);
    } else {
      const std::string_view text = word();
      if (text.empty()) reject("expected a value");
      if (!ignored) add_number(out, field, text);
    }
  }

  [[noreturn]] void reject_value(const FieldSchema& field) const {
    const char* wanted = is_message(field.type) ? "a message in braces" : "a whole number";
    if (field.type == Proto::Bool) wanted = "true or false";
    if (field.type == Proto::Float || field.type == Proto::Double) wanted = "a number";
    if (field.type == Proto::Bytes || field.type == Proto::Content) wanted = "a string in quotes";
    if (field.type == Proto::ModelType) wanted = "TENSORFLOW";
    if (field.type == Proto::DataType) wanted = "a type such as DT_FLOAT";
    reject(fmt::format("field \"{}\" takes {}", field.name, wanted));
  }

  void add_number(Writer& out, const FieldSchema& field, std::string_view text) const {
    if (field.type == Proto::Float || field.type == Proto::Double) {
      const std::optional<double> real = real_of(text);
      if (!real) reject_value(field);
      if (field.type == Proto::Double) {
        out.add_fixed64(field.number, std::bit_cast<uint64_t>(*real));
      } else {
        out.add_fixed32(field.number, std::bit_cast<uint32_t>(static_cast<float>(*real)));
      }
      return;
    }
    const std::optional<int64_t> integer = enum_of(text, field.type);
    if (!integer || is_message(field.type) || field.type == Proto::Bytes ||
        field.type == Proto::Content) {
      reject_value(field);
    }
    const bool is_zigzag = field.type == Proto::SignedInt;
    out.add_integer(field.number, is_zigzag
                                      ? static_cast<int64_t>(protozero::encode_zigzag64(*integer))
                                      : *integer);
  }

  char next_in_string() {
    if (position_ == text_.size() || text_[position_] == '\n') reject("the string does not end");
    return text_[position_++];
  }

  void append_string(std::string& bytes) {
    const char quote = text_[position_++];
    for (char c = next_in_string(); c != quote; c = next_in_string()) {
      if (c == '\\') {
        append_escape(bytes);
      } else {
        bytes += c;
      }
    }
  }

  uint32_t digits(int base, int least, int most) {
    uint32_t value = 0;
    int count = 0;
    for (; count < most; ++count, ++position_) {
      const std::optional<uint64_t> digit = parse_unsigned(text_.substr(position_, 1), base);
      if (!digit) break;
      value = value * base + static_cast<uint32_t>(*digit);
    }
    if (count < least) reject("the string has an invalid escape");
    return value;
  }

  void append_escape(std::string& bytes) {
    constexpr std::string_view kLetters = "abfnrtv\\?'\"";
    constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\?'\"";
    const char c = next_in_string();
    if (const size_t index = kLetters.find(c); index != std::string_view::npos) {
      bytes += kMeanings[index];
    } else if (c == 'x' || c == 'X') {
      bytes += static_cast<char>(digits(16, 1, 2));
    } else if (c == 'u' || c == 'U') {
      char32_t code = c == 'u' ? digits(16, 4, 4) : digits(16, 8, 8);
      if (code >= 0xD800 && code < 0xDC00 && text_.substr(position_).starts_with("\\u")) {
        position_ += 2;
        code = 0x10000 + ((code & 0x3FF) << 10) + (digits(16, 4, 4) & 0x3FF);
      }
      append_utf8(bytes, code);
    } else {
      --position_;
      bytes += static_cast<char>(digits(8, 1, 3));
    }
  }

  std::string_view text_;
  size_t position_ = 0;
  /// Where the token that an error is about starts.
  size_t token_ = 0;
};

}  // namespace

std::string text_to_binary(std::string_view text, Proto type) {
  return TextParser(text).message(type, '\0', 0).str();
}

std::optional<Proto> guess_text_type(std::string_view text) {
  const std::string_view first = TextParser(text).word();
  for (const Proto type : {Proto::SavedModel, Proto::MetaGraph, Proto::GraphDef}) {
    if (find_field(type, first) != nullptr) return type;
  }
  return std::nullopt;
}

}  // namespace headrace::formats
