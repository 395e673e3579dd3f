#pragma once

#include <memory>
#include <string>

#include "serve/wire/session.h"

struct ssl_ctx_st;

namespace headrace::serve {

/// Keys and certificates, as PEM text.
struct TlsConfig {
  std::string key;
  std::string certificates;
  std::string client_authorities;
  bool verifies_clients = false;
};

/// Puts sessions that speak HTTP/2 behind TLS 1.2 or later.
class Tls {
 public:
  /// Throws an Error that names the field which is wrong.
  explicit Tls(const TlsConfig& config);

  SessionPtr wrap(SessionPtr inner) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace headrace::serve
