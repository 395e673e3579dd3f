#pragma once

namespace headrace::serve {

/// The work that requests have left behind. The network thread looks at it after each round of
/// events, so that the requests of one round can run together.
class Backlog {
 public:
  Backlog() = default;
  Backlog(const Backlog&) = delete;
  Backlog& operator=(const Backlog&) = delete;
  virtual ~Backlog() = default;

  /// Whether there is work, and so little that waking another thread would cost more than doing it.
  virtual bool is_quick() = 0;
  /// Works on the calling thread for as long as that holds.
  virtual void work_while_quick() = 0;
  /// Leaves whatever there is to other threads.
  virtual void hand_over() = 0;
};

}  // namespace headrace::serve
