#include "base/termination.h"

#include <pthread.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <ctime>
#include <utility>

namespace headrace {
namespace {

constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

// A thread counts itself and then looks at the flag. The handler sets the flag and then looks at
// the count. So at least one of them sees the other.
constinit std::atomic<int> delaying_threads = 0;
constinit std::atomic<bool> is_ending = false;
constinit thread_local int own_delays = 0;

/// The list of temporary paths changes only under this mutex and a TerminationDelay.
constinit std::mutex list_mutex;
constinit TemporaryPath* first_path = nullptr;

sigset_t ending_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : kSignals) sigaddset(&signals, signal);
  return signals;
}

// It never runs on a thread that is in a delay, since such a thread blocks the signals.
void clean_up_and_end(int signal) {
  is_ending = true;
  constexpr timespec kMillisecond{.tv_sec = 0, .tv_nsec = 1'000'000};
  while (delaying_threads > 0) nanosleep(&kMillisecond, nullptr);
  TemporaryPath::remove_all();

  // The parent must see that the signal ended the process, or a shell's loop would go on.
  (void)std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  pthread_sigmask(SIG_UNBLOCK, &only, nullptr);
  (void)std::raise(signal);
  _exit(128 + signal);  // The first process of a container survives its own signal.
}

}  // namespace

void clean_up_on_termination() {
  struct sigaction wanted{};
  wanted.sa_handler = clean_up_and_end;
  wanted.sa_mask = ending_signals();
  for (const int signal : kSignals) {
    struct sigaction present{};
    if (sigaction(signal, nullptr, &present) == 0 && present.sa_handler == SIG_DFL) {
      sigaction(signal, &wanted, nullptr);
    }
  }
}

TerminationDelay::TerminationDelay() {
  if (own_delays++ > 0) return;
  const sigset_t signals = ending_signals();
  pthread_sigmask(SIG_BLOCK, &signals, &saved_mask_);
  ++delaying_threads;
  if (!is_ending) return;
  --delaying_threads;
  while (true) pause();
}

TerminationDelay::~TerminationDelay() {
  if (--own_delays > 0) return;
  --delaying_threads;
  pthread_sigmask(SIG_SETMASK, &saved_mask_, nullptr);
}

TemporaryPath::TemporaryPath(std::string path) : path_(std::move(path)) {
  const TerminationDelay delay;
  const std::lock_guard lock(list_mutex);
  // In the child of a fork, the paths of the parent lie on the stacks of threads that are gone.
  if (first_path != nullptr && first_path->generation_ != generation_) first_path = nullptr;
  next_ = std::exchange(first_path, this);
}

TemporaryPath::~TemporaryPath() {
  const TerminationDelay delay;
  unlink(path_.c_str());
  const std::lock_guard lock(list_mutex);
  TemporaryPath** link = &first_path;
  while (*link != nullptr && *link != this) link = &(*link)->next_;
  if (*link == this) *link = next_;
}

void TemporaryPath::remove_all() {
  for (const TemporaryPath* entry = first_path; entry != nullptr; entry = entry->next_) {
    if (entry->generation_ == fork_generation()) unlink(entry->path_.c_str());
  }
}

}  // namespace headrace
