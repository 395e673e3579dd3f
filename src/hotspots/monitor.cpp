#include "hotspots/monitor.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bitset>

#include "observe/text.h"
#include "platform/threads.h"

namespace headrace::hotspots {
namespace {

using observe::contains;

constexpr std::array<std::string_view, 12> kSettings = {
    "OMP_NUM_THREADS",      "OMP_PROC_BIND",          "OMP_PLACES",
    "OMP_WAIT_POLICY",      "GOMP_SPINCOUNT",         "GOMP_CPU_AFFINITY",
    "KMP_BLOCKTIME",        "KMP_AFFINITY",           "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS"};

}  // namespace

Monitor::Monitor(Recorder& recorder) : recorder_(recorder), last_look_(seconds_now()) {}

void Monitor::poll(double now) {
  constexpr double kShortestGap = 0.04, kLongestGap = 2, kShareOfACore = 0.004, kQuotaGap = 0.25;
  if (now < next_look_) return;
  const double cost_before = own_cpu_seconds();
  size_t runnable = 0;
  std::bitset<platform::kMaxCpus> cpus;
  std::vector<std::pair<int, int>> ended;
  for (auto& [pid, process] : recorder_.processes()) {
    for (auto& [tid, thread] : process.threads) {
      const std::optional<ThreadState> state = thread_state(pid, tid);
      // Its last samples may not have been read yet, so it is kept until the next look.
      if (std::exchange(thread.missing, !state) && !state) ended.emplace_back(pid, tid);
      if (!state) continue;
      if (!process.name.empty()) thread.name = state->name;
      runnable += state->state == 'R' ? 1 : 0;
      for (const int cpu : platform::affinity_of(tid)) cpus.set(cpu);
    }
    if (!std::exchange(process.environment_read, true)) read_environment(pid);
    if (now >= next_quota_look_) quotas_.add(pid);
  }
  for (const auto& [pid, tid] : ended) recorder_.retire(pid, tid);
  if (now >= next_quota_look_) {
    quotas_.update();
    next_quota_look_ = now + kQuotaGap;
  }

  const double seconds = now - std::exchange(last_look_, now);
  std::vector<double>& histogram = recorder_.recording().runnable_threads;
  if (runnable >= histogram.size()) histogram.resize(runnable + 1);
  histogram[runnable] += seconds;
  if (cpus.any()) seconds_by_cores_[static_cast<int>(cpus.count())] += seconds;
  const double cost = own_cpu_seconds() - cost_before;
  next_look_ = now + std::clamp(cost / kShareOfACore, kShortestGap, kLongestGap);
}

void Monitor::read_environment(int pid) {
  const std::string text = read_text(fmt::format("/proc/{}/environ", pid));
  for (std::string_view entry : observe::split(text, '\0')) {
    const std::string_view name = entry.substr(0, entry.find('='));
    if (entry.size() <= name.size() + 1) continue;
    if (std::find(kSettings.begin(), kSettings.end(), name) == kSettings.end()) continue;
    recorder_.recording().settings[std::string(name)].value =
        observe::shortened(entry.substr(name.size() + 1), 100);
  }
}

// Code that obeys a variable holds its name, whether it is a library or linked in and stripped.
bool Monitor::is_heeded(const std::string& setting) {
  const bool for_tensorflow = setting.starts_with("TF_");
  for (auto& [key, module] : recorder_.modules()) {
    const std::string_view library = file_name(module.path());
    if (setting.starts_with("MKL_") && library.starts_with("libmkl")) return true;
    // TensorFlow names OpenMP's variables even when built without it, and the OpenBLAS that NumPy
    // brings along runs none of its ops.
    if (is_tensorflow(module.path()) && !for_tensorflow) continue;
    if (contains(library, "openblas") && recorder_.recording().uses_tensorflow &&
        !setting.starts_with("OPENBLAS_")) {
      continue;
    }
    if (module.binary() != nullptr && module.binary()->mentions(setting)) return true;
  }
  return false;
}

void Monitor::finish() {
  Recording& recording = recorder_.recording();
  const auto usual =
      std::max_element(seconds_by_cores_.begin(), seconds_by_cores_.end(),
                       [](const auto& a, const auto& b) { return a.second < b.second; });
  if (usual != seconds_by_cores_.end()) {
    recording.cores = usual->first;
  } else {
    recording.cores = std::max(static_cast<int>(platform::affinity_of(0).size()), 1);
  }
  quotas_.update();
  recording.quota = quotas_.tightest();
  for (auto& [key, module] : recorder_.modules())
    recording.uses_tensorflow |= is_tensorflow(module.path());
  for (auto& [name, setting] : recording.settings) setting.heeded = is_heeded(name);
}

}  // namespace headrace::hotspots
