#include "hotspots/session.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <thread>

#include "base/error.h"
#include "hotspots/monitor.h"
#include "hotspots/sampler.h"
#include "observe/text.h"

namespace headrace::hotspots {
namespace {

constexpr std::array kPerfMapVariables = {"PYTHONPERFSUPPORT", "HEADRACE_PERF_MAP"};

/// Holds back the signals that the session waits for.
class Signals {
 public:
  Signals() {
    sigemptyset(&held_);
    for (int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT}) sigaddset(&held_, signal);
    pthread_sigmask(SIG_BLOCK, &held_, &old_mask_);
    old_child_action_ = std::signal(SIGCHLD, SIG_DFL);  // Ignoring it would lose the exit status.
  }
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals() {
    while (wait(0).si_signo != 0) continue;
    restore();
  }

  void restore() const {
    (void)std::signal(SIGCHLD, old_child_action_);
    pthread_sigmask(SIG_SETMASK, &old_mask_, nullptr);
  }

  /// The next signal, or one numbered 0 after `seconds`.
  siginfo_t wait(double seconds) const {
    double whole = 0;
    const double fraction = std::modf(std::max(seconds, 0.0), &whole);
    const timespec timeout{static_cast<time_t>(whole), static_cast<long>(fraction * 1e9)};
    siginfo_t info{};
    if (sigtimedwait(&held_, &info, &timeout) < 0) info.si_signo = 0;
    return info;
  }

 private:
  sigset_t held_{}, old_mask_{};
  sighandler_t old_child_action_;
};

std::pair<Descriptor, Descriptor> make_pipe(int flags) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | flags) != 0) {
    fail(ErrorCode::ResourceExhausted, "cannot make a pipe: {}", std::strerror(errno));
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

/// A command that is forked, and waits for `start` so that a sampler can be set up first.
class Child {
 public:
  Child(const Options& options, const Signals& signals) : program_(options.command.front()) {
    std::vector<char*> arguments;
    arguments.reserve(options.command.size() + 1);
    for (const std::string& word : options.command)
      arguments.push_back(const_cast<char*>(word.c_str()));
    arguments.push_back(nullptr);
    auto [gate, opener] = make_pipe(0);
    auto [errors, error_sink] = make_pipe(O_NONBLOCK);
    pid_ = fork();
    if (pid_ < 0)
      fail(ErrorCode::ResourceExhausted, "cannot start {}: {}", program_, std::strerror(errno));
    if (pid_ == 0) {
      close(opener.release());
      char go = 0;
      if (read(gate.get(), &go, 1) != 1) _exit(127);
      for (const char* name : kPerfMapVariables) {
        if (options.perf_maps) setenv(name, "1", 0);
      }
      signals.restore();
      execvp(arguments.front(), arguments.data());
      const int error = errno;
      _exit(write(error_sink.get(), &error, sizeof error) > 0 ? 127 : 126);
    }
    opener_ = std::move(opener);
    errors_ = std::move(errors);
  }

  int pid() const { return pid_; }

  void start() {
    if (write(opener_.get(), "!", 1) != 1)
      fail("cannot start {}: {}", program_, std::strerror(errno));
  }
  /// Makes it end without running, unless it has been started.
  void abandon() { opener_ = Descriptor(); }

  /// Throws if the program could not be executed.
  void check() const {
    int error = 0;
    if (read(errors_.get(), &error, sizeof error) != sizeof error) return;
    fail(error == ENOENT ? ErrorCode::NotFound : ErrorCode::PermissionDenied, "cannot run {}: {}",
         program_, std::strerror(error));
  }

 private:
  std::string program_;
  int pid_ = 0;
  Descriptor opener_, errors_;
};

std::unique_ptr<Sampler> make_sampler(SamplerChoice choice, const Target& target,
                                      Recorder& recorder) {
  Recording& recording = recorder.recording();
  std::string refusal;
  try {
    recording.sampler = "perf";
    if (choice != SamplerChoice::Ptrace) return make_perf_sampler(target, recorder);
  } catch (const Error& error) {
    if (choice == SamplerChoice::Perf) throw;
    refusal = error.what();
    recording.notes.push_back(
        fmt::format("Sampled with ptrace, which slows the target more. {}.", refusal));
  }
  try {
    recording.sampler = "ptrace";
    return make_ptrace_sampler(target, recorder);
  } catch (const Error& error) {
    if (refusal.empty()) throw;
    fail(error.code(), "this system allows neither way of sampling; one is enough.\n  {}.\n  {}.",
         refusal, error.what());
  }
}

int shell_status(int status) {
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

/// Passes on a signal that was sent to us alone. The terminal sends its own to the target too.
void forward(const siginfo_t& signal, int pid) {
  if (signal.si_code != SI_KERNEL) kill(pid, signal.si_signo);
}

bool is_request_to_end(const siginfo_t& signal) {
  return signal.si_signo != 0 && signal.si_signo != SIGCHLD;
}

/// Hands the sampler what has happened to its threads, and notes the end of the target.
void collect_statuses(const Target& target, Sampler& sampler, Recording& recording) {
  constexpr int kMostAtOnce = 256;  // A target that signals itself never runs out of them.
  for (int i = 0; i < kMostAtOnce; ++i) {
    int status = 0;
    const int tid = waitpid(-1, &status, __WALL | WNOHANG);
    if (tid <= 0) return;
    sampler.on_status(tid, status);
    if (tid == target.pid && !WIFSTOPPED(status)) recording.exit_status = shell_status(status);
  }
  (void)raise(SIGCHLD);
}

void sample(const Options& options, const Target& target, Sampler& sampler, Recorder& recorder,
            const Signals& signals) {
  constexpr double kDoubleInterrupt = 2;
  Monitor monitor(recorder);
  const double deadline = options.duration > 0 ? seconds_now() + options.duration : HUGE_VAL;
  double last_interrupt = -HUGE_VAL;
  for (bool stop = false;;) {
    collect_statuses(target, sampler, recorder.recording());
    const double now = seconds_now();
    stop |= now >= deadline || recorder.recording().exit_status ||
            (!target.launched && !is_alive(target.pid));
    // Before the sampler, which may stop the threads that are running.
    monitor.poll(now);
    const double next = sampler.advance(now);
    if (stop) break;
    const siginfo_t signal = signals.wait(std::min(next, deadline) - seconds_now());
    if (!is_request_to_end(signal)) continue;
    // A command decides for itself whether to end. Asking twice gets the report regardless.
    if (target.launched) forward(signal, target.pid);
    stop = !target.launched || now < std::exchange(last_interrupt, now) + kDoubleInterrupt;
  }
  monitor.finish();
}

int wait_for(int pid, const Signals& signals) {
  for (int status = 0;;) {
    const int result = waitpid(pid, &status, WNOHANG);
    if (result < 0) return 1;
    if (result == pid && !WIFSTOPPED(status)) return shell_status(status);
    const siginfo_t signal = signals.wait(1);
    if (is_request_to_end(signal)) forward(signal, pid);
  }
}

std::string command_of(int pid) {
  std::string words = read_text(fmt::format("/proc/{}/cmdline", pid));
  std::replace(words.begin(), words.end(), '\0', ' ');
  return std::string(trimmed(words));
}

/// Attaching takes a descriptor for each thread on each CPU.
void allow_many_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

int profile_target(const Options& options, const std::function<void(const Recording&)>& report) {
  require(options.rate > 0, "the sampling rate must be positive");
  const Signals signals;
  std::optional<Child> child;
  Target target{options.pid, !options.command.empty()};
  if (target.launched) {
    target.pid = child.emplace(options, signals).pid();
  } else {
    const std::string status = read_text(fmt::format("/proc/{}/status", options.pid));
    target.pid = static_cast<int>(leading_number(line_after(status, "Tgid:")));
    if (!is_alive(target.pid)) fail(ErrorCode::NotFound, "there is no process {}", options.pid);
  }
  allow_many_files();  // After the fork, so that the command keeps its own limit.

  const bool own_maps = target.launched && options.perf_maps &&
                        std::none_of(kPerfMapVariables.begin(), kPerfMapVariables.end(),
                                     [](const char* name) { return std::getenv(name) != nullptr; });
  Recorder recorder(options.rate, own_maps);
  recorder.recording().command =
      target.launched ? observe::joined_text(options.command, " ") : command_of(target.pid);

  // When a tracing thread ends, the kernel resumes everything that it traced.
  std::exception_ptr failure;
  std::thread([&] {
    try {
      const std::unique_ptr<Sampler> sampler = make_sampler(options.sampler, target, recorder);
      if (child) child->start();
      sample(options, target, *sampler, recorder, signals);
    } catch (...) {
      failure = std::current_exception();
    }
  }).join();
  if (child) child->abandon();

  std::optional<int> status = recorder.recording().exit_status;
  try {
    if (failure) std::rethrow_exception(failure);
    if (child) child->check();
    report(std::move(recorder).finish());
  } catch (...) {
    if (child && !status) wait_for(target.pid, signals);
    throw;
  }
  if (!child) return 0;
  return status ? *status : wait_for(target.pid, signals);
}

}  // namespace headrace::hotspots
