#pragma once

// gRPC over HTTP/2.

#include <functional>
#include <map>
#include <string>

#include "serve/wire/session.h"

namespace headrace::serve {

struct GrpcMethod {
  enum class Kind : uint8_t {
    Unary,
    /// Each of the client's messages gets an answer, which must be given at once.
    Conversation,
    /// After its one answer the call stays open, until the client ends it or the server drains.
    Watch,
  };

  /// Must see to it that the exchange is answered, and must not throw.
  std::function<void(const ExchangePtr&)> handle;
  Kind kind = Kind::Unary;
};

/// By path: "/package.Service/Method".
using GrpcService = std::map<std::string, GrpcMethod, std::less<>>;

/// The service and the context must outlive the session.
SessionPtr grpc_session(const GrpcService& service, SessionContext& context,
                        std::shared_ptr<Link> link);

}  // namespace headrace::serve
