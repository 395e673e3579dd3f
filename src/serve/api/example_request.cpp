#include "serve/api/example_request.h"

#include <algorithm>

#include "base/shape.h"
#include "base/text.h"
#include "formats/tensors/json_value.h"
#include "serve/api/paths.h"

namespace headrace::serve {
namespace {

constexpr int64_t kMostElements = 1 << 20;
// A longer body is fetched from the server, and not printed.
constexpr size_t kLongestShownBody = 400;

/// Numbers are 1, which is a valid token, mask or length.
void append_made_up(std::string& json, DType dtype, std::span<const int64_t> shape) {
  if (shape.empty()) {
    json += dtype == DType::Bool ? "true" : "1";
    return;
  }
  json += '[';
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) json += ',';
    append_made_up(json, dtype, shape.subspan(1));
  }
  json += ']';
}

std::string for_shell(const std::string& text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + '\'';
}

}  // namespace

std::optional<std::string> example_request(const Version& version) {
  const Endpoint& endpoint = version.endpoints().at(version.main_signature());
  const auto fits_json = [](const TensorSpec& spec) {
    return spec.dtype && (*spec.dtype <= DType::F64 || *spec.dtype == DType::String);
  };
  const auto has_strings = [](const TensorSpec& spec) { return spec.dtype == DType::String; };
  if (!endpoint.example_shapes || !std::ranges::all_of(endpoint.inputs(), fits_json) ||
      !std::ranges::all_of(endpoint.outputs(), fits_json))
    return std::nullopt;
  // Strings often hold images or Examples, which cannot be made up.
  if (std::ranges::any_of(endpoint.inputs(), has_strings)) return std::nullopt;
  std::string json = "{";
  if (endpoint.name != LoadOptions().signature)
    json += R"("signature_name": )" + formats::json_string(endpoint.name) + ", ";
  json += R"("inputs": {)";
  int64_t elements = 0;
  for (size_t i = 0; i < endpoint.inputs().size(); ++i) {
    const Shape& shape = endpoint.example_shapes->at(i);
    elements += element_count(shape);
    if (elements > kMostElements || element_count(shape) == 0) return std::nullopt;
    json += (i > 0 ? ", " : "") + formats::json_string(endpoint.inputs()[i].name) + ": ";
    append_made_up(json, *endpoint.inputs()[i].dtype, shape);
  }
  return json + "}}";
}

std::string example_command(const std::string& root, const std::string& name,
                            const Version& version) {
  const std::string url = root + "/v1/models/" + percent_encoded(name);
  const std::optional<std::string> body = example_request(version);
  if (!body) return "curl " + for_shell(url + "/metadata");
  if (body->size() <= kLongestShownBody && printable(*body) == *body)
    return fmt::format("curl -d {} {}", for_shell(*body), for_shell(url + ":predict"));
  return fmt::format("curl -s {} | curl -s -d @- {}",
                     for_shell(root + "/example/" + percent_encoded(name)),
                     for_shell(url + ":predict"));
}

}  // namespace headrace::serve
