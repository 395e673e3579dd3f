#pragma once

// HTTP/1.1, which carries the REST interfaces.

#include <functional>
#include <string>

#include "serve/wire/session.h"

namespace headrace::serve {

/// The parts of a request's head that the routes read.
struct HttpRequest {
  std::string method;
  std::string target;
  std::string origin;
  /// Inference-Header-Content-Length: where the JSON ends and binary tensors start.
  std::string json_length;
};

struct HttpService {
  /// Must see to it that the exchange is answered, and must not throw.
  std::function<void(const HttpRequest&, const ExchangePtr&)> handle;
  /// Header lines for every reply.
  std::string headers;
};

/// The service and the context must outlive the session.
SessionPtr http_session(const HttpService& service, SessionContext& context,
                        std::shared_ptr<Link> link);

/// A whole reply for a connection that is refused before it has a session.
std::string http_refusal(const Status& status);

}  // namespace headrace::serve
