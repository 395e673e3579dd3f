#include "serve/codecs/config.h"

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "formats/proto/text_proto.h"
#include "formats/proto/wire.h"
#include "formats/tensors/element_text.h"

namespace headrace::serve {
namespace {

using formats::Proto;
using formats::Reader;

/// Gives the file to `parse` as a binary message.
template <class Parse>
auto read_config(const std::string& path, Proto type, std::string_view message,
                 const Parse& parse) {
  const std::string text = read_file(path);
  std::string binary;
  try {
    binary = formats::text_to_binary(formats::decoded_text(text), type);
  } catch (const Error& error) {
    // Scripts that watch TensorFlow Serving's log know the first words.
    fail("Error parsing text-format tensorflow.serving.{} in {}: {}", message, in_quotes(path),
         error.what());
  }
  try {
    return parse(binary);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", in_quotes(path), error.what());
  }
}

/// All the values of field 1.
std::vector<int64_t> integers_in(Reader in) {
  std::vector<int64_t> values;
  while (in.next()) {
    if (in.field() == 1) in.append_integers(values);
  }
  return values;
}

int64_t wrapped_integer(const Reader& in) {
  const std::vector<int64_t> values = integers_in(in);
  return values.empty() ? 0 : values.back();
}

VersionPolicy read_policy(Reader in) {
  constexpr int kLatest = 100;
  constexpr int kAll = 101;
  constexpr int kSpecific = 102;
  VersionPolicy policy;
  for (int choices = 0; in.next();) {
    if (in.field() < kLatest || in.field() > kSpecific) continue;
    require(++choices == 1, "model_version_policy takes only one of latest, all and specific");
    policy.most = SIZE_MAX;
    if (in.field() == kLatest) {
      const int64_t count = wrapped_integer(in.message());
      require(count >= 0, "num_versions is {}", count);
      policy.most = std::max<int64_t>(count, 1);
    } else if (in.field() != kAll) {
      const std::vector<int64_t> versions = integers_in(in.message());
      policy.only.emplace(versions.begin(), versions.end());
    }
  }
  return policy;
}

void read_label(Reader in, std::map<std::string, int64_t>& labels) {
  std::string label;
  int64_t version = 0;
  while (in.next()) {
    if (in.field() == 1) label = in.bytes();
    if (in.field() == 2) version = in.integer();
  }
  labels[label] = version;
}

ModelConfig read_model(Reader in) {
  constexpr int64_t kTensorFlow = 1;
  ModelConfig model;
  int64_t type = 0;
  std::string platform;
  while (in.next()) {
    switch (in.field()) {
      case 1: model.name = in.bytes(); break;
      case 2: model.base_path = in.bytes(); break;
      case 3: type = in.integer(); break;
      case 4: platform = in.bytes(); break;
      case 6: model.asks_for_logging = true; break;
      case 7: model.policy = read_policy(in.message()); break;
      case 8: read_label(in.message(), model.labels); break;
      default: break;
    }
  }
  require(!model.name.empty(), "a model has no name");
  const std::string name = in_quotes(model.name);
  require(type == 0 || platform.empty(), "model {} has both model_type and model_platform", name);
  require(type == kTensorFlow || platform == "tensorflow",
          R"(model {} needs model_platform: "tensorflow")", name);
  require_local_path(model.base_path);
  require(model.base_path.starts_with('/'), "the base_path of model {} must be absolute, but is {}",
          name, in_quotes(model.base_path));
  return model;
}

BatchingRules parse_batching_rules(std::string_view bytes) {
  constexpr int64_t kLargest = INT32_MAX;
  BatchingRules rules{.is_from_file = true, .largest_request = 1000};
  int64_t queued_batches = 10;
  std::optional<int64_t> execution_rows;
  bool splits = false;
  std::vector<int64_t> allowed;
  for (Reader in(bytes); in.next();) {
    const auto number = [&](std::string_view name, int64_t least) {
      const int64_t value = wrapped_integer(in.message());
      require(value >= least, "{} is {}, but must be at least {}", name, value, least);
      return std::min(value, kLargest);
    };
    switch (in.field()) {
      case 1: rules.largest_request = number("max_batch_size", 1); break;
      case 2: rules.wait = std::chrono::microseconds(number("batch_timeout_micros", 0)); break;
      case 3: queued_batches = number("max_enqueued_batches", 1); break;
      case 4: rules.most_running = number("num_batch_threads", 1); break;
      case 6: in.append_integers(allowed); break;
      case 7: rules.asks_for_padding = in.integer() != 0; break;
      case 8: splits = wrapped_integer(in.message()) != 0; break;
      case 9: execution_rows = number("max_execution_batch_size", 1); break;
      default: break;
    }
  }
  rules.most_rows = splits ? execution_rows.value_or(rules.largest_request) : rules.largest_request;
  rules.most_queued_rows = std::max(queued_batches * rules.most_rows, rules.largest_request);
  require(std::ranges::adjacent_find(allowed, std::greater_equal()) == allowed.end() &&
              (allowed.empty() || allowed.back() == rules.most_rows ||
               allowed.back() == rules.largest_request),
          "allowed_batch_sizes must rise, and end at the largest batch, {}", rules.most_rows);
  return rules;
}

}  // namespace

ModelConfigs parse_model_configs(std::string_view bytes) {
  ModelConfigs models;
  std::set<std::string> names;
  bool has_list = false;
  for (Reader in(bytes); in.next();) {
    if (in.field() != 1) continue;
    has_list = true;
    for (Reader list = in.message(); list.next();) {
      if (list.field() != 1) continue;
      const std::string& name = models.emplace_back(read_model(list.message())).name;
      if (!names.insert(name).second) fail("two models have the name {}", in_quotes(name));
    }
  }
  // A file that is being rewritten is empty for a moment, which must not unload every model.
  require(has_list, "the configuration has no model_config_list");
  return models;
}

ModelConfigs read_model_configs(const std::string& path) {
  return read_config(path, Proto::ServerConfig, "ModelServerConfig", parse_model_configs);
}

void require_local_path(const std::string& path) {
  require(path.find('\0') == std::string::npos, "{} is not a path", in_quotes(path));
  if (path.find("://") == std::string::npos) return;
  fail(ErrorCode::Unimplemented,
       "{} is a URI, but headrace reads only local folders; mount it, or copy the versions",
       in_quotes(path));
}

BatchingRules read_batching_rules(const std::string& path) {
  return read_config(path, Proto::Batching, "BatchingParameters", parse_batching_rules);
}

std::optional<std::string> read_metrics_path(const std::string& path) {
  return read_config(path, Proto::Monitoring, "MonitoringConfig", [](std::string_view bytes) {
    bool is_enabled = false;
    std::string route;
    for (Reader in(bytes); in.next();) {
      for (Reader prometheus = in.message(); prometheus.next();) {
        if (prometheus.field() == 1) is_enabled = prometheus.integer() != 0;
        if (prometheus.field() == 2) route = prometheus.bytes();
      }
    }
    if (route.empty()) route = kUsualMetricsPath;
    require(route.starts_with('/'), "the path {} must start with a slash", in_quotes(route));
    return is_enabled ? std::optional(route) : std::nullopt;
  });
}

TlsConfig read_tls_config(const std::string& path) {
  return read_config(path, Proto::Ssl, "SSLConfig", [](std::string_view bytes) {
    TlsConfig config;
    for (Reader in(bytes); in.next();) {
      if (in.field() == 1) config.key = in.bytes();
      if (in.field() == 2) config.certificates = in.bytes();
      if (in.field() == 3) config.client_authorities = in.bytes();
      if (in.field() == 4) config.verifies_clients = in.integer() != 0;
    }
    return config;
  });
}

}  // namespace headrace::serve
