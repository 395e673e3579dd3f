#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <random>

#include "base/error.h"
#include "hotspots/sampler.h"
#include "observe/text.h"

namespace headrace::hotspots {
namespace {

int status_number(int tid, std::string_view key) {
  return static_cast<int>(
      leading_number(line_after(read_text(fmt::format("/proc/{}/status", tid)), key)));
}

[[noreturn]] void refuse(int pid, int error) {
  const uint64_t scope = leading_number(read_text("/proc/sys/kernel/yama/ptrace_scope"));
  std::string advice =
      "It needs a target of the same user, and in a container `--cap-add SYS_PTRACE` or a seccomp "
      "profile that allows it";
  if (const int tracer = status_number(pid, "TracerPid:")) {
    advice = fmt::format("Process {} is tracing the target already", tracer);
  } else if (scope > 0) {
    advice += fmt::format("; kernel.yama.ptrace_scope is {}, and 0 allows it", scope);
  }
  fail(ErrorCode::PermissionDenied, "ptrace: {}. {}", std::strerror(error), advice);
}

class PtraceSampler final : public Sampler {
 public:
  PtraceSampler(const Target& target, Recorder& recorder)
      : recorder_(recorder), period_(1.0 / recorder.recording().rate), started_(!target.launched) {
    for (int pid : target.launched ? std::vector{target.pid} : family_of(target.pid)) {
      const int error = seize(pid);
      if (error != 0 && pid == target.pid) refuse(pid, error);
    }
  }

  double advance(double now) override {
    constexpr double kShareOfACore = 0.1;
    if (now < next_round_) return next_round_;
    const double cost_before = own_cpu_seconds();
    for (auto& [tid, tracee] : tracees_) {
      if (!started_ || tracee.interrupted) continue;
      const auto state = thread_state(tracee.pid, tid);
      if (state) recorder_.thread(tracee.pid, tid).name = state->name;
      tracee.interrupted = state && state->state == 'R' && ptrace(PTRACE_INTERRUPT, tid, 0, 0) == 0;
    }
    // Uneven gaps keep the samples from falling into step with the target.
    const double gap = std::max(period_, (own_cpu_seconds() - cost_before) / kShareOfACore);
    return next_round_ = now + gap * std::uniform_real_distribution(0.5, 1.5)(random_);
  }

  void on_status(int tid, int status) override {
    if (!WIFSTOPPED(status)) {
      tracees_.erase(tid);
      return;
    }
    Tracee& tracee = find_tracee(tid);
    const bool wanted = std::exchange(tracee.interrupted, false);
    const int event = status >> 16;
    const int signal = WSTOPSIG(status);
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP) {
      ptrace(PTRACE_LISTEN, tid, 0, 0);  // Job control has stopped it, until a SIGCONT.
    } else if (event == PTRACE_EVENT_STOP && wanted) {
      sample_and_resume(tid, tracee);
    } else {
      if (event == PTRACE_EVENT_EXEC) on_exec(tid);
      ptrace(PTRACE_CONT, tid, 0, event == 0 ? signal : 0);
    }
  }

 private:
  struct Tracee {
    int pid = 0;
    double cpu_seconds = 0;  ///< At its last sample.
    double mapped_at = 0;    ///< Of a main thread: when the process's mappings were read.
    double started_at = 0;   ///< Of a main thread: when it last called exec.
    bool interrupted = false;
  };

  /// Returns the error if no thread of the process could be seized.
  int seize(int pid) {
    constexpr long kOptions =
        PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC;
    const size_t before = tracees_.size();
    int error = ESRCH;
    // A thread that is not yet seized may start another.
    for (size_t known = SIZE_MAX; std::exchange(known, tracees_.size()) != tracees_.size();) {
      for (int tid : threads_of(pid)) {
        if (tracees_.contains(tid)) continue;
        if (ptrace(PTRACE_SEIZE, tid, 0, kOptions) != 0) {
          error = errno;
          continue;
        }
        tracees_[tid] = {pid, thread_cpu_seconds(pid, tid)};
        recorder_.thread(pid, tid);
      }
    }
    if (tracees_.size() == before) return error;
    if (started_) recorder_.reload(pid);
    return 0;
  }

  /// A new thread or process shows itself by stopping.
  Tracee& find_tracee(int tid) {
    const auto [place, added] = tracees_.try_emplace(tid);
    if (added) {
      const int group = status_number(tid, "Tgid:");
      const int pid = place->second.pid = group > 0 ? group : tid;
      const int parent = pid == tid ? status_number(tid, "PPid:") : 0;
      if (recorder_.processes().contains(parent)) recorder_.on_fork(parent, pid);
      recorder_.thread(pid, tid);
    }
    return place->second;
  }

  void on_exec(int pid) {
    // The other threads are gone, and the one that called exec has taken the process's number.
    std::erase_if(tracees_,
                  [&](const auto& entry) { return entry.second.pid == pid && entry.first != pid; });
    tracees_[pid].cpu_seconds = thread_cpu_seconds(pid, pid);
    recorder_.on_exec(pid, thread_state(pid, pid).value_or(ThreadState()).name);
    recorder_.reload(pid);
    tracees_[pid].mapped_at = 0;  // Its libraries are still to come.
    tracees_[pid].started_at = seconds_now();
    started_ = true;
  }

  size_t copy_stack(int tid, uint64_t from) {
    // A read that runs off the stack keeps the pieces before the one that failed.
    constexpr uint64_t kPage = 4096;
    std::array<iovec, kStackBytes / kPage> pieces{};
    for (iovec& piece : pieces) {
      piece = {reinterpret_cast<void*>(from), kPage - from % kPage};
      from += piece.iov_len;
    }
    const iovec copy{stack_.data(), stack_.size()};
    return std::max<ssize_t>(process_vm_readv(tid, &copy, 1, pieces.data(), pieces.size(), 0), 0);
  }

  void sample_and_resume(int tid, Tracee& tracee) {
    constexpr double kMappingsLast = 0.25;
    Sample sample{tracee.pid, tid, seconds_now()};
    const bool readable = read_registers(tid, sample.registers, sample.in_kernel);
    if (readable)
      sample.stack = {stack_.data(), copy_stack(tid, sample.registers.values[kStackPointer])};
    // A thread can be runnable without running, so a sample is weighed by the CPU time used.
    const double cpu_seconds = thread_cpu_seconds(tracee.pid, tid);
    const auto leader = tracees_.find(tracee.pid);
    Tracee& main_thread = leader != tracees_.end() ? leader->second : tracee;
    double& mapped_at = main_thread.mapped_at;
    // A young process is still loading libraries, which its callers' frames may lie in.
    const double lasts = std::min(kMappingsLast, (mapped_at - main_thread.started_at) / 4);
    const bool unmapped = readable && !recorder_.process(tracee.pid).space.has(sample.registers.pc);
    ptrace(PTRACE_CONT, tid, 0, 0);

    if (unmapped || sample.time > mapped_at + lasts) {
      recorder_.reload(tracee.pid);
      mapped_at = sample.time;
    }
    if (cpu_seconds <= tracee.cpu_seconds) return;
    sample.seconds = cpu_seconds - std::exchange(tracee.cpu_seconds, cpu_seconds);
    recorder_.on_sample(sample);
  }

  Recorder& recorder_;
  double period_, next_round_ = 0;
  bool started_;
  std::map<int, Tracee> tracees_;
  std::vector<uint8_t> stack_ = std::vector<uint8_t>(kStackBytes);
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace

std::unique_ptr<Sampler> make_ptrace_sampler(const Target& target, Recorder& recorder) {
  return std::make_unique<PtraceSampler>(target, recorder);
}

}  // namespace headrace::hotspots
