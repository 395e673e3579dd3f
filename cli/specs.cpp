#include "cli/specs.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/shape.h"
#include "base/text.h"

namespace headrace::cli {
namespace {

constexpr size_t kWidestColumn = 60;

}  // namespace

std::string specs_text(std::span<const TensorSpec> inputs, std::span<const TensorSpec> outputs) {
  size_t width = 0;
  for (const auto specs : {inputs, outputs}) {
    for (const TensorSpec& spec : specs)
      width = std::max(width, std::min(spec.name.size(), kWidestColumn));
  }
  std::string text;
  for (const auto& [role, specs] : {std::pair{"input", inputs}, {"output", outputs}}) {
    for (const TensorSpec& spec : specs) {
      text += fmt::format("  {:<6}  {:<{}}  {:<8}  {}{}{}\n", role, printable(spec.name), width,
                          spec.dtype ? name_of(*spec.dtype) : "?",
                          spec.shape ? shape_text(*spec.shape) : "unknown rank",
                          spec.required ? "" : "  (optional)",
                          spec.alias.empty() ? "" : "  (also " + printable(spec.alias) + ")");
    }
  }
  return text;
}

observe::Json specs_json(std::span<const TensorSpec> specs) {
  using observe::Json;
  Json json = Json::object();
  for (const TensorSpec& spec : specs) {
    Json shape = spec.shape ? Json::array() : Json();
    for (const int64_t extent : spec.shape.value_or(Shape{}))
      shape.push_back(extent < 0 ? Json() : Json(extent));
    json[spec.name] = {{"dtype", spec.dtype ? Json(name_of(*spec.dtype)) : Json()},
                       {"shape", shape},
                       {"tensor", spec.tensor},
                       {"required", spec.required}};
    if (!spec.alias.empty()) json[spec.name]["alias"] = spec.alias;
  }
  return json;
}

}  // namespace headrace::cli
