// The only user of OpenSSL.

#include "serve/wire/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>

#include <array>
#include <new>
#include <utility>
#include <vector>

#include "base/error.h"

namespace headrace::serve {
namespace {

template <auto Free>
struct Deleter {
  void operator()(auto* object) const { Free(object); }
};
using Buffer = std::unique_ptr<BIO, Deleter<BIO_free>>;
using Certificate = std::unique_ptr<X509, Deleter<X509_free>>;

Buffer buffer_of(const std::string& text) {
  return Buffer(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

// Without it, OpenSSL would ask for the password of an encrypted key at the terminal.
int no_password(char* /*buffer*/, int /*size*/, int /*is_writing*/, void* /*user*/) { return -1; }

std::vector<Certificate> certificates_in(const std::string& text, const char* field) {
  const Buffer buffer = buffer_of(text);
  std::vector<Certificate> certificates;
  while (X509* next = PEM_read_bio_X509(buffer.get(), nullptr, no_password, nullptr))
    certificates.emplace_back(next);
  require(!certificates.empty(), "{} must hold a certificate as PEM text, and not a path", field);
  return certificates;
}

int choose_http2(SSL* /*connection*/, const unsigned char** chosen, unsigned char* chosen_size,
                 const unsigned char* offered, unsigned offered_size, void* /*user*/) {
  static constexpr std::array<unsigned char, 3> kHttp2 = {2, 'h', '2'};
  const int result = SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size,
                                           kHttp2.data(), kHttp2.size(), offered, offered_size);
  return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

class TlsSession final : public Session {
 public:
  TlsSession(SSL_CTX& context, SessionPtr inner)
      : inner_(std::move(inner)), connection_(SSL_new(&context)) {
    Buffer input(BIO_new(BIO_s_mem()));
    Buffer output(BIO_new(BIO_s_mem()));
    if (!connection_ || !input || !output) throw std::bad_alloc();
    SSL_set_bio(connection_.get(), input.release(), output.release());
    SSL_set_accept_state(connection_.get());
  }

  void receive(std::string_view bytes) override {
    SSL* connection = connection_.get();
    if (has_ended_) return;
    ERR_clear_error();
    BIO_write(SSL_get_rbio(connection), bytes.data(), static_cast<int>(bytes.size()));
    std::array<char, 16384> plain;  // NOLINT(*-member-init)
    int size = 0;
    while ((size = SSL_read(connection, plain.data(), plain.size())) > 0)
      inner_->receive({plain.data(), static_cast<size_t>(size)});
    has_ended_ = SSL_get_error(connection, size) != SSL_ERROR_WANT_READ;
  }

  void take_output(std::string& output) override {
    SSL* connection = connection_.get();
    if (!has_ended_) inner_->take_output(plain_);
    if (!has_ended_ && SSL_is_init_finished(connection) != 0) {
      ERR_clear_error();
      const int size = static_cast<int>(plain_.size());
      has_ended_ = size > 0 && SSL_write(connection, plain_.data(), size) != size;
      plain_.clear();
      if (!has_ended_ && size == 0 && inner_->is_over()) {
        SSL_shutdown(connection);
        has_ended_ = true;
      }
    }
    BIO* encrypted = SSL_get_wbio(connection);
    const size_t start = output.size();
    const int size = static_cast<int>(BIO_ctrl_pending(encrypted));
    output.resize(start + size);
    if (size > 0) BIO_read(encrypted, output.data() + start, size);
  }

  void tick(Time now) override { inner_->tick(now); }
  void drain() override { inner_->drain(); }
  bool is_over() const override { return has_ended_ || inner_->is_over(); }

 private:
  SessionPtr inner_;
  std::unique_ptr<SSL, Deleter<SSL_free>> connection_;
  /// What the inner session has written before the handshake was done.
  std::string plain_;
  bool has_ended_ = false;
};

}  // namespace

Tls::Tls(const TlsConfig& config) : context_(SSL_CTX_new(TLS_server_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  if (context == nullptr) throw std::bad_alloc();
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_alpn_select_cb(context, choose_http2, nullptr);
  // OpenSSL resumes no session with a verified client unless the context has a name.
  SSL_CTX_set_session_id_context(context, reinterpret_cast<const unsigned char*>("headrace"), 8);

  const std::vector<Certificate> chain = certificates_in(config.certificates, "server_cert");
  require(SSL_CTX_use_certificate(context, chain[0].get()) == 1,
          "server_cert is too weak for OpenSSL's security level");
  for (size_t i = 1; i < chain.size(); ++i) SSL_CTX_add1_chain_cert(context, chain[i].get());
  const std::unique_ptr<EVP_PKEY, Deleter<EVP_PKEY_free>> key(
      PEM_read_bio_PrivateKey(buffer_of(config.key).get(), nullptr, no_password, nullptr));
  require(key != nullptr, "server_key must hold an unencrypted key as PEM text, and not a path");
  require(
      SSL_CTX_use_PrivateKey(context, key.get()) == 1 && SSL_CTX_check_private_key(context) == 1,
      "server_key does not belong to server_cert");

  if (!config.verifies_clients) return;
  for (const Certificate& authority : certificates_in(config.client_authorities, "custom_ca")) {
    X509_STORE_add_cert(SSL_CTX_get_cert_store(context), authority.get());
    SSL_CTX_add_client_CA(context, authority.get());
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
}

SessionPtr Tls::wrap(SessionPtr inner) const {
  return std::make_unique<TlsSession>(*context_, std::move(inner));
}

}  // namespace headrace::serve
