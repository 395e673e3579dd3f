#include "serve/monitor/dashboard.h"

#include <numeric>

#include "base/shape.h"
#include "formats/tensors/json_value.h"
#include "observe/page.h"

namespace headrace::serve {
namespace {

using formats::json_string;

constexpr std::string_view kScript =
#include "serve/monitor/dashboard.js.inc"
    ;

template <class Range, class Describe>
std::string list_json(const Range& items, const Describe& describe) {
  std::string json = "[";
  for (const auto& item : items) json += (json.size() > 1 ? ", " : "") + describe(item);
  return json + ']';
}

std::string spec_json(const TensorSpec& spec) {
  return fmt::format(R"({{"name": {}, "dtype": "{}", "shape": "{}"}})", json_string(spec.name),
                     spec.dtype ? name_of(*spec.dtype) : "?",
                     spec.shape ? shape_text(*spec.shape) : "[...]");
}

std::string endpoint_json(const Version::Endpoints::value_type& entry) {
  const auto& [name, endpoint] = entry;
  if (!endpoint.model) {
    return fmt::format(R"({{"name": {}, "problem": {}}})", json_string(name),
                       json_string(endpoint.problem.message));
  }
  const LayerTimes::Sums sums = endpoint.layer_times.sums();
  const auto layer_json = [&](const auto& layer) {
    return fmt::format(R"({{"name": {}, "seconds": {}}})", json_string(layer.first),
                       layer.second / static_cast<double>(std::max<int64_t>(sums.calls, 1)));
  };
  return fmt::format(
      R"({{"name": {}, "inputs": {}, "outputs": {}, "is_batched": {}, "layers": {}}})",
      json_string(name), list_json(endpoint.inputs(), spec_json),
      list_json(endpoint.outputs(), spec_json), endpoint.joins_requests.load(),
      list_json(sums.seconds, layer_json));
}

std::string version_json(const VersionReport& version) {
  return fmt::format(
      R"({{"version": "{}", "state": "{}", "labels": {}, "error": {}, "signatures": {}}})",
      version.number, name_of(version.state), list_json(version.labels, json_string),
      json_string(version.status.message),
      version.loaded ? list_json(version.loaded->endpoints(), endpoint_json) : "[]");
}

std::string model_json(const ModelReport& model) {
  const std::array<int64_t, kCodeCount> requests = model.traffic->totals().requests;
  const int64_t failures = std::accumulate(requests.begin() + 1, requests.end(), int64_t{0});
  const Traffic::Recent recent = model.traffic->recent(Clock::now());
  return fmt::format(R"({{"name": {}, "requests": {}, "failures": {}, "requests_per_second": {}, )"
                     R"("latency_seconds": {{"p50": {}, "p90": {}, "p99": {}}}, "versions": {}}})",
                     json_string(model.name), requests[0] + failures, failures,
                     recent.requests_per_second, recent.median, recent.percentile_90,
                     recent.percentile_99, list_json(model.versions, version_json));
}

}  // namespace

std::string dashboard_json(std::span<const ModelReport> models) {
  return R"({"models": )" + list_json(models, model_json) + "}\n";
}

std::string dashboard_html(std::span<const ModelReport> models) {
  return observe::html_page("headrace serve", kScript, dashboard_json(models), /*is_served=*/true);
}

}  // namespace headrace::serve
