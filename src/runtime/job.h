#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <exception>
#include <limits>
#include <mutex>
#include <optional>

#include "base/workers.h"
#include "runtime/budget.h"
#include "runtime/waiting.h"

namespace headrace::runtime {

/// Keeps apart what different threads write. Some CPUs fetch cache lines in pairs.
constexpr size_t kApart = 128;

/// The shared state of one `parallel_for`, reused by the next and never freed.
///
/// The range is cut into one share for each thread. A thread takes shrinking chunks from the front
/// of its own share, then from the back of the others. The owner waits for items, not for threads,
/// so a thread holds the job up only while it is inside a chunk. A late thread may therefore act on
/// a job that has ended: each share carries the number of the job that last touched it, which
/// makes such a claim fail. A share with an older number is whole, so starting a job writes one
/// cache line however many threads there are.
class Job {
 public:
  /// What a thread knows of a job before it holds a chunk. It is sound once a claim succeeds.
  struct View {
    uint64_t number;
    int shares;
    int64_t count;
    int64_t least, most;  ///< Bounds on a chunk's items.
    const Workers* team;
  };

  constexpr Job() {}  // NOLINT(modernize-use-equals-default): the union needs a body.

  // For the thread that calls `parallel_for`. It owns share 0.

  bool try_reserve() {
    return !reserved_.load(std::memory_order_relaxed) &&
           !reserved_.exchange(true, std::memory_order_acquire);
  }
  View start(const Workers& team, int shares, int64_t count, double cycles, RangeFn body);
  /// Runs chunks until none is left to claim, polling `team` between them.
  void lead(const View& view, Workers& team);
  bool finished() const { return helped_.load(std::memory_order_acquire) == awaited_; }
  /// Polls `team`. What that throws stops the job, and is kept for `release`.
  void poll(Workers& team);
  /// Sleeps until the job has finished, or at most for `timeout`.
  void sleep(int64_t timeout);
  /// Frees a finished job, and throws the error of its earliest failed chunk.
  void release();

  // For other threads.

  /// Changes whenever a job starts.
  uint64_t header() const { return header_.load(); }
  View view(uint64_t header) const;
  /// Makes the calling thread the owner of `share`, unless it has one.
  bool join(const View& view, int share);
  /// Runs chunks until none is left, or until `permitted` falls to `rank` or below.
  void help(const View& view, int share, const std::atomic<int>& permitted, int rank);

  /// In the child of a fork: drops the job, whose threads are gone.
  void abandon();

 private:
  static constexpr int64_t kNever = std::numeric_limits<int64_t>::max();
  enum class End : uint8_t { Front, Back };
  struct Chunk {
    int64_t begin = 0, end = 0;
    int64_t size() const { return end - begin; }
  };
  struct alignas(kApart) Share {
    std::atomic<uint64_t> state{0};
  };

  /// Empty when the share is spent.
  Chunk claim(const View& view, int share, End end);
  void run(Chunk chunk);
  void record_error(int64_t position);
  void report(int64_t items);

  // One cache line, which the owner writes and the helpers read.
  alignas(kApart) std::atomic<uint64_t> header_{0};
  std::atomic<int64_t> count_{0}, least_{0}, most_{0};
  std::atomic<const Workers*> team_{nullptr};
  std::atomic<int64_t> skip_from_{0};  ///< Chunks from here on are counted but not run.
  union {
    char no_body_ = 0;
    RangeFn body_;  ///< Read only by a thread that holds a chunk.
  };

  alignas(kApart) std::atomic<uint64_t> helped_{0};  ///< Items done by helpers, in all jobs so far.
  Futex owner_asleep_{0};

  alignas(kApart) std::atomic<bool> reserved_{false};
  uint64_t awaited_ = 0;
  std::mutex error_mutex_;
  std::optional<std::exception_ptr> error_;
  int64_t error_position_ = 0;

  std::array<Share, kMaxThreads> shares_;
};

}  // namespace headrace::runtime
