#include "serve/codecs/rest_bodies.h"

#include <bit>

#include "base/shape.h"
#include "base/text.h"
#include "formats/proto/wire.h"
#include "serve/codecs/keys.h"

namespace headrace::serve {
namespace {

using formats::Writer;

bool names_inputs(Json value) { return value.is(JsonKind::Object) && !is_base64(value); }

void require_one_input(std::span<const TensorSpec> inputs) {
  if (inputs.size() == 1) return;
  fail("the request gives a value without a name, but the signature's inputs are {}",
       quoted_names(inputs));
}

std::vector<Tensor> read_rows(Json instances, std::span<const TensorSpec> inputs) {
  require(instances.is(JsonKind::Array) && instances.size() > 0,
          R"("instances" must be a list with at least one row)");
  const bool has_names = names_inputs(instances.first());
  if (!has_names) require_one_input(inputs);
  std::vector<std::vector<Json>> columns(inputs.size());
  size_t row = 0;
  instances.for_each([&](Json instance) {
    ++row;
    require(names_inputs(instance) == has_names,
            "instance {} differs from the first in whether it names its inputs", row);
    if (!has_names) return columns[0].push_back(instance);
    instance.for_each_member([&](std::string_view name, Json value) {
      columns[position_of(inputs, name, "input")].push_back(value);
    });
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (columns[i].size() < row) fail("instance {} lacks {}", row, in_quotes(inputs[i].name));
    }
  });
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    tensors.push_back(tensor_from_rows(columns[i], inputs[i]));
  return tensors;
}

std::vector<Tensor> read_columns(Json columns, std::span<const TensorSpec> inputs) {
  if (!names_inputs(columns)) {
    require_one_input(inputs);
    return {tensor_from_json(columns, inputs[0])};
  }
  std::vector<Tensor> tensors(inputs.size());
  columns.for_each_member([&](std::string_view name, Json value) {
    if (const std::optional<size_t> position = find_position(inputs, name))
      tensors[*position] = tensor_from_json(value, inputs[*position]);
  });
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (tensors[i].defined()) continue;
    fail("input {} is missing; the signature takes {}", in_quotes(inputs[i].name),
         quoted_names(inputs));
  }
  return tensors;
}

int64_t common_rows(std::span<const TensorSpec> specs, std::span<const Tensor> outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].rank() > 0 && outputs[i].dim(0) == outputs[0].dim(0)) continue;
    fail(R"(output {} has shape {}, so the outputs have no rows in common; send "inputs" in place )"
         R"(of "instances")",
         in_quotes(specs[i].name), outputs[i].shape());
  }
  return outputs.empty() ? 0 : outputs[0].dim(0);
}

// The fields of a tf.train.Feature.
enum FeatureKind : uint8_t { kBytes = 1, kFloats = 2, kIntegers = 3 };

FeatureKind feature_kind(Json value) {
  if (value.is(JsonKind::Real)) return kFloats;
  if (value.is(JsonKind::Integer) || value.is(JsonKind::Bool)) return kIntegers;
  require(value.is(JsonKind::String) || is_base64(value),
          "it must be a number, a boolean, a string, or a flat list of those");
  return kBytes;
}

Writer feature_message(Json values) {
  Writer feature;
  const bool is_list = values.is(JsonKind::Array);
  if (is_list && values.size() == 0) return feature;
  const FeatureKind kind = feature_kind(is_list ? values.first() : values);
  Writer list;
  std::string packed;
  const auto add = [&](Json value) {
    require(feature_kind(value) == kind, "its values differ in type; write a float as 1.0, not 1");
    if (kind == kBytes) {
      list.add_bytes(1, bytes_of(value));
    } else if (kind == kFloats) {
      formats::append_fixed32(packed, std::bit_cast<uint32_t>(float_of(value)));
    } else {
      const bool is_bool = value.is(JsonKind::Bool);
      formats::append_varint(packed, is_bool ? int64_t{value.text() == "true"} : integer_of(value));
    }
  };
  if (!is_list) add(values);
  values.for_each(add);
  list.add_text(1, packed);
  feature.add_message(kind, std::move(list));
  return feature;
}

std::string example_message(Json object) {
  require(object.is(JsonKind::Object), "an example, or a context, must be an object of features");
  Writer features;
  object.for_each_member([&](std::string_view name, Json values) {
    Writer entry;
    entry.add_bytes(1, name);
    try {
      entry.add_message(2, feature_message(values));
    } catch (const Error& error) {
      fail("feature {}: {}", in_quotes(name), error.what());
    }
    features.add_message(1, std::move(entry));
  });
  Writer example;
  example.add_message(1, std::move(features));
  return example.str();
}

}  // namespace

std::string_view signature_name_in(Json request) {
  require(request.is(JsonKind::Object),
          R"(the body must be an object, as in {{"instances": [1]}})");
  const std::optional<Json> name = request.find("signature_name");
  require(!name || name->is(JsonKind::String), R"("signature_name" must be a string)");
  return name ? name->text() : "";
}

PredictBody read_predict_body(Json request, std::span<const TensorSpec> inputs) {
  const std::optional<Json> rows = request.find("instances");
  const std::optional<Json> columns = request.find("inputs");
  require(rows.has_value() != columns.has_value(),
          R"(the body must have exactly one of the keys "instances" and "inputs")");
  return {rows.has_value(), rows ? read_rows(*rows, inputs) : read_columns(*columns, inputs)};
}

std::string predict_reply_json(std::span<const TensorSpec> specs, std::span<const Tensor> outputs,
                               bool is_by_row) {
  std::vector<TensorWriter> writers;
  writers.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    writers.emplace_back(specs[i].name, outputs[i], specs[i].name.ends_with("_bytes"));
  std::string json = is_by_row ? R"({"predictions": [)" : R"({"outputs": )";
  const auto append_outputs = [&](int axis) {
    if (writers.size() == 1) return writers[0].append_nested(json, axis);
    json += '{';
    for (size_t i = 0; i < writers.size(); ++i) {
      if (i > 0) json += ", ";
      formats::append_json_string(json, specs[i].name);
      json += ": ";
      writers[i].append_nested(json, axis);
    }
    json += '}';
  };
  if (!is_by_row) append_outputs(0);
  for (int64_t row = 0, rows = is_by_row ? common_rows(specs, outputs) : 0; row < rows; ++row) {
    if (row > 0) json += ", ";
    append_outputs(1);
  }
  json += is_by_row ? "]}\n" : "}\n";
  return json;
}

Examples read_examples_body(Json request) {
  const std::optional<Json> list = request.find("examples");
  require(list && list->is(JsonKind::Array) && list->size() > 0,
          R"(the body must have a list of "examples", as in {{"examples": [{{"x": 1.0}}]}})");
  Examples examples;
  list->for_each([&](Json example) { examples.list.push_back(example_message(example)); });
  if (const std::optional<Json> context = request.find("context"))
    examples.context = example_message(*context);
  return examples;
}

std::string classify_reply_json(const Classifications& results) {
  std::string json = R"({"results": [)";
  for (int64_t example = 0; example < results.examples(); ++example) {
    json += example > 0 ? ", [" : "[";
    for (int64_t choice = 0; choice < results.classes(); ++choice) {
      json += choice > 0 ? ", [" : "[";
      append_bytes(json, results.label(example, choice));
      json += ", ";
      append_float(json, results.score(example, choice));
      json += ']';
    }
    json += ']';
  }
  return json + "]}\n";
}

std::string regress_reply_json(std::span<const float> results) {
  std::string json = R"({"results": [)";
  for (size_t i = 0; i < results.size(); ++i) {
    if (i > 0) json += ", ";
    append_float(json, results[i]);
  }
  return json + "]}\n";
}

}  // namespace headrace::serve
