#include "headrace/threads.h"

#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "runtime/budget.h"
#include "runtime/crew.h"
#include "runtime/pool.h"

namespace headrace {
namespace {

using runtime::Crew;

/// Guarded by the crew's mutex.
struct Configuration {
  runtime::Requests requests;
  std::vector<Setting> settings;
  std::set<std::string> warned;
};

Configuration& configuration() {
  static auto* const state = new Configuration;
  return *state;
}

// A child of `fork` has no workers, and may be given other CPUs: it chooses its budget afresh.
[[gnu::constructor]] void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] { Crew::instance().forget_threads(); });
}

void choose_again() {
  Configuration& state = configuration();
  runtime::Machine machine{.cpus = runtime::allowed_cpus(), .quota = runtime::cgroup_quota()};
  machine.cores = runtime::count_cores(machine.cpus);
  runtime::Budget budget = runtime::choose_budget(
      machine, state.requests, [](const char* name) -> const char* { return std::getenv(name); });
  for (const std::string& warning : budget.warnings) {
    if (state.warned.insert(warning).second) {
      std::fprintf(stderr, "headrace: warning: %s\n", warning.c_str());
    }
  }
  Crew::instance().configure(budget, machine.cpus);
  state.settings = std::move(budget.settings);
}

template <class Change>
void request(const Change& change) {
  const std::lock_guard lock(Crew::instance().mutex());
  change(configuration().requests);
  choose_again();
}

}  // namespace

int threads() {
  Crew& crew = Crew::instance();
  if (const int count = crew.threads()) return count;
  const std::lock_guard lock(crew.mutex());
  if (crew.threads() == 0) choose_again();
  return crew.threads();
}

void set_threads(int count, std::string_view source) {
  require(count >= 0, "the number of threads is {}, but must be positive, or 0 for the default",
          count);
  request([&](runtime::Requests& requests) {
    requests.threads = count;
    requests.threads_source = source;
    requests.limit = 0;
  });
}

void set_tensorflow_threads(int intra_op, int inter_op) {
  const std::lock_guard lock(Crew::instance().mutex());
  runtime::Requests& requests = configuration().requests;
  if (requests.intra_op == intra_op && requests.inter_op == inter_op) return;
  requests.intra_op = intra_op;
  requests.inter_op = inter_op;
  choose_again();
}

void set_cpus(std::string_view list) {
  const auto cpus = runtime::parse_cpus(list);
  if (!cpus) fail("{} is not a list of CPUs such as 0-3,8", in_quotes(list));
  const runtime::CpuList allowed = runtime::allowed_cpus();
  require(std::includes(allowed.begin(), allowed.end(), cpus->begin(), cpus->end()),
          "CPUs {} were asked for, but this process may use only {}", runtime::format_cpus(*cpus),
          runtime::format_cpus(allowed));
  request([&](runtime::Requests& requests) {
    runtime::bind_process(*cpus);
    requests.confined = true;
  });
}

std::vector<Setting> thread_settings() {
  threads();
  const std::lock_guard lock(Crew::instance().mutex());
  return configuration().settings;
}

int runtime::max_branches() {
  threads();
  return Crew::instance().branches();
}

void runtime::force_threads(int count) {
  request([&](Requests& requests) { requests.forced = count; });
}

int runtime::worker_count() {
  const std::lock_guard lock(Crew::instance().mutex());
  return Crew::instance().worker_count();
}

}  // namespace headrace

// What threadpoolctl looks for in a loaded library. No exception may reach its C callers.
extern "C" {

const char* headrace_version() noexcept { return HEADRACE_VERSION; }
int headrace_get_num_threads() noexcept { return headrace::threads(); }
void headrace_set_num_threads(int count) noexcept {
  headrace::set_threads(std::max(count, 0), "threadpoolctl");
}

// A limit lies over the other settings and leaves them as they are. Zero lifts it.
int headrace_get_thread_limit() noexcept {
  const std::lock_guard lock(headrace::Crew::instance().mutex());
  return headrace::configuration().requests.limit;
}
void headrace_set_thread_limit(int count) noexcept {
  const int limit = std::max(count, 0);
  if (limit == headrace_get_thread_limit()) return;
  headrace::request([&](headrace::runtime::Requests& requests) { requests.limit = limit; });
}
}
