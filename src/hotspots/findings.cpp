#include "hotspots/findings.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace headrace::hotspots {
namespace {

using observe::counted;
using observe::duration_text;
using observe::Finding;
using observe::percent;
using observe::share;
using Result = std::optional<Finding>;

/// Less time than this gives too few samples to judge by.
constexpr double kEnoughSeconds = 0.25;

/// The wall time with at least `fewest` threads runnable, and their mean number then.
std::pair<double, double> runnable_from(const Recording& run, size_t fewest) {
  double seconds = 0;
  double weighted = 0;
  for (size_t count = fewest; count < run.runnable_threads.size(); ++count) {
    seconds += run.runnable_threads[count];
    weighted += run.runnable_threads[count] * static_cast<double>(count);
  }
  return {seconds, share(weighted, seconds)};
}

int usable_cores(const Recording& run) {
  if (!run.quota) return run.cores;
  return static_cast<int>(std::clamp<double>(std::floor(run.quota->cores), 1, run.cores));
}

bool is_openmp(Runtime runtime) {
  return runtime == Runtime::GnuOpenMP || runtime == Runtime::LlvmOpenMP;
}

std::string thread_settings(const Recording& run, int threads) {
  const bool openmp = std::any_of(run.pools.begin(), run.pools.end(),
                                  [](const auto& pool) { return is_openmp(pool.second.runtime); });
  std::vector<std::string> settings;
  if (openmp) settings.push_back(fmt::format("OMP_NUM_THREADS={}", threads));
  if (run.pools.contains("headrace")) {
    settings.push_back(fmt::format("HEADRACE_THREADS={}", threads));
  } else if (run.uses_tensorflow) {
    settings.push_back(fmt::format("TF_NUM_INTRAOP_THREADS={} TF_NUM_INTEROP_THREADS=1", threads));
  }
  return settings.empty() ? "" : ": " + observe::joined_text(settings, " ");
}

Result oversubscription(const Recording& run) {
  const double active = runnable_from(run, 1).first;
  const auto [crowded, mean] = runnable_from(run, run.cores + run.cores / 4 + 1);
  if (crowded < kEnoughSeconds || share(crowded, active) < 0.4) return std::nullopt;
  return Finding{
      "oversubscription", "More threads want to run than there are cores",
      fmt::format("For {} of the active time, {:.1f} threads on average were runnable on {}, "
                  "so they took turns and waited for each other.",
                  percent(crowded, active), mean, counted(run.cores, "core")),
      fmt::format("Use at most {} in all the pools and processes together{}.",
                  counted(run.cores, "busy thread"), thread_settings(run, run.cores))};
}

Result competing_pools(const Recording& run) {
  PoolUse openmp;
  PoolUse eigen;
  for (const auto& [name, pool] : run.pools) {
    if (!is_openmp(pool.runtime) && pool.runtime != Runtime::Eigen) continue;
    PoolUse& sum = is_openmp(pool.runtime) ? openmp : eigen;
    sum.busy_threads += pool.busy_threads;
    sum.seconds += pool.seconds;
  }
  if (run.cpu_seconds < kEnoughSeconds || openmp.busy_threads + eigen.busy_threads <= run.cores ||
      share(std::min(openmp.seconds, eigen.seconds), run.cpu_seconds) < 0.1) {
    return std::nullopt;
  }
  return Finding{
      "competing-pools", "OpenMP and TensorFlow's thread pools compete for the cores",
      fmt::format("OpenMP had {} and {} of the CPU time; TensorFlow's Eigen pools had {} and {}. "
                  "Neither knows of the other, and they share {}.",
                  counted(openmp.busy_threads, "busy thread"),
                  percent(openmp.seconds, run.cpu_seconds),
                  counted(eigen.busy_threads, "busy thread"),
                  percent(eigen.seconds, run.cpu_seconds), counted(run.cores, "core")),
      fmt::format(
          "Give the cores to one of them: OMP_NUM_THREADS={0} TF_NUM_INTRAOP_THREADS=1 "
          "TF_NUM_INTEROP_THREADS=1, or OMP_NUM_THREADS=1 TF_NUM_INTRAOP_THREADS={0}. Under "
          "`headrace python` there is only one pool.",
          run.cores)};
}

std::string_view spin_advice(Runtime runtime) {
  switch (runtime) {
    case Runtime::LlvmOpenMP:
      return "Let idle threads sleep: set KMP_BLOCKTIME=0 or 1 (its default is 200 ms), and unset "
             "OMP_WAIT_POLICY=active.";
    case Runtime::GnuOpenMP:
      return "Let idle threads sleep: set OMP_WAIT_POLICY=passive. This is GNU's runtime, which "
             "ignores KMP_BLOCKTIME.";
    case Runtime::Eigen:
      return "The ops are too small for so many threads: lower TF_NUM_INTRAOP_THREADS and "
             "TF_NUM_INTEROP_THREADS, or use larger batches. Eigen ignores KMP_BLOCKTIME.";
    case Runtime::Tbb:
      return "Use fewer threads (tbb::global_control), or give each task more work.";
    case Runtime::OpenBlas: return "Lower OPENBLAS_NUM_THREADS, to 1 if the matrices are small.";
    case Runtime::Headrace:
      return "Set KMP_BLOCKTIME=0 to let idle workers sleep at once, or lower HEADRACE_THREADS.";
    default: return "Wait on a condition variable or a futex in place of a loop.";
  }
}

Result spinning(const Recording& run) {
  const double seconds = run.seconds_in(Activity::Spin);
  if (run.cpu_seconds < kEnoughSeconds || share(seconds, run.cpu_seconds) < 0.15)
    return std::nullopt;
  const auto worst =
      std::max_element(run.spin.begin(), run.spin.end(),
                       [](const auto& a, const auto& b) { return a.second < b.second; });
  std::string evidence =
      fmt::format("Threads with nothing to do kept their cores busy for {}, {} of it in {} code.",
                  duration_text(seconds), percent(worst->second, seconds), name_of(worst->first));
  for (const char* name : {"KMP_BLOCKTIME", "OMP_WAIT_POLICY", "GOMP_SPINCOUNT"}) {
    const auto setting = run.settings.find(name);
    if (setting != run.settings.end())
      evidence += fmt::format(" {} is {}.", name, setting->second.value);
  }
  return Finding{
      "spinning",
      fmt::format("Spin-waiting takes {} of the CPU time", percent(seconds, run.cpu_seconds)),
      evidence, std::string(spin_advice(worst->first))};
}

Result throttling(const Recording& run) {
  if (!run.quota) return std::nullopt;
  const Quota& quota = *run.quota;
  if (quota.throttled_periods < 3 || quota.throttled_periods * 10 < quota.periods)
    return std::nullopt;
  const int threads = usable_cores(run);
  return Finding{
      "throttled", "A CPU quota is throttling the process",
      fmt::format("The cgroup {} allows {:.2f} cores of the {} that the process sees. It ran "
                  "out in {} of {} periods, and held threads back for {}.",
                  quota.path, quota.cores, run.cores, quota.throttled_periods, quota.periods,
                  duration_text(quota.throttled_seconds)),
      fmt::format("Raise the limit (docker --cpus, Kubernetes limits.cpu), or use {}{}.",
                  counted(threads, "thread"), thread_settings(run, threads))};
}

Result serial_run(const Recording& run) {
  const double active = runnable_from(run, 1).first;
  const double alone = active - runnable_from(run, 2).first;
  // A program that mostly sleeps has no use for more cores.
  const bool mostly_idle = share(active, runnable_from(run, 0).first) < 0.3;
  if (usable_cores(run) < 2 || mostly_idle || run.cpu_seconds < kEnoughSeconds ||
      share(alone, active) < 0.7) {
    return std::nullopt;
  }
  std::string cause =
      "The work is not being split. Check for a thread count set to 1, and use larger "
      "batches, so that each op is worth sharing.";
  if (share(run.seconds_in(Activity::Startup), run.cpu_seconds) > 0.4) {
    cause =
        "Much of it is start-up, which runs on one thread. Profile a longer run, or attach with "
        "--pid once it is under way.";
  } else if (share(run.seconds_in(Activity::Python), run.cpu_seconds) > 0.4) {
    cause =
        "Much of it is the Python interpreter, which runs one thread at a time. Move loops into "
        "tf.function or NumPy, use larger batches or steps_per_execution, or use processes.";
  }
  return Finding{
      "serial", "The run is mostly serial",
      fmt::format("For {} of the active time only one thread was runnable, though there are "
                  "{}. On average {:.2f} were busy.",
                  percent(alone, active), counted(usable_cores(run), "core"),
                  share(run.cpu_seconds, run.wall_seconds)),
      cause};
}

Result unheeded_settings(const Recording& run) {
  std::vector<std::string> ignored;
  for (const auto& [name, setting] : run.settings) {
    if (!setting.heeded) ignored.push_back(fmt::format("{}={}", name, setting.value));
  }
  if (ignored.empty() || run.cpu_seconds < kEnoughSeconds) return std::nullopt;
  return Finding{
      "ignored-setting", "A thread setting has no runtime to obey it",
      fmt::format("The environment has {}, but {}.", observe::joined_text(ignored, " and "),
                  run.uses_tensorflow
                      ? "this build of TensorFlow has no runtime that reads it; at most NumPy's "
                        "OpenBLAS does"
                      : "neither the program nor any library that it loaded reads it"),
      run.uses_tensorflow
          ? "This build is sized by TF_NUM_INTRAOP_THREADS and TF_NUM_INTEROP_THREADS, and "
            "confined by "
            "taskset. `headrace python` obeys the OpenMP settings too."
          : "Use the program's own option for threads, or confine it with taskset."};
}

}  // namespace

std::vector<Finding> diagnose(const Recording& recording) {
  std::vector<Finding> findings;
  for (const auto check :
       {throttling, competing_pools, oversubscription, spinning, serial_run, unheeded_settings}) {
    if (Result finding = check(recording)) findings.push_back(std::move(*finding));
  }
  return findings;
}

}  // namespace headrace::hotspots
