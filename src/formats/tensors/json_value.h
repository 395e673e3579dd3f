#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/tensors/json_document.h"

namespace headrace::formats {

/// A JSON value whose numbers are still text, so that each is rounded once, to its input's dtype.
struct JsonValue {
  using Kind = JsonKind;
  Kind kind = Kind::Null;
  std::string text;
  /// An array's elements, or an object's keys and values by turns.
  std::vector<JsonValue> items;

  /// An object's value for a key. Null if this is no object or has no such key.
  const JsonValue* find(std::string_view key) const;
};

/// Also takes what Python prints: NaN and Infinity, True and False, single quotes, tuples and
/// trailing commas. Several values in a row, as in JSON Lines, make an array. A key may not repeat.
JsonValue parse_json_value(std::string_view bytes);

/// A JSON string for valid UTF-8; in any other text, the bad bytes are replaced.
std::string json_string(std::string_view text);

}  // namespace headrace::formats
