#include "runtime/budget.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>

#include "runtime/waiting.h"

namespace headrace::runtime {
namespace {

using Strings = std::map<std::string, std::string>;

/// On eight cores with two CPUs each.
Budget budget(const Strings& variables, const Requests& requests = {}, double quota = 0) {
  Machine machine{.cpus = parse_cpus("0-15").value_or(CpuList()), .cores = 8};
  if (quota > 0) machine.quota = Quota{quota, "cpu.max"};
  return choose_budget(machine, requests, [&](const char* name) {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : found->second.c_str();
  });
}

Setting setting(const Budget& chosen, std::string_view name) {
  for (const Setting& each : chosen.settings) {
    if (each.name == name) return each;
  }
  return {};
}

TEST(Budget, DefaultsToTheSmallerOfCoresAndQuota) {
  EXPECT_EQ(budget({}).threads, 8);
  EXPECT_EQ(budget({}, {}, 12).threads, 8);
  EXPECT_EQ(budget({}, {}, 2.5).threads, 2);
  EXPECT_EQ(budget({}, {}, 0.2).threads, 1);
  EXPECT_EQ(setting(budget({}, {}, 2), "threads").source, "quota");
}

TEST(Budget, FollowsTheDocumentedOrder) {
  Strings variables{{"MKL_NUM_THREADS", "1"}};
  EXPECT_EQ(budget(variables).threads, 1);
  variables["OMP_NUM_THREADS"] = "2,1";
  EXPECT_EQ(budget(variables).threads, 2);
  variables["TF_NUM_INTRAOP_THREADS"] = " 3 ";
  EXPECT_EQ(budget(variables).threads, 3);
  EXPECT_EQ(budget(variables, {.intra_op = 4}).threads, 4);
  variables["HEADRACE_THREADS"] = "5";
  EXPECT_EQ(budget(variables, {.intra_op = 4}).threads, 5);
  const Setting all = setting(
      budget(variables, {.threads = 6, .threads_source = "--threads", .intra_op = 4}), "threads");
  EXPECT_EQ(all.value, "6");
  EXPECT_EQ(all.source, "--threads");
  ASSERT_EQ(all.overruled.size(), 5);
  EXPECT_EQ(all.overruled[0], "HEADRACE_THREADS asks for 5, but --threads comes first");
}

TEST(Budget, StaysWithinTheMachineUnlessForced) {
  EXPECT_EQ(budget({{"OMP_NUM_THREADS", "99999999999"}}).threads, 16);
  EXPECT_EQ(budget({{"HEADRACE_THREADS", "8"}}, {}, 2.5).threads, 3);
  EXPECT_EQ(budget({{"HEADRACE_FORCE_THREADS", "64"}}, {}, 1).threads, 64);
  EXPECT_EQ(budget({}, {.forced = 100000}).threads, kMaxThreads);
}

TEST(Budget, WarnsOfAMalformedValueAndIgnoresIt) {
  for (const char* name : {"HEADRACE_THREADS", "OMP_NUM_THREADS", "KMP_BLOCKTIME", "KMP_AFFINITY",
                           "OMP_WAIT_POLICY", "OMP_PROC_BIND"}) {
    for (const char* text : {"many", "-2", "2.5", "4x", ",", "99999999999999999999"}) {
      const Budget chosen = budget({{name, text}});
      EXPECT_EQ(chosen.warnings.size(), 1) << name << "=" << text;
      EXPECT_EQ(chosen.threads, 8);
      EXPECT_EQ(chosen.spin, kMillisecond);
      EXPECT_EQ(chosen.pinning, Pinning::None);
    }
  }
  const Budget unset = budget({{"HEADRACE_THREADS", ""}, {"TF_NUM_INTRAOP_THREADS", "0"}});
  EXPECT_TRUE(unset.warnings.empty());
  EXPECT_EQ(unset.threads, 8);
}

TEST(Budget, ReadsInterOpAsALimitOnBranches) {
  EXPECT_EQ(budget({}).branches, 8);
  EXPECT_EQ(budget({{"TF_NUM_INTEROP_THREADS", "-1"}}).branches, 1);
  EXPECT_EQ(budget({{"TF_NUM_INTEROP_THREADS", "3"}}, {.inter_op = 2}).branches, 2);
  EXPECT_EQ(budget({{"TF_NUM_INTEROP_THREADS", "30"}}).branches, 8);
  EXPECT_EQ(budget({{"TF_NUM_INTEROP_THREADS", "30"}}).threads, 8);
}

TEST(Budget, ReadsSpinningAndPinning) {
  EXPECT_EQ(budget({{"OMP_WAIT_POLICY", "PASSIVE"}}).spin, 0);
  EXPECT_EQ(budget({{"KMP_BLOCKTIME", "30"}, {"OMP_WAIT_POLICY", "passive"}}).spin,
            30 * kMillisecond);
  EXPECT_EQ(budget({{"KMP_BLOCKTIME", "50us"}}).spin, 50 * kMicrosecond);
  EXPECT_EQ(budget({{"KMP_AFFINITY", "granularity=fine,verbose,compact,1,0"}}).pinning,
            Pinning::Close);
  EXPECT_EQ(budget({{"OMP_PROC_BIND", "spread,close"}}).pinning, Pinning::Spread);
  EXPECT_EQ(budget({{"KMP_AFFINITY", "disabled"}, {"OMP_PROC_BIND", "TRUE"}}).pinning,
            Pinning::None);
}

TEST(Budget, PlacesThreadsOnCoresBeforeSiblings) {
  const std::vector<CpuList> cores{{0, 4}, {1, 5}, {2, 6}, {3, 7}};
  EXPECT_EQ(place_threads(cores, 2, Pinning::Close), (CpuList{0, 1}));
  EXPECT_EQ(place_threads(cores, 2, Pinning::Spread), (CpuList{0, 2}));
  EXPECT_EQ(place_threads(cores, 6, Pinning::Spread), (CpuList{0, 1, 2, 3, 4, 5}));
}

TEST(Machine, ReadsAndWritesCpuLists) {
  EXPECT_EQ(parse_cpus("8, 0-2,1"), (CpuList{0, 1, 2, 8}));
  EXPECT_EQ(format_cpus({0, 1, 2, 8, 10, 11}), "0-2,8,10-11");
  for (const char* text : {"", "-1", "3-1", "0-", "1-2-3", "0,,1", "a", "0-99999999"}) {
    EXPECT_FALSE(parse_cpus(text)) << text;
  }
}

TEST(Machine, GroupsSiblingsIntoCores) {
  setenv("HWLOC_SYNTHETIC", "package:2 core:2 pu:2", 1);
  EXPECT_EQ(group_by_core({0, 1, 2, 7, 9}), (std::vector<CpuList>{{0, 1}, {2}, {7}, {9}}));
  unsetenv("HWLOC_SYNTHETIC");
  EXPECT_EQ(group_by_core(allowed_cpus()).size(), count_cores(allowed_cpus()));
}

/// The quota of a machine that has these files, or zero.
double quota_with(const Strings& files) {
  const std::string root = testing::TempDir() + "headrace-cgroup-" + std::to_string(getpid());
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text << "\n";
  }
  const auto quota = cgroup_quota(root);
  std::filesystem::remove_all(root);
  return quota ? quota->cpus : 0;
}

TEST(Machine, FindsTheTightestQuotaAmongParents) {
  Strings files{{"/proc/self/cgroup", "0::/pod/app:1"},
                {"/proc/self/mountinfo", "30 24 0:26 / /c\\040g rw shared:4 - cgroup2 cgroup2 rw"},
                {"/c g/pod/app:1/cpu.max", "max 100000"}};
  EXPECT_EQ(quota_with(files), 0);
  files["/c g/pod/cpu.max"] = "250000 100000";
  EXPECT_EQ(quota_with(files), 2.5);
  files["/c g/pod/app:1/cpu.max"] = "50000 50000";
  EXPECT_EQ(quota_with(files), 1);
}

TEST(Machine, FindsAVersion1QuotaInsideAContainer) {
  EXPECT_EQ(quota_with({{"/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1/job\n0::/"},
                        {"/proc/self/mountinfo",
                         "1 0 0:1 /docker/1 /cg/cpu ro - cgroup cgroup rw,cpu,cpuacct"},
                        {"/cg/cpu/job/cpu.cfs_quota_us", "-1"},
                        {"/cg/cpu/job/cpu.cfs_period_us", "100000"},
                        {"/cg/cpu/cpu.cfs_quota_us", "300000"},
                        {"/cg/cpu/cpu.cfs_period_us", "100000"}}),
            3);
  EXPECT_EQ(quota_with({}), 0);
}

}  // namespace
}  // namespace headrace::runtime
