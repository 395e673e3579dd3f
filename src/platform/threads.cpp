#include "platform/threads.h"

#include <dirent.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <memory>

namespace headrace::platform {
namespace {

using CpuMask = std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE>;

}  // namespace

std::vector<int> affinity_of(int thread_id) {
  CpuMask mask{};
  if (sched_getaffinity(thread_id, sizeof mask, mask.data()) != 0) return {};
  const auto count = static_cast<size_t>(CPU_COUNT_S(sizeof mask, mask.data()));
  std::vector<int> cpus;
  for (int cpu = 0; cpus.size() < count; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

bool set_affinity(int thread_id, std::span<const int> cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  return sched_setaffinity(thread_id, sizeof mask, mask.data()) == 0;
}

int main_thread_id() { return getpid(); }

std::vector<int> own_thread_ids() {
  const std::unique_ptr<DIR, int (*)(DIR*)> tasks(opendir("/proc/self/task"), closedir);
  if (!tasks) return {};
  std::vector<int> ids;
  while (const dirent* task = readdir(tasks.get())) {
    const auto id = static_cast<int>(std::strtol(task->d_name, nullptr, 10));
    if (id > 0) ids.push_back(id);
  }
  return ids;
}

void name_thread(pthread_t thread, const std::string& name) {
  pthread_setname_np(thread, name.c_str());
}

bool join_by(pthread_t thread, const timespec& deadline) {
  return pthread_timedjoin_np(thread, nullptr, &deadline) == 0;
}

}  // namespace headrace::platform
