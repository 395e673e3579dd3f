#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the operating system lets this process use.
namespace headrace::runtime {

using CpuList = std::vector<int>;  ///< The kernel's CPU numbers.

/// Reads "0-3,8" into a sorted list. Nothing if it is malformed or empty.
std::optional<CpuList> parse_cpus(std::string_view text);
std::string format_cpus(const CpuList& sorted);

/// The affinity mask of the process, sorted, as it was before OpenMP bound the main thread.
CpuList allowed_cpus();
/// Sets the affinity of every thread of the process.
void bind_process(const CpuList& cpus);

/// `cpus` grouped by physical core, with neighbouring cores next to each other.
std::vector<CpuList> group_by_core(const CpuList& cpus);
/// The number of those groups, found without a walk of the topology where possible.
int count_cores(const CpuList& cpus);

struct Quota {
  double cpus;
  std::string file;
};
/// The tightest CPU quota of the process's cgroup and its parents, in version 1 or 2. `root` is
/// put before every path read.
std::optional<Quota> cgroup_quota(const std::string& root = "");

}  // namespace headrace::runtime
