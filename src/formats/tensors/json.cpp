#include "formats/tensors/json.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/base64.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "formats/proto/wire.h"
#include "formats/tensors/element_text.h"
#include "formats/tensors/input_spec.h"
#include "formats/tensors/json_value.h"

namespace headrace::formats {
namespace {

using Kind = JsonValue::Kind;

// Where a request to TensorFlow Serving keeps its tensors.
constexpr auto kRequestKeys = std::to_array({"instances", "inputs"});

bool is_bytes(const JsonValue& value) {
  return value.items.size() == 2 && value.find("b64") != nullptr;
}
bool is_complex_number(const JsonValue& value) {
  return value.items.size() == 4 && value.find("re") != nullptr && value.find("im") != nullptr;
}
/// Whether it is an object whose keys name inputs, rather than one that spells an element.
bool is_record(const JsonValue& value) {
  return value.kind == Kind::Object && !is_bytes(value) && !is_complex_number(value);
}

std::vector<std::string> keys_of(const JsonValue& object) {
  std::vector<std::string> keys;
  for (size_t i = 0; object.kind == Kind::Object && i < object.items.size(); i += 2) {
    keys.push_back(object.items[i].text);
  }
  return keys;
}

// The scalars of nested arrays in order, once they are known to make a box.
class Elements {
 public:
  explicit Elements(const JsonValue& root) {
    for (const JsonValue* level = &root; level->kind == Kind::Array; level = level->items.data()) {
      shape_.push_back(std::ssize(level->items));
      if (level->items.empty()) break;
    }
    collect(root, 0);
  }

  /// The dtype that TensorFlow would give them.
  DType natural_dtype() const {
    const auto any = [&](Kind kind) {
      return std::any_of(scalars_.begin(), scalars_.end(),
                         [&](const JsonValue* value) { return value->kind == kind; });
    };
    if (scalars_.empty() || any(Kind::Real)) return DType::F32;
    if (any(Kind::Integer)) return DType::I32;
    if (is_complex_number(*scalars_[0])) return DType::C64;
    return any(Kind::Bool) ? DType::Bool : DType::String;
  }

  Tensor tensor(DType dtype) const {
    Tensor result = Tensor::empty(dtype, shape_);
    for (int64_t i = 0; i < result.size(); ++i) {
      try {
        store(result, i, *scalars_[i]);
      } catch (const Error& error) {
        if (shape_.empty()) throw;
        fail("element {}: {}", position_of(i), error.what());
      }
    }
    return result;
  }

 private:
  Shape position_of(int64_t index) const {
    Shape position = strides_of(shape_);
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      position[axis] = index / position[axis] % shape_[axis];
    }
    return position;
  }

  void collect(const JsonValue& value, size_t depth) {
    const bool is_array = value.kind == Kind::Array;
    if (depth == shape_.size() ? is_array : !is_array || std::ssize(value.items) != shape_[depth]) {
      fail("its rows differ in length or depth; the first ones make shape {}", shape_);
    }
    if (!is_array) {
      scalars_.push_back(&value);
      return;
    }
    for (const JsonValue& item : value.items) collect(item, depth + 1);
  }

  static void store(const Tensor& tensor, int64_t index, const JsonValue& value) {
    require(value.kind != Kind::Null, "null is not a value");
    if (tensor.dtype() == DType::String) {
      require(value.kind == Kind::String || is_bytes(value), "expected a string in quotes");
      tensor.data<std::string>()[index] =
          is_bytes(value) ? from_base64(value.items[1].text) : value.text;
    } else if (is_complex(tensor.dtype()) && is_complex_number(value)) {
      const Tensor parts = Tensor::borrow(tensor.dtype() == DType::C64 ? DType::F32 : DType::F64,
                                          {tensor.size(), 2}, tensor.raw());
      store(parts, 2 * index, *value.find("re"));
      store(parts, 2 * index + 1, *value.find("im"));
    } else {
      require(value.kind != Kind::Object, "expected a number, got an object");
      store_number(tensor, index, value.text);
    }
  }

  Shape shape_;
  std::vector<const JsonValue*> scalars_;
};

Tensor tensor_for(const JsonValue& value, const TensorSpec& input) {
  try {
    const Elements elements(value);
    return elements.tensor(input.dtype ? *input.dtype : elements.natural_dtype());
  } catch (const Error& error) {
    fail(error.code(), "input {}: {}", in_quotes(input.name), error.what());
  }
}

NamedTensors tensors_in(const JsonValue& value, std::span<const TensorSpec> inputs);

// From one object for each row to one array for each input. Other keys may come and go.
NamedTensors tensors_in_rows(std::span<const JsonValue> rows, std::span<const TensorSpec> inputs) {
  std::map<const TensorSpec*, std::vector<JsonValue>> columns;
  std::set<std::string> seen;
  for (size_t row = 0; row < rows.size(); ++row) {
    require(is_record(rows[row]), "row {} is not an object, as row 1 is", row + 1);
    const std::vector<JsonValue>& items = rows[row].items;
    for (size_t i = 0; i < items.size(); i += 2) {
      seen.insert(items[i].text);
      const TensorSpec* input = find_input(inputs, items[i].text);
      if (input == nullptr || (input->name == "inputs" && is_record(items[i + 1]))) continue;
      std::vector<JsonValue>& column = columns[input];
      require(column.size() <= row, "row {} gives {} twice", row + 1, in_quotes(input->name));
      require(column.size() == row, "row 1 lacks {}, which row {} has", in_quotes(input->name),
              row + 1);
      column.push_back(items[i + 1]);
    }
    for (const auto& [input, column] : columns) {
      require(column.size() > row, "row {} lacks {}, which row 1 has", row + 1,
              in_quotes(input->name));
    }
  }
  NamedTensors tensors;
  for (auto& [input, column] : columns) {
    tensors[input->name] = tensor_for({.kind = Kind::Array, .items = std::move(column)}, *input);
  }
  const std::vector<std::string> keys(seen.begin(), seen.end());
  refuse_misspelt(keys, inputs, tensors);
  if (!tensors.empty()) return tensors;
  for (const char* key : kRequestKeys) {
    JsonValue requests{.kind = Kind::Array};
    for (const JsonValue& row : rows) {
      if (const JsonValue* request = row.find(key)) requests.items.push_back(*request);
    }
    if (requests.items.size() == rows.size()) return tensors_in(requests, inputs);
  }
  fail("its keys are {}, but the inputs are {}", quoted_list(keys), quoted_list(names_of(inputs)));
}

NamedTensors tensors_in(const JsonValue& value, std::span<const TensorSpec> inputs) {
  if (value.kind == Kind::Array && !value.items.empty() && is_record(value.items[0])) {
    return tensors_in_rows(value.items, inputs);
  }
  if (!is_record(value)) {
    const TensorSpec& input = sole_input(inputs);
    return {{input.name, tensor_for(value, input)}};
  }
  NamedTensors tensors;
  for (size_t i = 0; i < value.items.size(); i += 2) {
    const TensorSpec* input = find_input(inputs, value.items[i].text);
    if (input == nullptr) continue;
    // "inputs" is also where a request to TensorFlow Serving keeps all of them.
    if (input->name == "inputs" && is_record(value.items[i + 1])) continue;
    tensors[input->name] = tensor_for(value.items[i + 1], *input);
  }
  refuse_misspelt(keys_of(value), inputs, tensors);
  if (!tensors.empty()) return tensors;
  for (const char* key : kRequestKeys) {
    if (const JsonValue* request = value.find(key)) return tensors_in(*request, inputs);
  }
  fail("its keys are {}, but the inputs are {}", quoted_list(keys_of(value)),
       quoted_list(names_of(inputs)));
}

// A tf.train.Feature: a list of strings (1), floats (2) or integers (3).
Writer feature_message(const JsonValue& values) {
  const Elements elements(values);
  const DType dtype = elements.natural_dtype();
  Writer feature;
  Writer list;
  if (values.kind == Kind::Array && values.items.empty()) return feature;
  if (dtype == DType::String) {
    const Tensor strings = elements.tensor(dtype);
    for (const std::string& text : strings.values<std::string>()) list.add_bytes(1, text);
    feature.add_message(1, std::move(list));
  } else if (dtype == DType::F32) {
    list.add_elements(1, make_constant(elements.tensor(dtype)));
    feature.add_message(2, std::move(list));
  } else {
    const Tensor integers = elements.tensor(DType::I64);
    std::string packed;
    for (const int64_t value : integers.values<int64_t>()) append_varint(packed, value);
    list.add_bytes(1, packed);
    feature.add_message(3, std::move(list));
  }
  return feature;
}

std::string element_json(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::String) {
    const std::string& text = tensor.data<std::string>()[index];
    return is_utf8(text) ? json_string(text) : R"({"b64": ")" + to_base64(text) + "\"}";
  }
  if (is_complex(tensor.dtype())) {
    const Tensor parts = Tensor::borrow(tensor.dtype() == DType::C64 ? DType::F32 : DType::F64,
                                        {tensor.size(), 2}, tensor.raw());
    return fmt::format(R"({{"re": {}, "im": {}}})", element_json(parts, 2 * index),
                       element_json(parts, 2 * index + 1));
  }
  const std::string text = number_text(tensor, index);
  return text == "NaN" || text.ends_with("Infinity") ? '"' + text + '"' : text;
}

void append_values(std::string& json, const Tensor& tensor, int axis, int64_t& index) {
  if (axis == tensor.rank()) {
    json += element_json(tensor, index++);
    return;
  }
  json += '[';
  for (int64_t i = 0; tensor.size() > 0 && i < tensor.dim(axis); ++i) {
    if (i > 0) json += ", ";
    append_values(json, tensor, axis + 1, index);
  }
  json += ']';
}

}  // namespace

NamedTensors parse_json(std::string_view bytes, std::span<const TensorSpec> inputs,
                        const std::string& key) {
  const JsonValue root = parse_json_value(bytes);
  if (!key.empty() && root.kind == Kind::Array && !root.items.empty() && is_record(root.items[0])) {
    const TensorSpec& input = sole_input(inputs);
    const TensorSpec column{.name = key, .dtype = input.dtype};
    return {{input.name, tensors_in_rows(root.items, {&column, 1}).begin()->second}};
  }
  const JsonValue* value = key.empty() ? &root : root.find(key);
  if (value == nullptr) {
    const std::vector<std::string> keys = keys_of(root);
    fail("it has no key {}{}; its keys are {}", in_quotes(key), suggestion(key, keys),
         quoted_list(keys));
  }
  return tensors_in(*value, inputs);
}

NamedTensors parse_json_lines(std::string_view bytes, std::span<const TensorSpec> inputs,
                              const std::string& key) {
  NamedTensors tensors = parse_json(bytes, inputs, key);
  // A file of one line reads as whole tensors, which then lack the axis of the rows.
  const auto is_row = [&](const NamedTensors::value_type& entry) {
    const std::optional<Shape>& shape = find_input(inputs, entry.first)->shape;
    return shape && entry.second.rank() + 1 == std::ssize(*shape);
  };
  if (trimmed(bytes).find('\n') == std::string_view::npos && std::ranges::all_of(tensors, is_row)) {
    for (auto& [name, tensor] : tensors) tensor = tensor.reshaped(joined({1}, tensor.shape()));
  }
  return tensors;
}

Tensor parse_examples(std::string_view bytes) {
  const JsonValue root = parse_json_value(bytes);
  require(root.kind == Kind::Array && std::all_of(root.items.begin(), root.items.end(), is_record),
          R"(expected a list of examples, such as [{{"age": [22], "city": ["Oslo"]}}])");
  std::vector<std::string> examples;
  for (const JsonValue& object : root.items) {
    Writer features;
    for (size_t i = 0; i < object.items.size(); i += 2) {
      Writer entry;
      entry.add_bytes(1, object.items[i].text);
      entry.add_message(2, feature_message(object.items[i + 1]));
      features.add_message(1, std::move(entry));
    }
    Writer example;
    example.add_message(1, std::move(features));
    examples.push_back(example.str());
  }
  return Tensor::of(examples);
}

std::string serialize_json(const NamedTensors& tensors) {
  std::string json = "{\"outputs\": {";
  const char* separator = "";
  for (const auto& [name, tensor] : tensors) {
    json += fmt::format("{}\n  {}: {{\"dtype\": \"{}\", \"shape\": {}, \"values\": ", separator,
                        json_string(name), tensor.dtype(), tensor.shape());
    int64_t index = 0;
    append_values(json, tensor, 0, index);
    json += '}';
    separator = ",";
  }
  return json + "\n}}\n";
}

}  // namespace headrace::formats
