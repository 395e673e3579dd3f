#include "runtime/machine.h"

#include <dirent.h>
#include <fmt/core.h>
#include <hwloc.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <iterator>
#include <map>
#include <memory>

#include "runtime/openmp.h"
#include "runtime/text.h"

namespace headrace::runtime {
namespace {

constexpr int kMaxCpus = 8 * CPU_SETSIZE;  // The most that Linux can be built for.
using CpuMask = std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE>;

constinit std::atomic<bool> is_bound_on_purpose = false;

/// Empty if the file cannot be read.
std::string contents(const std::string& path) {
  std::ifstream file(path);
  std::string text;
  std::getline(file, text, '\0');
  return text;
}

bool lists(std::string_view comma_separated, std::string_view word) {
  const auto words = pieces(comma_separated, ',');
  return std::find(words.begin(), words.end(), word) != words.end();
}

/// mountinfo writes a space as \040.
std::string unescaped(std::string_view path) {
  std::string result;
  for (size_t i = 0; i < path.size(); ++i) {
    if (path[i] == '\\' && i + 3 < path.size()) {
      result += static_cast<char>((path[i + 1] - '0') * 64 + (path[i + 2] - '0') * 8 +
                                  (path[i + 3] - '0'));
      i += 3;
    } else {
      result += path[i];
    }
  }
  return result;
}

/// The process's group in the unified hierarchy, or else in the one with the cpu controller.
std::optional<std::string_view> own_group(std::string_view memberships, bool unified) {
  for (const std::string_view line : pieces(memberships, '\n')) {
    const auto fields = pieces(line, ':');
    if (fields.size() < 3) continue;
    if (unified ? fields[1].empty() : lists(fields[1], "cpu")) {
      return line.substr(line.find(':', line.find(':') + 1) + 1);
    }
  }
  return std::nullopt;
}

std::optional<Quota> quota_in(const std::string& folder, bool unified) {
  const std::string file = folder + (unified ? "/cpu.max" : "/cpu.cfs_quota_us");
  const std::string text =
      unified ? contents(file) : contents(file) + " " + contents(folder + "/cpu.cfs_period_us");
  const auto fields = pieces(text, ' ');
  const int64_t time = whole_number(fields.front()).value_or(0);
  const int64_t period = whole_number(fields.back()).value_or(0);
  if (fields.size() != 2 || time <= 0 || period <= 0) return std::nullopt;
  return Quota{static_cast<double>(time) / static_cast<double>(period), file};
}

}  // namespace

std::optional<CpuList> parse_cpus(std::string_view text) {
  CpuList cpus;
  for (const std::string_view range : pieces(text, ',')) {
    const auto ends = pieces(range, '-');
    const auto first = whole_number(ends.front());
    const auto last = whole_number(ends.back());
    if (ends.size() > 2 || !first || !last || *first > *last || *last >= kMaxCpus) {
      return std::nullopt;
    }
    for (int64_t cpu = *first; cpu <= *last; ++cpu) cpus.push_back(static_cast<int>(cpu));
  }
  std::sort(cpus.begin(), cpus.end());
  cpus.erase(std::unique(cpus.begin(), cpus.end()), cpus.end());
  return cpus;
}

std::string format_cpus(const CpuList& sorted) {
  std::string text;
  for (size_t first = 0, last = 0; first < sorted.size(); first = ++last) {
    while (last + 1 < sorted.size() && sorted[last + 1] == sorted[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", sorted[first]);
    if (last > first) text += fmt::format("-{}", sorted[last]);
  }
  return text;
}

CpuList allowed_cpus() {
  CpuMask mask{};
  const bool known = sched_getaffinity(getpid(), sizeof mask, mask.data()) == 0;
  const int64_t online = known ? 0 : std::max(1L, sysconf(_SC_NPROCESSORS_ONLN));
  CpuList cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (cpu < online || CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return is_bound_on_purpose ? cpus : without_openmp_binding(cpus);
}

bool bind_thread(int thread_id, std::span<const int> cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  return sched_setaffinity(thread_id, sizeof mask, mask.data()) == 0;
}

void bind_process(const CpuList& cpus) {
  is_bound_on_purpose = true;
  bind_thread(0, cpus);
  bind_thread(getpid(), cpus);
  const std::unique_ptr<DIR, int (*)(DIR*)> tasks(opendir("/proc/self/task"), closedir);
  if (!tasks) return;
  while (const dirent* task = readdir(tasks.get())) {
    if (const auto id = whole_number(task->d_name)) bind_thread(static_cast<int>(*id), cpus);
  }
}

std::vector<CpuList> group_by_core(const CpuList& cpus) {
  hwloc_topology_t topology = nullptr;
  const bool made = hwloc_topology_init(&topology) == 0;
  const std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)> owner(made ? topology : nullptr,
                                                                          hwloc_topology_destroy);
  if (made) {
    // Caches and devices take most of the discovery's time, and the x86 back end moves the calling
    // thread from CPU to CPU.
    hwloc_topology_set_all_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PACKAGE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_type_filter(topology, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  }
  const bool loaded = made && hwloc_topology_load(topology) == 0;

  std::map<int64_t, CpuList> by_position;
  for (const int cpu : cpus) {
    hwloc_obj_t unit = loaded ? hwloc_get_pu_obj_by_os_index(topology, cpu) : nullptr;
    hwloc_obj_t core = unit ? hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, unit) : unit;
    // A CPU that hwloc cannot place counts as a core of its own.
    by_position[core ? core->logical_index : kMaxCpus + cpu].push_back(cpu);
  }
  std::vector<CpuList> cores;
  cores.reserve(by_position.size());
  for (auto& [position, core] : by_position) cores.push_back(std::move(core));
  return cores;
}

int count_cores(const CpuList& cpus) {
  const bool no_siblings =
      cpus.size() == 1 || whole_number(contents("/sys/devices/system/cpu/smt/active")) == 0;
  return static_cast<int>(no_siblings ? cpus.size() : group_by_core(cpus).size());
}

std::optional<Quota> cgroup_quota(const std::string& root) {
  const std::string memberships = contents(root + "/proc/self/cgroup");
  const std::string mounts = contents(root + "/proc/self/mountinfo");
  std::optional<Quota> tightest;
  for (const std::string_view line : pieces(mounts, '\n')) {
    // id parent device root mount-point options [tags...] - type source super-options
    const auto fields = pieces(line, ' ');
    const auto dash = std::find(fields.begin(), fields.end(), "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 4) continue;
    const bool unified = dash[1] == "cgroup2";
    if (!unified && !(dash[1] == "cgroup" && lists(dash[3], "cpu"))) continue;
    const auto group = own_group(memberships, unified);
    if (!group) continue;

    // A container mounts only its own part of the hierarchy.
    const std::string top = fields[3] == "/" ? "" : unescaped(fields[3]);
    const std::string path = std::string(*group) + "/";
    const bool visible = path.starts_with(top + "/") && !path.starts_with("/../");
    std::string below = visible && *group != "/" ? std::string(group->substr(top.size())) : "";
    const std::string mount_point = root + unescaped(fields[4]);
    while (true) {
      const auto quota = quota_in(mount_point + below, unified);
      if (quota && (!tightest || quota->cpus < tightest->cpus)) tightest = quota;
      if (below.empty()) break;
      below.erase(below.rfind('/'));
    }
  }
  return tightest;
}

}  // namespace headrace::runtime
