#pragma once

// A model server with TensorFlow Serving's interfaces. docs/serving.md describes it.

#include <functional>
#include <string>
#include <vector>

#include "serve/options.h"

namespace headrace::serve {

/// Where a server that has started can be reached. What is turned off is empty.
struct Greeting {
  std::vector<std::string> models;
  /// "localhost:8500"
  std::string grpc_address;
  /// "http://localhost:8501"
  std::string rest_url;
  /// A shell command that calls the first model.
  std::string example;
};

/// Loads the models, opens the ports, calls `on_ready`, and serves until SIGTERM or SIGINT has
/// drained it. Throws an Error if it cannot start.
void run_server(const ServerOptions& options, const std::function<void(const Greeting&)>& on_ready);

}  // namespace headrace::serve
