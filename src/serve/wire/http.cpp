// The only user of Beast.

#include "serve/wire/http.h"

#include <fmt/core.h>

#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <optional>
#include <utility>

#include "base/text.h"
#include "formats/tensors/json_document.h"

namespace headrace::serve {
namespace {

namespace http = boost::beast::http;
using BeastError = boost::beast::error_code;
using BeastText = boost::beast::string_view;

// A request that is already on its way when the server starts to drain is still answered.
constexpr auto kDrainGrace = std::chrono::milliseconds(200);
constexpr int kPayloadTooLarge = 413;

std::string_view view_of(BeastText text) { return {text.data(), text.size()}; }

Reply error_reply(const Status& status, int http_status) {
  Reply reply{.status = status, .body = R"({"error": )", .http_status = http_status};
  formats::append_json_string(reply.body, status.message);
  reply.body += "}\n";
  return reply;
}

void append_head(std::string& output, const Reply& reply, std::string_view more_headers) {
  const int status = reply.http_status != 0 ? reply.http_status : 200;
  output.append("HTTP/1.1 ").append(std::to_string(status)).append(" ");
  output.append(status == 499 ? "Client Closed Request"
                              : view_of(http::obsolete_reason(http::int_to_status(status))));
  output.append("\r\nContent-Type: ").append(reply.content_type);
  output.append("\r\nContent-Length: ").append(std::to_string(reply.body.size())).append("\r\n");
  output.append(reply.headers).append(more_headers);
}

/// Reads one request into an exchange.
class RequestParser final : public http::basic_parser<true> {
 public:
  RequestParser(Exchange& exchange, int64_t most_bytes)
      : exchange_(exchange), most_bytes_(most_bytes) {
    header_limit(Limits::kHeaderBytes);
    body_limit(UINT64_MAX);  // `admit` has the limit.
  }

  HttpRequest request;
  bool is_version_1_0 = false;
  bool expects_continue = false;
  /// Set where the request is well formed, but cannot be taken.
  std::optional<Reply> refusal;

 private:
  void refuse(BeastError& error, const Status& status, int http_status) {
    refusal = error_reply(status, http_status);
    error = http::error::bad_value;
  }
  void admit(uint64_t more, BeastError& error) {
    if (more > static_cast<uint64_t>(most_bytes_) - exchange_.body.size())
      refuse(error, too_large("the body", most_bytes_), kPayloadTooLarge);
  }
  size_t keep(BeastText bytes, BeastError& error) {
    if (exchange_.hold(std::ssize(bytes))) {
      exchange_.body += view_of(bytes);
    } else {
      refuse(error, no_memory_for_requests(), http_status_of(Code::Unavailable));
    }
    return bytes.size();
  }

  void on_request_impl(http::verb /*verb*/, BeastText method, BeastText target, int version,
                       BeastError& /*error*/) override {
    request.method = view_of(method);
    request.target = view_of(target);
    is_version_1_0 = version == 10;
  }
  void on_field_impl(http::field field, BeastText name, BeastText value,
                     BeastError& error) override {
    using boost::beast::iequals;
    if (has_head_) return;  // It is a trailer.
    if (field == http::field::origin) {
      request.origin = view_of(value);
    } else if (field == http::field::expect) {
      expects_continue = iequals(value, "100-continue") && !is_version_1_0;
    } else if (field == http::field::content_encoding && !iequals(value, "identity")) {
      exchange_.is_compressed = true;
      if (iequals(value, "gzip") || iequals(value, "x-gzip") || iequals(value, "deflate")) return;
      refuse(error, {Code::InvalidArgument, "the Content-Encoding must be gzip or deflate"}, 415);
    } else if (field == http::field::transfer_encoding && !iequals(value, "chunked")) {
      refuse(error, {Code::Unimplemented, "the Transfer-Encoding must be chunked"}, 501);
    } else if (iequals(name, "Inference-Header-Content-Length")) {
      request.json_length = view_of(value);
    }
  }
  void on_header_impl(BeastError& error) override {
    has_head_ = true;
    admit(content_length().value_or(0), error);
  }
  size_t on_body_impl(BeastText bytes, BeastError& error) override { return keep(bytes, error); }
  void on_chunk_header_impl(uint64_t size, BeastText /*extensions*/, BeastError& error) override {
    admit(size, error);
  }
  size_t on_chunk_body_impl(uint64_t /*rest*/, BeastText bytes, BeastError& error) override {
    return keep(bytes, error);
  }
  void on_body_init_impl(const boost::optional<uint64_t>& /*size*/,
                         BeastError& /*error*/) override {}
  void on_response_impl(int /*status*/, BeastText /*reason*/, int /*version*/,
                        BeastError& /*error*/) override {}
  void on_finish_impl(BeastError& /*error*/) override {}

  Exchange& exchange_;
  int64_t most_bytes_;
  bool has_head_ = false;
};

/// Takes one request at a time. Those that a client sends ahead wait as bytes.
class HttpSession final : public Session {
 public:
  HttpSession(const HttpService& service, SessionContext& context, std::shared_ptr<Link> link)
      : service_(service),
        context_(context),
        link_(std::move(link)),
        idle_until_(Clock::now() + context.limits.slow_client) {}
  ~HttpSession() override {
    if (exchange_) exchange_->abandon();
  }

  void receive(std::string_view bytes) override {
    if (state_ == State::Over) return;
    if (state_ == State::Reading) pace_.advance(Clock::now(), bytes.size());
    input_ += bytes;
    parse();
  }

  void take_output(std::string& output) override {
    if (output_.empty()) parse();
    output += output_;
    output_.clear();
    if (output_.capacity() > Limits::kHeaderBytes) output_.shrink_to_fit();
  }

  void tick(Time now) override {
    if (state_ == State::Idle && now > idle_until_) {
      state_ = State::Over;
    } else if (state_ == State::Reading && pace_.is_too_slow(now)) {
      refuse(error_reply({Code::DeadlineExceeded, "the request came too slowly"}, 408));
    } else if (state_ == State::Waiting && now >= exchange_->deadline) {
      finish({deadline_passed()});
    }
  }

  void drain() override {
    is_last_ = true;
    idle_until_ = std::min(idle_until_, Clock::now() + kDrainGrace);
  }

  bool wants_input() const override { return std::ssize(input_) <= Limits::kHeaderBytes; }
  bool owes_answer() const override { return state_ == State::Waiting; }
  bool is_over() const override { return state_ == State::Over; }

 private:
  enum class State : uint8_t { Idle, Reading, Waiting, Over };

  void parse() {
    if (state_ == State::Idle) {
      // Some clients end a body with a spare line break.
      input_.erase(0, input_.find_first_not_of("\r\n"));
      if (input_.empty() || !output_.empty()) return;
      begin();
    }
    if (state_ != State::Reading) return;
    BeastError error;
    size_t used = 0;
    while (!error && used < input_.size() && !parser_->is_done())
      used += parser_->put(boost::asio::buffer(input_.data() + used, input_.size() - used), error);
    input_.erase(0, used);
    if (parser_->refusal) {
      refuse(*std::move(parser_->refusal));
    } else if (error == http::error::header_limit ||
               (error == http::error::need_more && !wants_input())) {
      const std::string limit = std::to_string(Limits::kHeaderBytes);
      refuse(error_reply({Code::InvalidArgument, "the headers exceed " + limit + " bytes"}, 431));
    } else if (error && error != http::error::need_more) {
      const std::string message = "this port takes HTTP/1.1 without TLS: " + error.message();
      refuse(error_reply({Code::InvalidArgument, message}, 400));
    } else if (parser_->is_done()) {
      hand_over();
    } else if (parser_->is_header_done() && std::exchange(parser_->expects_continue, false)) {
      output_ += "HTTP/1.1 100 Continue\r\n\r\n";
    }
  }

  void begin() {
    state_ = State::Reading;
    pace_ = Pace(Clock::now(), context_.limits.slow_client);
    exchange_ = std::make_shared<Exchange>(link_, context_.allowance,
                                           [this](Reply& reply) { finish(std::move(reply)); });
    parser_.emplace(*exchange_, context_.limits.request_bytes);
  }

  void hand_over() {
    state_ = State::Waiting;
    is_last_ = is_last_ || !parser_->keep_alive();
    exchange_->arrival = Clock::now();
    if (context_.limits.rest_timeout.count() > 0)
      exchange_->deadline = exchange_->arrival + context_.limits.rest_timeout;
    service_.handle(parser_->request, exchange_);
  }

  /// Where the rest of a request goes unread, no other can follow it.
  void refuse(Reply reply) {
    is_last_ = true;
    finish(std::move(reply));
  }

  void finish(Reply reply) {
    if (!reply.status.ok() && reply.http_status == 0)
      reply = error_reply(reply.status, http_status_of(reply.status.code));
    append_head(output_, reply, service_.headers);
    if (is_last_) {
      output_ += "Connection: close\r\n";
    } else if (parser_->is_version_1_0) {
      output_ += "Connection: keep-alive\r\n";
    }
    output_ += "\r\n";
    if (parser_->request.method != "HEAD") output_ += reply.body;
    parser_.reset();
    std::exchange(exchange_, nullptr)->abandon();
    state_ = is_last_ ? State::Over : State::Idle;
    idle_until_ = Clock::now() + context_.limits.idle_connection;
  }

  const HttpService& service_;
  SessionContext& context_;
  std::shared_ptr<Link> link_;
  State state_ = State::Idle;
  bool is_last_ = false;
  Time idle_until_;
  Pace pace_;
  std::string input_;
  std::string output_;
  ExchangePtr exchange_;
  std::optional<RequestParser> parser_;
};

}  // namespace

SessionPtr http_session(const HttpService& service, SessionContext& context,
                        std::shared_ptr<Link> link) {
  return std::make_unique<HttpSession>(service, context, std::move(link));
}

std::string http_refusal(const Status& status) {
  const Reply reply = error_reply(status, http_status_of(status.code));
  std::string bytes;
  append_head(bytes, reply, "Connection: close\r\n\r\n");
  return bytes + reply.body;
}

}  // namespace headrace::serve
