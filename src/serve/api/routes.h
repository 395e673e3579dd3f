#pragma once

// The server's interfaces. The dispatcher must outlive what these give.

#include <optional>
#include <string>

#include "serve/api/dispatcher.h"
#include "serve/wire/grpc.h"
#include "serve/wire/http.h"

namespace headrace::serve {

/// Everything on the REST port.
HttpService http_service(Dispatcher& dispatcher, std::optional<std::string> metrics_path);
/// Everything on the gRPC port.
GrpcService grpc_service(Dispatcher& dispatcher);

// These take the rest of a path after "/v1/" and after "/v2". They answer the exchange, or throw.

void handle_tensorflow_rest(Dispatcher& dispatcher, const HttpRequest& request,
                            std::string_view path, const ExchangePtr& exchange);
void handle_open_inference(Dispatcher& dispatcher, const HttpRequest& request,
                           std::string_view path, const ExchangePtr& exchange);

}  // namespace headrace::serve
