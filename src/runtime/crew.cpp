#include "runtime/crew.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <csignal>
#include <exception>
#include <utility>

#include "platform/threads.h"
#include "runtime/float_mode.h"

namespace headrace::runtime {
namespace {

constexpr auto kRelaxed = std::memory_order_relaxed;

constexpr size_t kStackBytes = size_t{16} << 20;
constexpr int kSpinsPerClockRead = 32;
/// An idle worker offers its CPU to other threads this often.
constexpr int64_t kYieldInterval = 50 * kMicrosecond;
/// A helper that is later than this has probably lost its CPU, and could use the owner's.
constexpr int64_t kOwnerSpin = 300 * kMicrosecond;
/// Waking the workers pays once about 40 µs of work is at hand.
constexpr double kWakeCycles = 1.2e5;
/// On a crowded machine, only jobs of about a millisecond are worth the risk of a stalled helper.
constexpr double kCrowdedCycles = 3e6;

/// Workers sleep in 32 groups, so that one system call wakes only as many as a job needs.
uint32_t group_of(int index) {
  return uint32_t{1} << (index < 16 ? index : std::min(31, 16 + (index - 16) / 8));
}

/// Takes the last share that has no owner, or returns zero.
int join_any(Job& job, const Job::View& view) {
  for (int share = view.shares - 1; share > 0; --share) {
    if (job.join(view, share)) return share;
  }
  return 0;
}

/// Keeps signals that are meant for the program away from the threads started in its scope.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGPROF}) {
      sigdelset(&blocked, own);
    }
    pthread_sigmask(SIG_SETMASK, &blocked, &saved_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

 private:
  sigset_t saved_{};
};

}  // namespace

struct Crew::Worker {
  int index = 0;
  CpuList cpus;
  pthread_t thread{};
  std::atomic<bool> stop{false};
  std::shared_ptr<Worker> self;  ///< The thread's own reference, until it starts.
};

/// Notices that a worker gets much less CPU time than it is awake for, as when other processes want
/// the same cores, and marks the machine as crowded for a time that grows while this lasts.
class Crew::LoadMeter {
 public:
  explicit LoadMeter(std::atomic<int64_t>& crowded_until) : crowded_until_(crowded_until) {}

  void resume(int64_t now) { last_ = now; }
  void advance(int64_t now) {
    awake_ += now - std::exchange(last_, now);
    if (awake_ < kWindow) return;
    const int64_t before = std::exchange(cpu_, read_clock(CLOCK_THREAD_CPUTIME_ID));
    const bool starved = (cpu_ - before) * 10 < std::exchange(awake_, 0) * 6;
    if (!starved && strikes_ > 1) crowded_until_.store(0, kRelaxed);
    strikes_ = starved ? std::min(strikes_ + 1, kMostStrikes) : 0;
    if (strikes_ > 1) crowded_until_.store(now + (kWindow << strikes_), kRelaxed);
  }

 private:
  static constexpr int64_t kWindow = 20 * kMillisecond;
  static constexpr int kMostStrikes = 6;

  std::atomic<int64_t>& crowded_until_;
  int64_t last_ = precise_time();
  int64_t cpu_ = read_clock(CLOCK_THREAD_CPUTIME_ID);
  int64_t awake_ = 0;
  int strikes_ = 0;
};

ThreadState& this_thread() {
  thread_local constinit ThreadState state;
  return state;
}

void prepare_to_throw() {
  // The function is pure, so a result that nothing used would let the compiler drop the call.
  [[maybe_unused]] const volatile int in_flight = std::uncaught_exceptions();
  this_thread().can_throw = true;
}

Crew& Crew::instance() {
  // Never destroyed, since workers may outlive `main`. Unused jobs cost no memory.
  union Immortal {
    constexpr Immortal() : crew() {}
    ~Immortal() {}  // NOLINT(modernize-use-equals-default)
    Crew crew;
  };
  static constinit Immortal immortal;
  return immortal.crew;
}

void Crew::configure(const Budget& budget, const CpuList& cpus) {
  const int available = static_cast<int>(cpus.size());
  CpuList places;
  if (budget.pinning != Pinning::None) {
    places = place_threads(group_by_core(cpus), budget.threads, budget.pinning);
  }
  stop_workers(places == places_ ? budget.threads - 1 : 0);
  places_ = std::move(places);
  started_.store(worker_count() == budget.threads - 1);
  branches_.store(budget.branches);
  forced_.store(budget.forced);
  take_turns_.store(!budget.forced && budget.threads < available);
  spin_.store(budget.threads > available ? 0 : budget.spin);
  crowded_until_.store(0);
  permitted_.fetch_add(budget.threads - std::max(1, threads_.load()));
  threads_.store(budget.threads);
}

void Crew::forget_threads() {
  workers_.clear();
  for (int i = 0; i < jobs_used_.load(); ++i) jobs_[i].abandon();
  threads_.store(0);
  permitted_.store(0);
  started_.store(false);
  sleeping_groups_.store(0);
  callers_.store(this_thread().teams > 0 ? 1 : 0);
  queued_.store(0);
  std::construct_at(&queue_);
}

void Crew::start_workers() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || started_.load()) return;
  const CpuList cpus = allowed_cpus();
  const SignalsBlocked blocked;
  const auto entry = [](void* argument) -> void* {
    const std::shared_ptr<Worker> worker = std::move(static_cast<Worker*>(argument)->self);
    instance().work(*worker);
    return nullptr;
  };
  workers_.reserve(threads());
  while (worker_count() < threads() - 1) {
    auto worker = std::make_shared<Worker>();
    worker->index = worker_count();
    worker->cpus = places_.empty() ? cpus : CpuList{places_[worker->index + 1]};
    worker->self = worker;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, kStackBytes);
    const int error = pthread_create(&worker->thread, &attributes, entry, worker.get());
    pthread_attr_destroy(&attributes);
    if (error != 0) {  // The threads that exist take over the missing ones' shares.
      worker->self.reset();
      break;
    }
    platform::name_thread(worker->thread, fmt::format("headrace-{}", worker->index + 1));
    workers_.push_back(std::move(worker));
  }
  started_.store(true);
}

void Crew::stop_workers(size_t keep) {
  if (workers_.size() <= keep) return;
  for (size_t i = keep; i < workers_.size(); ++i) workers_[i]->stop.store(true);
  alarm_.fetch_add(1);
  wake(alarm_);
  // A worker inside a chunk may be waiting for this very thread, so it is left to end by itself.
  const int64_t limit = read_clock(CLOCK_REALTIME) + 200 * kMillisecond;
  const timespec deadline{.tv_sec = limit / kSecond, .tv_nsec = limit % kSecond};
  for (; workers_.size() > keep; workers_.pop_back()) {
    const pthread_t thread = workers_.back()->thread;
    if (!platform::join_by(thread, deadline)) pthread_detach(thread);
  }
}

bool Crew::crowded() const {
  const int64_t until = crowded_until_.load(kRelaxed);
  return until != 0 && !forced_.load(kRelaxed) && coarse_time() < until;
}

void Crew::work(Worker& worker) {
  platform::set_affinity(0, worker.cpus);
  set_float_mode(kComputeFloatMode);
  this_thread() = {.teams = 1, .jobs = 1};
  prepare_to_throw();
  Headers seen{};
  LoadMeter meter(crowded_until_);
  int64_t idle_since = precise_time();
  int64_t last_yield = idle_since;
  while (!worker.stop.load(kRelaxed)) {
    bool wanted = false;
    for (int spin = 0; spin < kSpinsPerClockRead && !wanted; ++spin) {
      wanted = help_any(worker.index, seen);
      if (!wanted) spin_once();
    }
    const int64_t now = precise_time();
    meter.advance(now);
    if (wanted) {
      idle_since = last_yield = now;
    } else if (now - idle_since >= spin_.load(kRelaxed) || crowded() ||
               worker.index >= permitted_.load(kRelaxed)) {
      sleep(worker, seen);
      idle_since = last_yield = precise_time();
      meter.resume(idle_since);
    } else if (now - last_yield >= kYieldInterval) {
      sched_yield();
      last_yield = now;
    }
  }
}

// With one job at a time, a worker always takes the same share, whose data its cache still holds.
// With several, it takes any share that is free.
bool Crew::help_any(int index, Headers& seen) {
  const int permitted = permitted_.load(kRelaxed);
  if (index >= permitted) return false;
  bool wanted = false;
  for (int i = 0, used = jobs_used_.load(kRelaxed); i < used; ++i) {
    Job& job = jobs_[i];
    const uint64_t header = job.header();
    if (header == std::exchange(seen[i], header)) continue;
    const Job::View view = job.view(header);
    const bool at_home = index + 1 < view.shares;
    int share = at_home && job.join(view, index + 1) ? index + 1 : 0;
    if (share == 0 && (i > 0 || permitted < threads() - 1)) share = join_any(job, view);
    if (share != 0) job.help(view, share, permitted_, index);
    wanted |= at_home || share != 0;
  }
  return wanted;
}

bool Crew::help_nested(const Workers& team, const Job& outer, Headers& seen) {
  bool helped = false;
  for (int i = 0, used = jobs_used_.load(kRelaxed); i < used; ++i) {
    Job& job = jobs_[i];
    if (&job == &outer) continue;
    const uint64_t header = job.header();
    if (header == std::exchange(seen[i], header)) continue;
    const Job::View view = job.view(header);
    if (const int share = view.team == &team ? join_any(job, view) : 0) {
      job.help(view, share, permitted_, -kMaxThreads);
      helped = true;
    }
  }
  return helped;
}

// A worker announces its sleep and then looks for jobs; an owner starts its job and then looks for
// sleepers. So at least one of them sees the other.
void Crew::sleep(const Worker& worker, const Headers& seen) {
  const uint32_t alarm = alarm_.load();
  sleeping_groups_.fetch_or(group_of(worker.index));
  if (worker.stop.load()) return;
  if (worker.index < permitted_.load()) {
    for (int i = 0, used = jobs_used_.load(); i < used; ++i) {
      if (jobs_[i].header() != seen[i]) return;
    }
  }
  sleep_in(alarm_, alarm, group_of(worker.index));
}

void Crew::wake_workers(int count) {
  const uint32_t last = group_of(count - 1);
  const uint32_t groups = sleeping_groups_.load() & (last | (last - 1));
  if (groups == 0) return;
  sleeping_groups_.fetch_and(~groups);
  alarm_.fetch_add(1);
  wake(alarm_, groups);
}

bool Crew::worth_sharing(ThreadState& thread, double total_cycles) {
  if (total_cycles < kCrowdedCycles && crowded()) return false;
  const bool awake = started_.load(kRelaxed) && (sleeping_groups_.load(kRelaxed) & 1) == 0;
  if (awake || total_cycles >= kWakeCycles || forced_.load(kRelaxed)) return true;
  // A run of small jobs is worth waking for, provided that the workers then stay awake.
  const int64_t now = precise_time();
  if (now - std::exchange(thread.unshared_time, now) > spin_.load(kRelaxed)) {
    thread.unshared_cycles = 0;
  }
  thread.unshared_cycles += total_cycles;
  return thread.unshared_cycles >= kWakeCycles;
}

void Crew::run(Workers& team, int shares, int64_t count, double cycles, RangeFn body) {
  ThreadState& thread = this_thread();
  const int permitted = permitted_.load(kRelaxed);
  const bool outermost = thread.jobs == 0;
  shares = std::min(shares, permitted + 1);
  // Nested jobs could take a capped team past its cap.
  if (shares < 2 || (!outermost && team.threads() < threads()) ||
      !worth_sharing(thread, cycles * static_cast<double>(count))) {
    body(0, count);
    return;
  }
  if (!started_.load(kRelaxed)) start_workers();

  int place = 0;
  while (place < kJobs && !jobs_[place].try_reserve()) ++place;
  if (place == kJobs) {
    body(0, count);
    return;
  }
  for (int used = jobs_used_.load(kRelaxed); used <= place;) {
    if (jobs_used_.compare_exchange_weak(used, place + 1)) break;
  }

  Job& job = jobs_[place];
  const Job::View view = job.start(team, shares, count, cycles, body);
  wake_workers(place == 0 && permitted == threads() - 1 ? shares - 1 : permitted);
  ++thread.jobs;
  job.lead(view, team);
  if (!job.finished()) await(job, team, outermost);
  --thread.jobs;
  job.release();
}

void Crew::await(Job& job, Workers& team, bool outermost) {
  Headers seen{};
  int64_t idle_since = 0;
  while (true) {
    const bool may_nest = outermost && jobs_used_.load(kRelaxed) > 1;
    for (int spin = 0; spin < kSpinsPerClockRead; ++spin) {
      if (job.finished()) return;
      if (may_nest && help_nested(team, job, seen)) {
        idle_since = 0;
        break;
      }
      spin_once();
    }
    job.poll(team);
    const int64_t now = precise_time();
    if (idle_since == 0) idle_since = now;
    if (now - idle_since >= std::min(spin_.load(kRelaxed), kOwnerSpin) || crowded()) {
      job.sleep(may_nest ? kMillisecond : 10 * kMillisecond);
    }
  }
}

// The first caller has its place in the budget. Each further one takes a worker's.
void Crew::enter() {
  if (take_turns_.load(kRelaxed)) {
    wait_for_turn();
  } else if (callers_.fetch_add(1) > 0) {
    permitted_.fetch_sub(1);
  }
}

void Crew::leave() {
  if (callers_.fetch_sub(1) > 1) permitted_.fetch_add(1);
  if (queued_.load() > 0) wake(callers_);
}

// With more callers than the budget, and CPUs to spare, the kernel would run them all. They queue
// instead. The head of the queue goes ahead anyway if the process is hardly computing, for those
// inside may be waiting for it, or if one long call keeps it out for seconds.
void Crew::wait_for_turn() {
  const auto try_enter = [&](bool regardless) {
    uint32_t callers = callers_.load();
    while (regardless || std::cmp_less(callers, threads())) {
      if (!callers_.compare_exchange_weak(callers, callers + 1)) continue;
      if (callers > 0) permitted_.fetch_sub(1);
      return true;
    }
    return false;
  };
  if (queued_.load() == 0 && try_enter(false)) return;

  constexpr int64_t kNap = 10 * kMillisecond;
  queued_.fetch_add(1);
  const std::lock_guard head(queue_);
  const int64_t since = precise_time();
  bool regardless = false;
  for (uint32_t callers = callers_.load(); !try_enter(regardless); callers = callers_.load()) {
    const int64_t start = precise_time();
    const int64_t cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    sleep_for(callers_, callers, kNap);
    const int64_t now = precise_time();
    const bool stalled =
        now - start >= kNap && read_clock(CLOCK_PROCESS_CPUTIME_ID) - cpu < kNap / 10;
    regardless = stalled || now - since > 2 * kSecond;
  }
  queued_.fetch_sub(1);
}

}  // namespace headrace::runtime
