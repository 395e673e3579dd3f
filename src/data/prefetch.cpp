// `prefetch` makes elements on a thread of its own while the consumer is busy. That thread is one
// more caller of the pool, so it takes a worker's place in the budget for as long as it works.

#include "data/prefetch.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "data/cursor.h"
#include "runtime/pool.h"

namespace headrace::data {
namespace {

using Clock = std::chrono::steady_clock;

/// An element that takes less than this is not worth the waking of two threads.
constexpr std::chrono::microseconds kWorthAThread{300};
/// The first elements of a pass are slow for other reasons, such as the filling of a shuffle.
constexpr int kSlowInARow = 3;
constexpr std::chrono::milliseconds kNap{10};
/// A thread that runs Python code may be waiting for the very thread that wants it to stop.
constexpr std::chrono::seconds kLongestFarewell{2};
constexpr int64_t kAutomaticSize = 2;

std::atomic<bool> is_exiting = false;
std::atomic<int> working_threads = 0;

/// What the consumer shares with the thread.
struct Buffer {
  CursorPtr input;
  int64_t capacity = 0;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Outcome> ready;
  bool is_busy = false;  ///< Whether one of the two is drawing from `input`.
  bool has_ended = false;
  std::atomic<bool> is_dropped = false;

  /// Adds one outcome. The lock is released meanwhile.
  void draw(std::unique_lock<std::mutex>& lock, const std::function<Outcome()>& make) {
    is_busy = true;
    lock.unlock();
    Outcome outcome;
    try {
      outcome = make();
    } catch (...) {
      outcome.error = std::current_exception();
    }
    lock.lock();
    is_busy = false;
    has_ended = outcome.is_end;
    ready.push_back(std::move(outcome));
    changed.notify_all();
  }
};

void work_ahead(const std::shared_ptr<Buffer>& buffer) {
  const runtime::Team::Interrupt is_dropped = [&] { return buffer->is_dropped.load(); };
  std::unique_lock lock(buffer->mutex);
  while (true) {
    buffer->changed.wait(lock, [&] {
      return buffer->is_dropped || buffer->has_ended ||
             (!buffer->is_busy && std::ssize(buffer->ready) < buffer->capacity);
    });
    ++working_threads;
    const bool goes_on = !buffer->is_dropped && !buffer->has_ended && !is_exiting;
    if (goes_on) {
      buffer->draw(lock, [&] {
        runtime::Team team(0, &is_dropped);
        return Outcome::of(*buffer->input, {team});
      });
    }
    --working_threads;
    if (!goes_on) return;
  }
}

class Prefetch final : public Cursor {
 public:
  explicit Prefetch(const Place& place) : buffer_(std::make_shared<Buffer>()) {
    buffer_->capacity = place.integer(0) < 0 ? kAutomaticSize : place.integer(0);
    buffer_->input = place.open_input();
  }
  Prefetch(const Prefetch&) = delete;
  Prefetch& operator=(const Prefetch&) = delete;

  ~Prefetch() override {
    // In the child of a fork, the lost thread's reference keeps the buffer from being destroyed.
    if (generation_ != fork_generation()) return;
    const runtime::Resting resting;
    CursorPtr input;
    std::deque<Outcome> ready;
    std::unique_lock lock(buffer_->mutex);
    buffer_->is_dropped = true;
    buffer_->changed.notify_all();
    if (buffer_->changed.wait_for(lock, kLongestFarewell, [&] { return !buffer_->is_busy; })) {
      input.swap(buffer_->input);
      ready.swap(buffer_->ready);
    }
  }

  bool next(Element& element, Demand demand) override {
    if (generation_ == 0) return next_without_thread(element, demand);
    if (generation_ != fork_generation()) {
      fail(ErrorCode::FailedPrecondition,
           "this iterator was prefetching when the process forked; make a new one in the child");
    }
    return take(demand).deliver(element);
  }

 private:
  bool next_without_thread(Element& element, Demand demand) {
    const Clock::time_point start = Clock::now();
    if (!buffer_->input->next(element, demand)) return false;
    slow_ = Clock::now() - start > kWorthAThread ? slow_ + 1 : 0;
    if (slow_ == kSlowInARow && buffer_->capacity > 0 && demand.workers.threads() > 1)
      start_thread();
    return true;
  }

  void start_thread() {
    try {
      std::thread(work_ahead, buffer_).detach();
      generation_ = fork_generation();
    } catch (const std::system_error&) {
      buffer_->capacity = 0;  // The consumer makes every element itself.
    }
  }

  Outcome take(Demand demand) {
    Buffer& buffer = *buffer_;
    while (true) {
      std::unique_lock lock(buffer.mutex);
      if (buffer.ready.empty() && !buffer.is_busy) {
        buffer.draw(lock, [&] { return Outcome::of(*buffer.input, demand); });
      }
      if (!buffer.ready.empty()) {
        Outcome outcome = std::move(buffer.ready.front());
        buffer.ready.pop_front();
        buffer.changed.notify_all();
        return outcome;
      }
      {
        const runtime::Resting resting;
        buffer.changed.wait_for(lock, kNap, [&] { return !buffer.ready.empty(); });
        lock.unlock();
      }
      demand.workers.poll();
    }
  }

  std::shared_ptr<Buffer> buffer_;
  int slow_ = 0;
  uint32_t generation_ = 0;  ///< That of the process which started the thread, or zero.
};

}  // namespace

CursorPtr open_prefetch(const Place& place) { return std::make_unique<Prefetch>(place); }

void stop_prefetching() {
  is_exiting = true;
  const Clock::time_point limit = Clock::now() + kLongestFarewell;
  while (working_threads > 0 && Clock::now() < limit) std::this_thread::sleep_for(kNap);
}

}  // namespace headrace::data
