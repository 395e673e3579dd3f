#pragma once

// All that a server can be told. docs/serving.md gives the flag for each member.

#include <algorithm>
#include <cstdint>
#include <string>

#include "headrace/model.h"
#include "serve/clock.h"

namespace headrace::serve {

struct Limits {
  /// For a request's body, before and after gzip, and for the tensors that it describes.
  int64_t request_bytes = int64_t{256} << 20;
  int connections = 10'000;
  /// On one gRPC connection.
  int streams = 1024;
  /// For each signature of each version.
  int queued_requests = 1024;
  /// How long a client may stall while it sends a request or reads a reply.
  Duration slow_client = std::chrono::seconds(30);
  Duration idle_connection = std::chrono::minutes(15);
  /// When a gRPC client is asked to connect anew. Zero means never.
  Duration connection_age{};
  /// The deadline of every REST request. Zero means none.
  Duration rest_timeout = std::chrono::seconds(30);

  static constexpr int64_t kHeaderBytes = 64 << 10;
  /// What all the requests in the server may hold together.
  int64_t held_bytes() const { return std::max(4 * request_bytes, int64_t{64} << 20); }
};

/// Which models to serve, and how to load and run them.
struct ModelOptions {
  std::string name = "default";
  std::string base_path;
  /// If set, it replaces `name` and `base_path`.
  std::string config_file;
  /// How often to look at the versions, and at the configuration file. Zero means only once.
  Duration version_poll = std::chrono::seconds(1);
  Duration config_poll{};
  /// Whether the start waits for a model that is missing or broken, rather than failing at once.
  bool waits_at_start = true;
  int load_retries = 5;
  Duration retry_interval = std::chrono::minutes(1);
  bool labels_may_be_unavailable = false;

  LoadOptions load;
  bool warms_up = true;
  int warm_up_repeats = 1;
  bool checks_method_names = false;

  bool batches = true;
  std::string batching_file;
  bool has_batching_per_model = false;
};

struct ServerOptions {
  /// "localhost" stands for both loopback addresses, and "*" for every interface.
  std::string host = "localhost";
  /// Zero turns a port off.
  int grpc_port = 8500;
  int rest_port = 8501;
  std::string socket_path;
  std::string ssl_file;
  /// If set, it decides whether and where metrics are served, and `serves_metrics` does not.
  std::string monitoring_file;
  bool serves_metrics = true;
  bool serves_grpc_health = true;
  bool allows_cors = false;
  bool allows_remote_reload = false;
  bool replies_with_tensor_content = false;

  Limits limits;
  ModelOptions models;
};

}  // namespace headrace::serve
