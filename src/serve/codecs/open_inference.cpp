#include "serve/codecs/open_inference.h"

#include <array>

#include "base/shape.h"
#include "base/text.h"
#include "formats/proto/messages.h"
#include "serve/codecs/keys.h"

namespace headrace::serve {
namespace {

using formats::append_json_string;

std::string_view datatype_of(std::optional<DType> dtype) {
  constexpr auto kRealTypes =
      std::to_array<std::string_view>({"BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16",
                                       "UINT32", "UINT64", "FP16", "BF16", "FP32", "FP64"});
  if (dtype == DType::String) return "BYTES";
  return dtype && *dtype <= DType::F64 ? kRealTypes.at(static_cast<size_t>(*dtype)) : "INVALID";
}

Json member_of(Json object, std::string_view key, JsonKind kind) {
  const std::optional<Json> member = object.find(key);
  require(member && member->is(kind), R"("{}" is missing, or is not a {})", key,
          kind == JsonKind::Array ? "list" : "string");
  return *member;
}

std::optional<Json> parameter_of(Json object, std::string_view key) {
  const std::optional<Json> parameters = object.find("parameters");
  return parameters ? parameters->find(key) : std::nullopt;
}

bool flag_of(Json object, std::string_view key, bool otherwise) {
  const std::optional<Json> flag = parameter_of(object, key);
  require(!flag || flag->is(JsonKind::Bool), R"(the parameter "{}" must be true or false)", key);
  return flag ? flag->text() == "true" : otherwise;
}

/// These would change where a tensor lies, or what it means.
void refuse_extensions(Json tensor) {
  for (const char* key : {"classification", "shared_memory_region"}) {
    if (parameter_of(tensor, key)) fail(R"(the parameter "{}" is not supported)", key);
  }
}

Tensor tensor_from_bytes(std::string_view bytes, DType dtype, const Shape& shape) {
  const bool has_strings = dtype == DType::String;
  const uint64_t least = element_count(shape) * (has_strings ? sizeof(uint32_t) : size_of(dtype));
  require(has_strings ? bytes.size() >= least : bytes.size() == least,
          "its {} bytes do not make a {} tensor of shape {}", bytes.size(), dtype, shape);
  Tensor tensor = Tensor::empty(dtype, shape);
  if (!has_strings) {
    bytes.copy(static_cast<char*>(tensor.raw()), bytes.size());
    formats::normalize_bools(tensor);
    return tensor;
  }
  for (std::string& text : tensor.values<std::string>())
    text = formats::take_bytes(bytes, formats::take_fixed32(bytes));
  require(bytes.empty(), "{} bytes follow its last string", bytes.size());
  return tensor;
}

Shape read_shape(Json input, const TensorSpec& spec, int64_t limit) {
  const std::string_view datatype = member_of(input, "datatype", JsonKind::String).text();
  if (datatype != datatype_of(spec.dtype) || datatype == "INVALID") {
    fail("its datatype is {}, but the model takes {}", in_quotes(datatype),
         datatype_of(spec.dtype));
  }
  const Json extents = member_of(input, "shape", JsonKind::Array);
  require(extents.size() <= kMaxRank, "its rank is past the limit of {}", kMaxRank);
  Shape shape;
  extents.for_each([&](Json extent) { shape.push_back(integer_of(extent)); });
  claimed_bytes(shape, static_cast<int64_t>(size_of(*spec.dtype)), limit);
  return shape;
}

Tensor read_input(Json input, const TensorSpec& spec, std::string_view& binary, int64_t limit) {
  Shape shape;
  try {
    refuse_extensions(input);
    shape = read_shape(input, spec, limit);
    if (const std::optional<Json> size = parameter_of(input, "binary_data_size"))
      return tensor_from_bytes(formats::take_bytes(binary, integer_of(*size)), *spec.dtype, shape);
    member_of(input, "data", JsonKind::Array);
  } catch (const Error& error) {
    fail("input {}: {}", in_quotes(spec.name), error.what());
  }
  const Tensor data = tensor_from_json(*input.find("data"), spec);
  if (data.shape() != shape && data.shape() != Shape{element_count(shape)}) {
    fail("input {} has shape {}, but its data have shape {}", in_quotes(spec.name), shape,
         data.shape());
  }
  return data.reshaped(std::move(shape));
}

void append_binary(std::string& bytes, const Tensor& tensor) {
  if (tensor.dtype() != DType::String) {
    bytes += std::string_view(static_cast<const char*>(tensor.raw()), tensor.bytes());
    return;
  }
  for (const std::string& text : tensor.values<std::string>()) {
    formats::append_fixed32(bytes, static_cast<uint32_t>(text.size()));
    bytes += text;
  }
}

/// Leaves the object open.
void append_description(std::string& json, const std::string& name, std::optional<DType> dtype,
                        const Shape& shape) {
  json += R"({"name": )";
  append_json_string(json, name);
  json.append(R"(, "datatype": ")").append(datatype_of(dtype)).append(R"(", "shape": [)");
  for (size_t i = 0; i < shape.size(); ++i) json += (i > 0 ? ", " : "") + std::to_string(shape[i]);
  json += ']';
}

}  // namespace

std::string_view signature_parameter_in(Json request) {
  require(request.is(JsonKind::Object), R"(the body must be an object with a list of "inputs")");
  const std::optional<Json> name = parameter_of(request, "signature_name");
  require(!name || name->is(JsonKind::String), R"("signature_name" must be a string)");
  return name ? name->text() : "";
}

InferRequest read_infer_request(Json request, std::string_view binary,
                                std::span<const TensorSpec> inputs,
                                std::span<const TensorSpec> outputs, int64_t limit) {
  InferRequest infer{.inputs = std::vector<Tensor>(inputs.size())};
  if (const std::optional<Json> id = request.find("id"); id && !id->is(JsonKind::Null))
    infer.id = member_of(request, "id", JsonKind::String).text();
  member_of(request, "inputs", JsonKind::Array).for_each([&](Json input) {
    const std::string_view name = member_of(input, "name", JsonKind::String).text();
    const size_t position = position_of(inputs, name, "input");
    if (infer.inputs[position].defined()) fail("input {} is given twice", in_quotes(name));
    infer.inputs[position] = read_input(input, inputs[position], binary, limit);
  });
  require(binary.empty(), "the body ends with {} bytes that belong to no input", binary.size());

  const bool all_are_binary = flag_of(request, "binary_data_output", false);
  std::vector<std::string> names;
  std::vector<bool> are_binary;
  if (const std::optional<Json> list = request.find("outputs"); list && !list->is(JsonKind::Null)) {
    member_of(request, "outputs", JsonKind::Array).for_each([&](Json output) {
      refuse_extensions(output);
      names.emplace_back(member_of(output, "name", JsonKind::String).text());
      are_binary.push_back(flag_of(output, "binary_data", all_are_binary));
    });
  }
  const std::vector<size_t> positions = chosen_outputs(outputs, names);
  are_binary.resize(positions.size(), all_are_binary);
  for (size_t i = 0; i < positions.size(); ++i)
    infer.outputs.push_back({positions[i], are_binary[i]});
  return infer;
}

InferReply infer_reply(const InferRequest& request, std::string_view model, int64_t version,
                       std::span<const TensorSpec> specs, std::span<const Tensor> outputs) {
  InferReply reply{R"({"model_name": )"};
  std::string& json = reply.body;
  append_json_string(json, model);
  json += R"(, "model_version": ")" + std::to_string(version) + '"';
  if (request.id) append_json_string(json += R"(, "id": )", *request.id);
  json += R"(, "outputs": [)";
  std::optional<std::string> binary;
  for (const auto& [position, is_binary] : request.outputs) {
    const Tensor& tensor = outputs[position];
    TensorWriter writer(specs[position].name, tensor, false);
    if (!json.ends_with('[')) json += ", ";
    append_description(json, specs[position].name, tensor.dtype(), tensor.shape());
    if (is_binary) {
      if (!binary) binary.emplace();
      const size_t start = binary->size();
      append_binary(*binary, tensor);
      json += fmt::format(R"(, "parameters": {{"binary_data_size": {}}})", binary->size() - start);
    } else {
      writer.append_flat(json += R"(, "data": )");
    }
    json += '}';
  }
  json += "]}";
  if (binary) reply.json_length = json.size();
  json += binary ? std::string_view(*binary) : "\n";
  return reply;
}

std::string tensor_metadata_json(std::span<const TensorSpec> specs) {
  std::string json = "[";
  for (const TensorSpec& spec : specs) {
    if (json.size() > 1) json += ", ";
    append_description(json, spec.name, spec.dtype, spec.shape.value_or(Shape{-1}));
    json += '}';
  }
  return json + ']';
}

}  // namespace headrace::serve
