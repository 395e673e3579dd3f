// The only user of nghttp2.

#include "serve/wire/grpc.h"

#include <fmt/core.h>
#include <nghttp2/nghttp2.h>

#include <array>
#include <new>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/text.h"
#include "formats/tensors/numbers.h"

namespace headrace::serve {
namespace {

using Kind = GrpcMethod::Kind;

// Each message follows a byte that says whether it is compressed, and four that give its length.
constexpr size_t kPrefixBytes = 5;
constexpr int32_t kStreamWindow = 4 << 20;
constexpr int32_t kConnectionWindow = 16 << 20;
constexpr uint32_t kFrameBytes = 1 << 20;
constexpr size_t kOutputBytes = 256 << 10;
// A conversation may run this far ahead of the client's reading.
constexpr size_t kUnreadBytes = 1 << 20;
constexpr int kUnansweredMessages = 256;
constexpr size_t kStatusMessageBytes = 1024;

nghttp2_nv header(std::string_view name, std::string_view value) {
  const auto bytes = [](std::string_view text) {
    return reinterpret_cast<uint8_t*>(const_cast<char*>(text.data()));
  };
  return {bytes(name), bytes(value), name.size(), value.size(), NGHTTP2_NV_FLAG_NONE};
}

/// Cut short as TensorFlow Serving cuts it, and percent-encoded.
std::string status_message(std::string_view message) {
  size_t length = std::min(message.size(), kStatusMessageBytes);
  while (length > 0 && length < message.size() && (message[length] & 0xC0) == 0x80) --length;
  std::string encoded;
  for (const char c : message.substr(0, length)) {
    if (c >= ' ' && c <= '~' && c != '%') {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<uint8_t>(c));
    }
  }
  return length < message.size() ? encoded + "...TRUNCATED" : encoded;
}

/// From a grpc-timeout such as "500m". None for one that is malformed, or longer than a year.
std::optional<Duration> timeout_of(std::string_view text) {
  constexpr std::string_view kUnits = "HMSmun";
  constexpr std::array<double, 6> kNanoseconds = {3600e9, 60e9, 1e9, 1e6, 1e3, 1};
  if (text.empty()) return std::nullopt;
  const size_t unit = kUnits.find(text.back());
  const std::optional<uint64_t> count = formats::parse_unsigned(text.substr(0, text.size() - 1));
  if (!count || unit == std::string_view::npos) return std::nullopt;
  const double nanoseconds = static_cast<double>(*count) * kNanoseconds.at(unit);
  if (nanoseconds > 365 * 24 * 3600e9) return std::nullopt;
  return std::chrono::nanoseconds(static_cast<int64_t>(nanoseconds));
}

struct Stream {
  int32_t id = 0;
  const GrpcMethod* method = nullptr;
  std::string path;
  bool is_grpc = false;
  bool has_known_encoding = false;
  size_t header_bytes = 0;
  Time deadline = Time::max();
  /// Set while the server waits for the client to send or to read.
  std::optional<Pace> pace;

  /// The prefix of the message that is coming, and what is still missing of that message.
  std::string prefix;
  size_t missing = 0;
  /// The latest message.
  ExchangePtr exchange;
  int messages = 0;
  int unanswered = 0;
  bool has_all_input = false;

  std::string output;
  size_t sent = 0;
  bool has_responded = false;
  /// Once set, it follows the output and ends the call.
  std::optional<Status> outcome;
};

class GrpcSession final : public Session {
 public:
  GrpcSession(const GrpcService& service, SessionContext& context, std::shared_ptr<Link> link)
      : service_(service), context_(context), link_(std::move(link)) {
    if (nghttp2_session_server_new(&session_, callbacks(), this) != 0) throw std::bad_alloc();
    const Limits& limits = context.limits;
    const std::array<nghttp2_settings_entry, 4> settings = {{
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, static_cast<uint32_t>(limits.streams)},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, kStreamWindow},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, kFrameBytes},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, Limits::kHeaderBytes},
    }};
    nghttp2_submit_settings(session_, NGHTTP2_FLAG_NONE, settings.data(), settings.size());
    nghttp2_session_set_local_window_size(session_, NGHTTP2_FLAG_NONE, 0, kConnectionWindow);
    now_ = Clock::now();
    idle_until_ = now_ + limits.slow_client;
    if (limits.connection_age.count() > 0) retirement_ = now_ + limits.connection_age;
  }
  ~GrpcSession() override {
    for (auto& [id, stream] : streams_) abandon(stream);
    nghttp2_session_del(session_);
  }

  void receive(std::string_view bytes) override {
    now_ = Clock::now();
    const auto* data = reinterpret_cast<const uint8_t*>(bytes.data());
    is_broken_ = is_broken_ || nghttp2_session_mem_recv(session_, data, bytes.size()) < 0;
  }

  void take_output(std::string& output) override {
    now_ = Clock::now();
    while (!is_broken_ && output.size() < kOutputBytes) {
      const uint8_t* data = nullptr;
      const ssize_t size = nghttp2_session_mem_send(session_, &data);
      is_broken_ = size < 0;
      if (size <= 0) break;
      output.append(reinterpret_cast<const char*>(data), size);
    }
  }

  void tick(Time now) override {
    now_ = now;
    if (now > retirement_) drain();
    if (streams_.empty() && now > idle_until_) {
      nghttp2_session_terminate_session(session_, NGHTTP2_NO_ERROR);
    }
    for (auto& [id, stream] : streams_) {
      if (stream.pace && stream.pace->is_too_slow(now)) {
        // A client that does not even take the reset loses its connection.
        is_broken_ = is_broken_ || (stream.outcome && stream.outcome->code == Code::Cancelled);
        stream.outcome = {Code::Cancelled};
        stream.pace = Pace(now, context_.limits.slow_client);
        nghttp2_submit_rst_stream(session_, NGHTTP2_FLAG_NONE, id, NGHTTP2_CANCEL);
      } else if (now >= stream.deadline) {
        finish(stream, deadline_passed());
      }
    }
  }

  void drain() override {
    if (std::exchange(is_draining_, true)) return;
    nghttp2_submit_goaway(session_, NGHTTP2_FLAG_NONE,
                          nghttp2_session_get_last_proc_stream_id(session_), NGHTTP2_NO_ERROR,
                          nullptr, 0);
    for (auto& [id, stream] : streams_) {
      if (stream.method != nullptr && stream.method->kind != Kind::Unary)
        finish(stream, {Code::Unavailable, "the server is closing this connection"});
    }
  }

  bool is_over() const override {
    return is_broken_ ||
           (nghttp2_session_want_read(session_) == 0 && nghttp2_session_want_write(session_) == 0);
  }

 private:
  /// Calls `action` with the stream, if there is one. No exception may pass through nghttp2.
  template <class Action>
  static int with_stream(void* user, int32_t id, const Action& action) {
    auto& self = *static_cast<GrpcSession*>(user);
    const auto found = self.streams_.find(id);
    try {
      if (found != self.streams_.end()) action(self, found->second);
      return 0;
    } catch (const std::exception&) {
      return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
  }

  static int on_begin_headers(nghttp2_session* /*session*/, const nghttp2_frame* frame,
                              void* user) {
    auto& self = *static_cast<GrpcSession*>(user);
    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST) return 0;
    try {
      Stream& stream = self.streams_[frame->hd.stream_id];
      stream.id = frame->hd.stream_id;
      stream.pace = Pace(self.now_, self.context_.limits.slow_client);
      return 0;
    } catch (const std::bad_alloc&) {
      return NGHTTP2_ERR_CALLBACK_FAILURE;
    }
  }

  static int on_header(nghttp2_session* /*session*/, const nghttp2_frame* frame,
                       const uint8_t* name, size_t name_size, const uint8_t* value,
                       size_t value_size, uint8_t /*flags*/, void* user) {
    bool is_too_much = false;
    const int result = with_stream(user, frame->hd.stream_id, [&](auto& self, Stream& stream) {
      stream.header_bytes += name_size + value_size + 32;  // HTTP/2 counts a header so.
      is_too_much = stream.header_bytes > Limits::kHeaderBytes;
      self.read_header(stream, {reinterpret_cast<const char*>(name), name_size},
                       {reinterpret_cast<const char*>(value), value_size});
    });
    return is_too_much ? NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE : result;
  }

  static int on_data(nghttp2_session* /*session*/, uint8_t /*flags*/, int32_t id,
                     const uint8_t* data, size_t size, void* user) {
    return with_stream(user, id, [&](GrpcSession& self, Stream& stream) {
      self.read_data(stream, {reinterpret_cast<const char*>(data), size});
    });
  }

  static int on_frame(nghttp2_session* /*session*/, const nghttp2_frame* frame, void* user) {
    const uint8_t type = frame->hd.type;
    if (type == NGHTTP2_SETTINGS) static_cast<GrpcSession*>(user)->greet();
    if (type != NGHTTP2_HEADERS && type != NGHTTP2_DATA) return 0;
    return with_stream(user, frame->hd.stream_id, [&](GrpcSession& self, Stream& stream) {
      if (type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST) self.open(stream);
      if ((frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0) self.end_input(stream);
    });
  }

  /// Once a call has ended, the client is told to stop sending the rest of it.
  static int on_frame_sent(nghttp2_session* session, const nghttp2_frame* frame, void* /*user*/) {
    const int32_t id = frame->hd.stream_id;
    if (frame->hd.type == NGHTTP2_HEADERS && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) != 0 &&
        nghttp2_session_get_stream_remote_close(session, id) == 0)
      nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, id, NGHTTP2_NO_ERROR);
    return 0;
  }

  static int on_close(nghttp2_session* /*session*/, int32_t id, uint32_t /*code*/, void* user) {
    return with_stream(user, id, [&](GrpcSession& self, Stream& stream) {
      abandon(stream);
      self.streams_.erase(id);
      self.idle_until_ = self.now_ + self.context_.limits.idle_connection;
    });
  }

  static ssize_t on_room(nghttp2_session* /*session*/, int32_t id, uint8_t* buffer, size_t room,
                         uint32_t* flags, nghttp2_data_source* /*source*/, void* user) {
    ssize_t size = NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    with_stream(user, id, [&](GrpcSession& self, Stream& stream) {
      size = self.write_data(stream, reinterpret_cast<char*>(buffer), room, *flags);
    });
    return size;
  }

  static const nghttp2_session_callbacks* callbacks() {
    static const nghttp2_session_callbacks* const all = [] {
      nghttp2_session_callbacks* made = nullptr;
      if (nghttp2_session_callbacks_new(&made) != 0) throw std::bad_alloc();
      nghttp2_session_callbacks_set_on_begin_headers_callback(made, on_begin_headers);
      nghttp2_session_callbacks_set_on_header_callback(made, on_header);
      nghttp2_session_callbacks_set_on_data_chunk_recv_callback(made, on_data);
      nghttp2_session_callbacks_set_on_frame_recv_callback(made, on_frame);
      nghttp2_session_callbacks_set_on_frame_send_callback(made, on_frame_sent);
      nghttp2_session_callbacks_set_on_stream_close_callback(made, on_close);
      return made;
    }();
    return all;
  }

  static void abandon(Stream& stream) {
    if (stream.exchange) std::exchange(stream.exchange, nullptr)->abandon();
  }

  /// A client that has introduced itself is idle, and no longer slow.
  void greet() {
    if (!std::exchange(is_greeted_, true)) idle_until_ = now_ + context_.limits.idle_connection;
  }

  void read_header(Stream& stream, std::string_view name, std::string_view value) {
    if (name == ":path") {
      const auto found = service_.find(value);
      if (found != service_.end()) {
        stream.method = &found->second;
      } else {
        stream.path = value;
      }
    } else if (name == "content-type") {
      stream.is_grpc = value.starts_with("application/grpc");
    } else if (name == "grpc-encoding") {
      stream.has_known_encoding = value == "gzip" || value == "deflate";
    } else if (name == "grpc-timeout") {
      if (const std::optional<Duration> timeout = timeout_of(value))
        stream.deadline = now_ + *timeout;
    }
  }

  void open(Stream& stream) {
    if (!stream.is_grpc) {
      finish(stream, {Code::InvalidArgument, "this port takes only gRPC"}, "415");
    } else if (stream.method == nullptr) {
      finish(stream, {Code::Unimplemented, "the server has no method " + in_quotes(stream.path)});
    }
  }

  void read_data(Stream& stream, std::string_view bytes) {
    if (stream.outcome) return;
    if (stream.pace) stream.pace->advance(now_, bytes.size());
    while (!bytes.empty() && !stream.outcome) {
      const bool has_prefix = stream.prefix.size() == kPrefixBytes;
      const std::string_view part =
          bytes.substr(0, has_prefix ? stream.missing : kPrefixBytes - stream.prefix.size());
      bytes.remove_prefix(part.size());
      if (!has_prefix) {
        stream.prefix += part;
        if (stream.prefix.size() < kPrefixBytes) return;
        begin_message(stream);
      } else if (stream.exchange->hold(std::ssize(part))) {
        stream.exchange->body += part;
        stream.missing -= part.size();
      } else {
        finish(stream, no_memory_for_requests());
      }
      if (!stream.outcome && stream.missing == 0) end_message(stream);
    }
  }

  void begin_message(Stream& stream) {
    stream.missing = 0;
    for (const char byte : std::string_view(stream.prefix).substr(1))
      stream.missing = stream.missing << 8 | static_cast<uint8_t>(byte);
    const bool is_compressed = stream.prefix[0] != 0;
    if (std::cmp_greater(stream.missing, context_.limits.request_bytes)) {
      finish(stream, too_large("the message", context_.limits.request_bytes));
    } else if (is_compressed && !stream.has_known_encoding) {
      finish(stream, {Code::Unimplemented, "a compressed message must use gzip or deflate"});
    } else if (stream.messages > 0 && stream.method->kind != Kind::Conversation) {
      finish(stream, {Code::InvalidArgument, "the method takes only one message"});
    } else if (stream.output.size() > kUnreadBytes || stream.unanswered > kUnansweredMessages) {
      finish(stream, {Code::ResourceExhausted, "the client sends faster than it reads"});
    } else {
      stream.exchange = std::make_shared<Exchange>(
          link_, context_.allowance, [this, id = stream.id](Reply& reply) { deliver(id, reply); });
      stream.exchange->is_compressed = is_compressed;
      stream.exchange->deadline = stream.deadline;
    }
  }

  void end_message(Stream& stream) {
    stream.prefix.clear();
    ++stream.messages;
    ++stream.unanswered;
    stream.pace.reset();
    if (stream.method->kind == Kind::Conversation)
      stream.pace = Pace(now_, context_.limits.idle_connection);
    stream.exchange->arrival = now_;
    stream.method->handle(stream.exchange);
  }

  void end_input(Stream& stream) {
    stream.has_all_input = true;
    if (stream.outcome) return;
    const bool is_conversation = stream.method->kind == Kind::Conversation;
    if (!stream.prefix.empty() || (stream.messages == 0 && !is_conversation)) {
      finish(stream, {Code::InvalidArgument, "the request ends before its message does"});
    } else if (is_conversation && stream.unanswered == 0) {
      finish(stream, {});
    }
  }

  void deliver(int32_t id, const Reply& reply) {
    const auto found = streams_.find(id);
    if (found == streams_.end() || found->second.outcome) return;
    Stream& stream = found->second;
    now_ = Clock::now();
    --stream.unanswered;
    if (!reply.status.ok()) return finish(stream, reply.status);
    stream.output += '\0';
    for (int shift = 24; shift >= 0; shift -= 8)
      stream.output += static_cast<char>(reply.body.size() >> shift);
    stream.output += reply.body;
    respond(stream);
    const Kind kind = stream.method->kind;
    if (kind == Kind::Unary ||
        (kind == Kind::Conversation && stream.has_all_input && stream.unanswered == 0))
      finish(stream, {});
  }

  /// Has nghttp2 ask for the stream's output.
  void respond(Stream& stream) {
    if (std::exchange(stream.has_responded, true)) {
      nghttp2_session_resume_data(session_, stream.id);
      return;
    }
    const std::array headers = {header(":status", "200"),
                                header("content-type", "application/grpc"),
                                header("grpc-accept-encoding", "identity,deflate,gzip")};
    const nghttp2_data_provider provider{.source = {}, .read_callback = on_room};
    nghttp2_submit_response(session_, stream.id, headers.data(), headers.size(), &provider);
  }

  void finish(Stream& stream, const Status& status, std::string_view http_status = "200") {
    if (stream.outcome) return;
    stream.outcome = status;
    stream.pace = Pace(now_, context_.limits.slow_client);
    abandon(stream);
    if (stream.has_responded) return respond(stream);
    const std::string code = std::to_string(static_cast<int>(status.code));
    const std::string message = status_message(status.message);
    const std::array headers = {header(":status", http_status),
                                header("content-type", "application/grpc"),
                                header("grpc-status", code), header("grpc-message", message)};
    nghttp2_submit_response(session_, stream.id, headers.data(), headers.size(), nullptr);
  }

  ssize_t write_data(Stream& stream, char* buffer, size_t room, uint32_t& flags) {
    const size_t size = stream.output.copy(buffer, room, stream.sent);
    stream.sent += size;
    if (stream.pace) stream.pace->advance(now_, size);
    if (stream.sent < stream.output.size()) return static_cast<ssize_t>(size);
    stream.output.clear();
    stream.sent = 0;
    if (!stream.outcome && size == 0) return NGHTTP2_ERR_DEFERRED;
    if (!stream.outcome) return static_cast<ssize_t>(size);
    flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    const std::string code = std::to_string(static_cast<int>(stream.outcome->code));
    const std::string message = status_message(stream.outcome->message);
    const std::array trailers = {header("grpc-status", code), header("grpc-message", message)};
    nghttp2_submit_trailer(session_, stream.id, trailers.data(), message.empty() ? 1 : 2);
    return static_cast<ssize_t>(size);
  }

  const GrpcService& service_;
  SessionContext& context_;
  std::shared_ptr<Link> link_;
  nghttp2_session* session_ = nullptr;
  std::unordered_map<int32_t, Stream> streams_;
  Time now_;
  Time idle_until_;
  Time retirement_ = Time::max();
  bool is_greeted_ = false;
  bool is_draining_ = false;
  bool is_broken_ = false;
};

}  // namespace

SessionPtr grpc_session(const GrpcService& service, SessionContext& context,
                        std::shared_ptr<Link> link) {
  return std::make_unique<GrpcSession>(service, context, std::move(link));
}

}  // namespace headrace::serve
