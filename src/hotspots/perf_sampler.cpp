#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "hotspots/sampler.h"
#include "platform/perf_events.h"

namespace headrace::hotspots {
namespace {

[[noreturn]] void refuse(int error) {
  const int level = platform::PerfEvents::paranoia();
  const bool paranoid = level > 2;
  fail(ErrorCode::PermissionDenied, "perf_event_open: {}. {}", std::strerror(error),
       error == EMFILE ? "Raise the limit on open files (ulimit -n)"
       : paranoid      ? fmt::format("kernel.perf_event_paranoid is {}; allow it with `sysctl "
                                          "kernel.perf_event_paranoid=2`",
                                     level)
                       : "It needs kernel.perf_event_paranoid of 2 or less, a target of the same "
                         "user, and in a container `--cap-add PERFMON` or a seccomp profile that "
                         "allows it");
}

class PerfSampler final : public Sampler, platform::PerfListener {
 public:
  PerfSampler(const Target& target, Recorder& recorder)
      : recorder_(recorder),
        period_(1.0 / recorder.recording().rate),
        events_({period_, perf_register_mask(), kStackBytes, target.launched}) {
    std::vector<std::pair<int, int>> threads;
    for (int pid : target.launched ? std::vector{target.pid} : family_of(target.pid)) {
      for (int tid : threads_of(pid)) threads.emplace_back(pid, tid);
    }
    for (const auto& [pid, tid] : threads) {
      // A thread may have ended, and a child may not be ours to see.
      const int error = events_.watch(tid);
      if (error == EMFILE || (error != 0 && error != ESRCH && pid == target.pid)) refuse(error);
    }
    if (events_.is_empty()) refuse(ESRCH);
    const size_t capacity = events_.map_buffers();
    if (capacity == 0) {
      fail(ErrorCode::PermissionDenied,
           "perf_event_open: cannot lock memory for samples. Raise kernel.perf_event_mlock_kb "
           "or ulimit -l");
    }
    gap_ = std::min(0.05, period_ * static_cast<double>(capacity) / 4);
    if (!events_.samples_kernel()) {
      recorder_.recording().notes.emplace_back(
          "Time in the kernel is left out; `sysctl kernel.perf_event_paranoid=1` lets it be "
          "sampled.");
    }
    for (const auto& [pid, tid] : threads) {
      if (!target.launched && tid == pid) recorder_.reload(pid);
      recorder_.thread(pid, tid);
    }
  }

  double advance(double now) override {
    events_.read_until(now, *this);
    return now + gap_;
  }

 private:
  void on_sample(const PerfListener::Sample& taken) override {
    hotspots::Sample sample{taken.pid, taken.tid, taken.time, period_, taken.in_kernel};
    if (!taken.registers.empty()) sample.registers = registers_from_perf(taken.registers);
    sample.stack = taken.stack;
    recorder_.on_sample(sample);
  }

  void on_map(int pid, const Mapping& mapping) override {
    recorder_.on_map(pid,
                     {mapping.begin, mapping.end, mapping.offset, mapping.inode, mapping.path});
  }

  void on_name(int pid, int tid, const std::string& name, bool is_exec) override {
    if (is_exec) recorder_.on_exec(pid, name);
    recorder_.thread(pid, tid).name = name;
  }

  void on_start(int parent_pid, int pid, int tid) override {
    if (pid != parent_pid) recorder_.on_fork(parent_pid, pid);
    recorder_.thread(pid, tid);
  }

  void on_loss(int64_t records) override {
    recorder_.recording().lost_samples += records;
    // Mappings may have been lost with the samples.
    for (const auto& [pid, process] : recorder_.processes()) recorder_.reload(pid);
  }

  Recorder& recorder_;
  double period_, gap_ = 0;
  platform::PerfEvents events_;
};

}  // namespace

std::unique_ptr<Sampler> make_perf_sampler(const Target& target, Recorder& recorder) {
  return std::make_unique<PerfSampler>(target, recorder);
}

}  // namespace headrace::hotspots
