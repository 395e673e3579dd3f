#pragma once

// Moves bytes between sockets and sessions.

#include <functional>
#include <memory>
#include <string>

#include "serve/wire/backlog.h"
#include "serve/wire/session.h"
#include "serve/wire/sockets.h"

namespace headrace::serve {

struct Protocol {
  std::function<SessionPtr(std::shared_ptr<Link>)> new_session;
  /// What a connection is told before it is closed, if there are too many.
  std::string refusal;
};

class Network {
 public:
  explicit Network(const Limits& limits);
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  /// No thread may use a Link any more.
  ~Network();

  /// From now on connections are taken, and SIGTERM and SIGINT wait for `run`.
  void listen(std::unique_ptr<BoundSocket> socket, Protocol protocol);
  /// Serves until SIGTERM or SIGINT. It then calls `on_drain`, takes no more connections, and
  /// returns when those that it has are done, or at a second signal, or after half a minute.
  void run(Backlog& backlog, const std::function<void()>& on_drain);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace headrace::serve
