#pragma once

// Tensors as nested JSON lists, by TensorFlow Serving's rules, which are stricter than those for
// the program's input files.

#include <span>
#include <string>

#include "formats/tensors/json_document.h"
#include "headrace/model.h"

namespace headrace::serve {

using Json = formats::JsonDocument::Value;
using formats::JsonKind;

/// Parses the body of a request.
formats::JsonDocument request_document(std::string_view body);

/// Whether it is {"b64": "..."}, which is one string element.
bool is_base64(Json value);
/// The bytes of a string, or of such an object.
std::string bytes_of(Json value);
/// A number as a float, or as an int64. Both throw on anything else.
float float_of(Json value);
int64_t integer_of(Json value);

/// The input's tensor, in the shape of the nesting. Errors name the input.
Tensor tensor_from_json(Json value, const TensorSpec& input);
/// The same for a tensor that has one more axis, the first, with a position for each of `rows`.
Tensor tensor_from_rows(std::span<const Json> rows, const TensorSpec& input);

/// Writes the elements of a tensor in order. Strings that are not UTF-8 are written as b64 objects,
/// and so are all others if `strings_are_bytes`.
class TensorWriter {
 public:
  /// Throws for a dtype that JSON cannot hold. The tensor must outlive the writer.
  TensorWriter(const std::string& name, const Tensor& tensor, bool strings_are_bytes);

  /// Appends the next block of the axes from `axis` on, as nested lists.
  void append_nested(std::string& json, int axis = 0);
  /// Appends all the elements as one list.
  void append_flat(std::string& json);

 private:
  void append_element(std::string& json);

  const Tensor* tensor_;
  bool strings_are_bytes_;
  int64_t next_ = 0;
};

/// With 6 digits if those give the number back, and otherwise with 9. A whole number ends in ".0".
void append_float(std::string& json, float value);
/// As a string element.
void append_bytes(std::string& json, std::string_view bytes, bool as_base64 = false);

}  // namespace headrace::serve
