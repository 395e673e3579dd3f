#pragma once

// One request, from its first byte to its answer, whichever protocol carries it.

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "serve/clock.h"
#include "serve/status.h"

namespace headrace::serve {

struct Reply {
  Status status;
  /// Unused if the status is an error, unless `http_status` is set.
  std::string body;

  // These are for HTTP alone.

  std::string_view content_type = "application/json";
  /// Whole lines, each with its "\r\n".
  std::string headers;
  /// Zero leaves it to `status`.
  int http_status = 0;
};

/// The way back to a connection.
class Link {
 public:
  Link() = default;
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  virtual ~Link() = default;

  /// Runs `action` later, where the connection's session may be used, unless that has ended. Safe
  /// on any thread.
  virtual void post(std::function<void()> action) = 0;
  /// Whether the client is on this machine.
  virtual bool is_local() const = 0;
};

/// The memory that requests may still take.
using Allowance = std::atomic<int64_t>;

class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  /// `deliver` is given the answer by way of the link. The allowance must outlive the exchange.
  Exchange(std::shared_ptr<Link> link, Allowance& allowance, std::function<void(Reply&)> deliver)
      : link_(std::move(link)), allowance_(&allowance), deliver_(std::move(deliver)) {}
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange() { *allowance_ += held_; }

  /// Call it once, on any thread.
  void answer(Reply reply);
  /// Counts more memory against the allowance until the exchange ends. False if there is none.
  [[nodiscard]] bool hold(int64_t bytes);
  bool is_local() const { return link_->is_local(); }

  /// Says that nobody waits for the answer any more.
  void abandon() { is_abandoned_ = true; }
  /// Why the work should stop, or Ok if it should go on.
  Status reason_to_stop(Time now) const;

  std::string body;
  /// Whether the body is in gzip's or zlib's format.
  bool is_compressed = false;
  /// When the whole request had come.
  Time arrival;
  Time deadline = Time::max();

 private:
  std::shared_ptr<Link> link_;
  Allowance* allowance_;
  std::function<void(Reply&)> deliver_;
  int64_t held_ = 0;
  std::atomic<bool> is_abandoned_ = false;
};
using ExchangePtr = std::shared_ptr<Exchange>;

// The refusals that both protocols share.

Status too_large(std::string_view what, int64_t limit);
Status no_memory_for_requests();
Status deadline_passed();
/// For a reader's DataLoss.
Status malformed(const Status& damage);

}  // namespace headrace::serve
