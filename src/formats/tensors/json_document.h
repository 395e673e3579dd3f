#pragma once

// The one reader of JSON, for tensor files and for the server's requests.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::formats {

/// An Integer has neither a point nor an exponent. NaN and the infinities are Reals.
enum class JsonKind : uint8_t { Null, Bool, Integer, Real, String, Array, Object };

/// JSON text as a flat list of its values. Numbers stay text, so that each can be rounded to the
/// dtype that it is meant for. A bare NaN, Infinity or -Infinity is a number.
class JsonDocument {
  struct Token {
    JsonKind kind;
    /// For a scalar, where its text starts; otherwise, how many tokens lie inside it.
    uint32_t place;
    /// The length of a scalar's text, or the number of elements or members.
    uint32_t size;

    bool is_scalar() const { return kind < JsonKind::Array; }
  };

 public:
  enum class Dialect : uint8_t {
    /// May have comments, must be UTF-8, and ends with its value.
    File,
    /// As TensorFlow Serving reads it: strings hold any bytes, and what follows the value is
    /// ignored.
    Request,
  };

  /// A view of one value, valid while its document lives.
  class Value {
   public:
    JsonKind kind() const { return token_->kind; }
    bool is(JsonKind kind) const { return token_->kind == kind; }
    /// The bytes of a string, or the spelling of another scalar. Empty for arrays and objects.
    std::string_view text() const {
      return token_->is_scalar() ? std::string_view(text_ + token_->place, token_->size) : "";
    }
    /// The number of an array's elements or of an object's members. Zero for a scalar.
    size_t size() const { return token_->is_scalar() ? 0 : token_->size; }
    /// The first element of an array, or the first key of an object. It must not be empty.
    Value first() const { return {token_ + 1, text_}; }
    /// What comes next in the enclosing array or object. A key is followed by its value.
    Value next() const { return {token_ + 1 + (token_->is_scalar() ? 0 : token_->place), text_}; }
    /// An object's value for a key. None if this is no object or has no such key.
    std::optional<Value> find(std::string_view key) const;

    /// Calls `visit(element)` for each element of an array.
    template <class Visit>
    void for_each(const Visit& visit) const {
      Value element = first();
      for (size_t i = 0; is(JsonKind::Array) && i < size(); ++i, element = element.next())
        visit(element);
    }
    /// Calls `visit(key, value)` for each member of an object.
    template <class Visit>
    void for_each_member(const Visit& visit) const {
      Value key = first();
      for (size_t i = 0; is(JsonKind::Object) && i < size(); ++i, key = key.next().next())
        visit(key.text(), key.next());
    }

   private:
    friend class JsonDocument;
    Value(const Token* token, const char* text) : token_(token), text_(text) {}

    const Token* token_;
    const char* text_;
  };

  /// Throws InvalidArgument, with the line and the column, if the text is not JSON. It also refuses
  /// a key that repeats, and nesting that no tensor needs.
  JsonDocument(std::string_view text, Dialect dialect);
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;
  ~JsonDocument() = default;

  Value root() const { return {tokens_.data(), text_.data()}; }

 private:
  class Builder;

  std::string text_;
  std::vector<Token> tokens_;
};

/// Appends a JSON string. Bytes that are not UTF-8 are replaced.
void append_json_string(std::string& json, std::string_view text);

}  // namespace headrace::formats
