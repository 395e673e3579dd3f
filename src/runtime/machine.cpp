#include "runtime/machine.h"

#include <fmt/core.h>
#include <hwloc.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <numeric>

#include "platform/cgroups.h"
#include "platform/processor.h"
#include "platform/threads.h"
#include "runtime/openmp.h"
#include "runtime/text.h"

namespace headrace::runtime {
namespace {

using platform::kMaxCpus;

constinit std::atomic<bool> is_bound_on_purpose = false;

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
  CpuList cpus = platform::affinity_of(platform::main_thread_id());
  if (cpus.empty()) {
    cpus.resize(std::max(1L, sysconf(_SC_NPROCESSORS_ONLN)));
    std::iota(cpus.begin(), cpus.end(), 0);
  }
  return is_bound_on_purpose ? cpus : without_openmp_binding(cpus);
}

void bind_process(const CpuList& cpus) {
  is_bound_on_purpose = true;
  platform::set_affinity(0, cpus);
  platform::set_affinity(platform::main_thread_id(), cpus);
  for (const int id : platform::own_thread_ids()) platform::set_affinity(id, cpus);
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
  const bool no_siblings = cpus.size() == 1 || !platform::cores_may_be_shared();
  return static_cast<int>(no_siblings ? cpus.size() : group_by_core(cpus).size());
}

std::optional<Quota> cgroup_quota(const std::string& root) {
  std::optional<Quota> tightest;
  for (const std::string& folder : platform::ControlGroups(root).folders_of(0)) {
    const auto quota = platform::cpu_quota_in(folder);
    if (quota && (!tightest || quota->cpus < tightest->cpus)) tightest = {quota->cpus, quota->file};
  }
  return tightest;
}

}  // namespace headrace::runtime
