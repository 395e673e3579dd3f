#pragma once

// Samples of other threads, which the kernel takes on a software clock through perf_event_open.

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace headrace::platform {

/// Told what the watched threads did, in the order in which they did it.
class PerfListener {
 public:
  struct Sample {
    int pid, tid;
    double time;  ///< In seconds, on CLOCK_MONOTONIC.
    bool in_kernel;
    std::span<const uint64_t> registers;  ///< Those of the mask, lowest bit first, or none.
    std::span<const uint8_t> stack;
  };
  struct Mapping {
    uint64_t begin, end, offset, inode;
    std::string path;
  };

  virtual ~PerfListener() = default;
  virtual void on_sample(const Sample& sample) = 0;
  /// The process has mapped executable memory.
  virtual void on_map(int pid, const Mapping& mapping) = 0;
  /// A thread has a new name, which is that of a new program if `is_exec`.
  virtual void on_name(int pid, int tid, const std::string& name, bool is_exec) = 0;
  /// A thread has started. It belongs to a new process unless `pid` is `parent_pid`.
  virtual void on_start(int parent_pid, int pid, int tid) = 0;
  /// So many records of any kind were dropped, because they were read too late.
  virtual void on_loss(int64_t records) = 0;
};

class PerfEvents {
 public:
  struct Options {
    double period;           ///< The seconds of a thread's CPU time between its samples.
    uint64_t register_mask;  ///< In the kernel's numbering for this architecture.
    uint32_t stack_bytes;
    bool starts_at_exec;
  };

  explicit PerfEvents(const Options& options);
  PerfEvents(const PerfEvents&) = delete;
  PerfEvents& operator=(const PerfEvents&) = delete;
  ~PerfEvents();

  /// Watches a thread, and the threads and processes that it starts. Gives zero, or the `errno` of
  /// the refusal, which is ESRCH if the thread has ended.
  int watch(int tid);
  bool is_empty() const { return events_by_cpu_.empty(); }
  /// False if this user may not sample the time that threads spend in the kernel.
  bool samples_kernel() const { return samples_kernel_; }

  /// Maps a buffer for each CPU, after the last `watch`. Gives the number of samples that one
  /// holds, or zero if too little memory may be locked.
  size_t map_buffers();
  /// Passes on the records up to that time, in seconds on CLOCK_MONOTONIC.
  void read_until(double time, PerfListener& listener);

  /// The kernel's setting perf_event_paranoid. Above 2, it refuses ordinary users.
  static int paranoia();

 private:
  class Ring;

  int open_event(int tid, int cpu) const;

  Options options_;
  bool samples_kernel_ = true;
  std::map<int, std::vector<int>> events_by_cpu_;  ///< File descriptors.
  std::vector<std::unique_ptr<Ring>> rings_;
  std::vector<uint8_t> spare_;
};

}  // namespace headrace::platform
