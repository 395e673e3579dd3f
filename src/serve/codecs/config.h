#pragma once

// TensorFlow Serving's configuration files, which are protocol buffers in text. The readers throw
// an Error that names the file.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "serve/clock.h"
#include "serve/wire/tls.h"

namespace headrace::serve {

/// Which versions of a model to serve.
struct VersionPolicy {
  /// The most versions to serve, from the highest down.
  size_t most = 1;
  /// If there is a set, no others are served.
  std::optional<std::set<int64_t>> only;
};

struct ModelConfig {
  std::string name;
  std::string base_path;
  VersionPolicy policy;
  std::map<std::string, int64_t> labels;
  bool asks_for_logging = false;
};
using ModelConfigs = std::vector<ModelConfig>;

/// From a binary ModelServerConfig.
ModelConfigs parse_model_configs(std::string_view bytes);
ModelConfigs read_model_configs(const std::string& path);
/// Throws for a URI, such as gs://bucket/model.
void require_local_path(const std::string& path);

/// How the waiting requests for one signature are joined.
struct BatchingRules {
  /// In one call. With 1, nothing is joined.
  int64_t most_rows = 256;

  // Only a parameters file sets the rest.

  bool is_from_file = false;
  /// A request with more rows is refused.
  int64_t largest_request = INT64_MAX;
  int64_t most_queued_rows = INT64_MAX;
  int64_t most_running = INT64_MAX;
  /// How long a batch that is not full waits for more.
  Duration wait{};
  bool asks_for_padding = false;
};
BatchingRules read_batching_rules(const std::string& path);

inline constexpr std::string_view kUsualMetricsPath = "/monitoring/prometheus/metrics";
/// Where a monitoring file has the metrics served, if anywhere.
std::optional<std::string> read_metrics_path(const std::string& path);

TlsConfig read_tls_config(const std::string& path);

}  // namespace headrace::serve
