// The only user of Asio's sockets.

#include "serve/wire/network.h"

#include <netinet/tcp.h>

#include <utility>  // Boost 1.74 forgets it.

#include <boost/asio/basic_socket_acceptor.hpp>
#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <list>
#include <thread>
#include <unordered_set>
#include <vector>

#include "serve/log.h"

namespace headrace::serve {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using SystemError = boost::system::error_code;
using Stream = asio::generic::stream_protocol;
using Executor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<Stream, Executor>;

constexpr size_t kReadBytes = 64 << 10;
constexpr int kEventsPerRound = 512;
// Models, kernels and logs need descriptors too.
constexpr int64_t kSpareFiles = 64;
constexpr auto kTick = 50ms;
constexpr auto kLongestDrain = 30s;
// A client that has stopped sending has probably gone, but may just be waiting for a quick answer.
constexpr auto kHalfClosedWait = 100ms;
// Closing a socket with unread input would destroy the refusal that the client has yet to read.
constexpr auto kLinger = 1s;
constexpr auto kLongestAbsence = 2ms;
constexpr int kNapsBeforeSleep = 50;

class Connection;
using ConnectionPtr = std::shared_ptr<Connection>;

/// What connections share. Only the thread that attends to the network uses it.
struct Hub {
  asio::io_context io{1};
  Limits limits;
  std::unordered_set<ConnectionPtr> connections;
  /// Those that may have output. It is sent at the end of the round, in one write each.
  std::vector<ConnectionPtr> touched;
};

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Hub& hub, Socket socket) : hub_(hub), socket_(std::move(socket)) {}

  void start(const Protocol& protocol) {
    const int yes = 1;
    setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    socket_.non_blocking(true);
    session_ = protocol.new_session(std::make_shared<Mailbox>(*this));
    hub_.connections.insert(shared_from_this());
    touch();
  }

  void tick(Time now) {
    if (is_blocked_ ? write_pace_.is_too_slow(now) : now > closing_time_) return close();
    use_session([&] { session_->tick(now); });
  }
  void drain() {
    use_session([&] { session_->drain(); });
  }

  /// Writes what there is to write, and sees to it that the next bytes are read.
  void flush() {
    is_touched_ = false;
    try {
      if (session_) write();
      if (socket_.is_open()) read();
    } catch (const std::exception&) {
      close();
    }
  }

  void close() {
    SystemError ignored;
    std::ignore = socket_.close(ignored);
    session_.reset();
    hub_.connections.erase(shared_from_this());
  }

 private:
  class Mailbox final : public Link {
   public:
    explicit Mailbox(Connection& connection)
        : executor_(connection.hub_.io.get_executor()),
          connection_(connection.weak_from_this()),
          is_local_(has_local_peer(connection.socket_.native_handle())) {}

    void post(std::function<void()> action) override {
      asio::post(executor_, [weak = connection_, action = std::move(action)] {
        if (const ConnectionPtr connection = weak.lock()) connection->use_session(action);
      });
    }
    bool is_local() const override { return is_local_; }

   private:
    Executor executor_;
    std::weak_ptr<Connection> connection_;
    bool is_local_;
  };

  /// A failure, such as a lack of memory, ends this connection and no other.
  template <class Action>
  void use_session(const Action& action) {
    try {
      if (session_) action();
      touch();
    } catch (const std::exception&) {
      close();
    }
  }

  void touch() {
    if (!std::exchange(is_touched_, true)) hub_.touched.push_back(shared_from_this());
  }

  void read() {
    if (is_reading_ || has_all_input_ || (session_ && !session_->wants_input())) return;
    is_reading_ = true;
    socket_.async_read_some(asio::buffer(input_.get(), kReadBytes),
                            [self = shared_from_this()](SystemError error, size_t size) {
                              self->on_read(error, size);
                            });
  }

  void on_read(SystemError error, size_t size) {
    is_reading_ = false;
    if (!error) return use_session([&] { session_->receive({input_.get(), size}); });
    if (error != asio::error::eof || !session_) return close();
    has_all_input_ = true;
    closing_time_ = Clock::now() + kHalfClosedWait;
    if (!is_blocked_ && !is_touched_ && !session_->owes_answer()) close();
  }

  void write() {
    while (!is_blocked_) {
      if (sent_ == output_.size()) {
        output_.clear();
        if (output_.capacity() > 8 * kReadBytes) output_.shrink_to_fit();
        sent_ = 0;
        session_->take_output(output_);
        if (output_.empty()) break;
        write_pace_ = Pace(Clock::now(), hub_.limits.slow_client);
      }
      SystemError error;
      const size_t size = socket_.write_some(asio::buffer(output_) + sent_, error);
      sent_ += size;
      if (sent_ < output_.size()) write_pace_.advance(Clock::now(), size);
      if (error == asio::error::would_block) return wait_for_room();
      if (error) return close();
    }
    if (!is_blocked_ && session_->is_over()) linger();
  }

  void wait_for_room() {
    is_blocked_ = true;
    socket_.async_wait(Socket::wait_write, [self = shared_from_this()](SystemError /*error*/) {
      self->is_blocked_ = false;
      if (self->has_all_input_) self->closing_time_ = Clock::now() + kHalfClosedWait;
      self->touch();
    });
  }

  void linger() {
    if (has_all_input_) return close();
    session_.reset();
    SystemError ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
    closing_time_ = Clock::now() + kLinger;
  }

  Hub& hub_;
  Socket socket_;
  /// Null once it is over.
  SessionPtr session_;
  std::unique_ptr<char[]> input_ = std::make_unique_for_overwrite<char[]>(kReadBytes);
  std::string output_;
  size_t sent_ = 0;
  Pace write_pace_;
  Time closing_time_ = Time::max();
  bool is_touched_ = false;
  bool is_reading_ = false;
  bool is_blocked_ = false;
  bool has_all_input_ = false;
};

struct Listener {
  std::unique_ptr<BoundSocket> bound;
  Protocol protocol;
  asio::basic_socket_acceptor<Stream, Executor> acceptor;
  bool is_accepting = false;
};

}  // namespace

/// One thread at a time attends to the network. Between rounds it does quick work itself, which
/// saves two hand-overs for each request. A second thread stands by, and takes its place if that
/// work turns out to be slow.
class Network::Loop {
 public:
  explicit Loop(const Limits& limits)
      : most_connections_(
            std::clamp<int64_t>(raise_file_limit() - kSpareFiles, 1, limits.connections)) {
    hub_.limits = limits;
  }
  ~Loop() {
    for (const ConnectionPtr& connection : all_connections()) connection->close();
    hub_.touched.clear();
  }

  void listen(std::unique_ptr<BoundSocket> bound, Protocol protocol) {
    if (listeners_.empty()) {
      (void)std::signal(SIGPIPE, SIG_IGN);
      signals_.add(SIGTERM);
      signals_.add(SIGINT);
    }
    const Stream stream(bound->family(), 0);
    const int descriptor = bound->listen();
    listeners_.push_back(
        {std::move(bound), std::move(protocol), {hub_.io.get_executor(), stream, descriptor}});
  }

  void run(Backlog& backlog, const std::function<void()>& on_drain) {
    signals_.async_wait([&](SystemError /*error*/, int /*signal*/) {
      on_drain();
      drain();
      signals_.async_wait([&](SystemError /*error*/, int /*signal*/) { stop(); });
    });
    tick();
    const std::jthread second([&] {
      while (stand_by()) attend(backlog);
    });
    do {
      attend(backlog);
    } while (stand_by());
  }

 private:
  std::vector<ConnectionPtr> all_connections() const {
    return {hub_.connections.begin(), hub_.connections.end()};
  }

  /// Returns when the server stops, or when the other thread has taken over.
  void attend(Backlog& backlog) {
    while (!is_stopped_) {
      backlog.hand_over();
      run_round();
      if (!has_standby_ || !backlog.is_quick()) continue;
      uint32_t absence = ++turn_;
      turn_.notify_one();
      backlog.work_while_quick();
      if (!turn_.compare_exchange_strong(absence, absence + 1)) return backlog.hand_over();
    }
  }

  void run_round() {
    hub_.io.run_one();
    for (int events = 1; events < kEventsPerRound; ++events) {
      if (hub_.io.poll_one() == 0) break;
    }
    for (size_t i = 0; i < hub_.touched.size(); ++i) ConnectionPtr(hub_.touched[i])->flush();
    hub_.touched.clear();
  }

  /// Returns true when it is this thread's turn to attend, and false when the server stops.
  bool stand_by() {
    has_standby_ = true;
    for (int idle_naps = 0;;) {
      uint32_t seen = turn_;
      if (is_stopped_) return false;
      if (idle_naps >= kNapsBeforeSleep && seen % 2 == 0) {
        turn_.wait(seen);
      } else {
        std::this_thread::sleep_for(kLongestAbsence);
      }
      idle_naps = turn_ == seen ? idle_naps + 1 : 0;
      if (seen % 2 == 0 || turn_ != seen) continue;
      has_standby_ = false;
      if (turn_.compare_exchange_strong(seen, seen + 1)) return true;
      has_standby_ = true;
    }
  }

  void accept(Listener& listener) {
    listener.is_accepting = true;
    listener.acceptor.async_accept([this, &listener](SystemError error, Socket socket) {
      // After an error, such as a lack of descriptors, the next tick tries again.
      listener.is_accepting = false;
      if (error) return;
      admit(std::move(socket), listener.protocol);
      if (listener.acceptor.is_open()) accept(listener);
    });
  }

  void admit(Socket socket, const Protocol& protocol) {
    if (std::ssize(hub_.connections) >= most_connections_) {
      send(socket.native_handle(), protocol.refusal.data(), protocol.refusal.size(), MSG_DONTWAIT);
      return;
    }
    try {
      const auto connection = std::make_shared<Connection>(hub_, std::move(socket));
      connection->start(protocol);
      if (drain_deadline_ != Time::max()) connection->drain();
    } catch (const std::exception& error) {
      log_line(std::string("cannot take a connection: ") + error.what());
    }
  }

  void tick() {
    const Time now = Clock::now();
    for (const ConnectionPtr& connection : all_connections()) connection->tick(now);
    for (Listener& listener : listeners_) {
      if (!listener.is_accepting && listener.acceptor.is_open()) accept(listener);
    }
    if (drain_deadline_ != Time::max() && (hub_.connections.empty() || now > drain_deadline_))
      stop();
    timer_.expires_after(kTick);
    timer_.async_wait([this](SystemError /*error*/) { tick(); });
  }

  void drain() {
    drain_deadline_ = Clock::now() + kLongestDrain;
    SystemError ignored;
    for (Listener& listener : listeners_) std::ignore = listener.acceptor.close(ignored);
    for (const ConnectionPtr& connection : all_connections()) connection->drain();
  }

  void stop() {
    // Closing the connections cancels their work, in which the other thread may be.
    for (const ConnectionPtr& connection : all_connections()) connection->close();
    is_stopped_ = true;
    turn_ += 2;
    turn_.notify_all();
  }

  Hub hub_;
  int64_t most_connections_;
  std::list<Listener> listeners_;
  asio::signal_set signals_{hub_.io};
  asio::steady_timer timer_{hub_.io};
  Time drain_deadline_ = Time::max();
  /// Odd while the attending thread is away.
  std::atomic<uint32_t> turn_ = 0;
  std::atomic<bool> has_standby_ = false;
  std::atomic<bool> is_stopped_ = false;
};

Network::Network(const Limits& limits) : loop_(std::make_unique<Loop>(limits)) {}
Network::~Network() = default;

void Network::listen(std::unique_ptr<BoundSocket> socket, Protocol protocol) {
  loop_->listen(std::move(socket), std::move(protocol));
}

void Network::run(Backlog& backlog, const std::function<void()>& on_drain) {
  loop_->run(backlog, on_drain);
}

}  // namespace headrace::serve
