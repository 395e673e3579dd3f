#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <string_view>

#include "serve/options.h"
#include "serve/wire/exchange.h"

namespace headrace::serve {

/// The protocol of one connection. It sees bytes and never a socket, so TLS can wrap it and a
/// fuzzer can drive it. One thread at a time uses it. Destroying it abandons its requests.
class Session {
 public:
  Session() = default;
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  virtual ~Session() = default;

  virtual void receive(std::string_view bytes) = 0;
  /// Appends the next bytes to send, if there are any.
  virtual void take_output(std::string& output) = 0;
  /// Called several times a second, to enforce deadlines and timeouts.
  virtual void tick(Time now) = 0;
  /// Asks the client to go elsewhere once its requests have been answered.
  virtual void drain() = 0;

  virtual bool wants_input() const { return true; }
  /// Whether a client that has finished sending may still be waiting for something.
  virtual bool owes_answer() const { return false; }
  /// Whether the connection should close once the output has been sent.
  virtual bool is_over() const = 0;
};
using SessionPtr = std::unique_ptr<Session>;

/// What the sessions of a server share.
struct SessionContext {
  explicit SessionContext(const Limits& given) : limits(given), allowance(given.held_bytes()) {}

  Limits limits;
  Allowance allowance;
};

/// Tells whether a transfer has stalled or only trickles. It starts with `patience`, and earns that
/// back at a second for each kilobyte.
class Pace {
 public:
  Pace() = default;
  Pace(Time now, Duration patience) : patience_(patience), deadline_(now + patience) {}

  void advance(Time now, size_t bytes) {
    deadline_ = std::min(now + patience_, deadline_ + std::chrono::milliseconds(bytes));
  }
  bool is_too_slow(Time now) const { return now > deadline_; }

 private:
  Duration patience_{};
  Time deadline_ = Time::max();
};

}  // namespace headrace::serve
