#pragma once

// Where threads run, and what POSIX lacks for them. A thread's id is the kernel's number for it,
// and zero stands for the calling thread.

#include <pthread.h>

#include <ctime>
#include <span>
#include <string>
#include <vector>

namespace headrace::platform {

/// CPUs are numbered below this, which is the most that Linux can be built for.
inline constexpr int kMaxCpus = 8192;

/// CLOCK_MONOTONIC, up to a few milliseconds behind, and several times cheaper to read.
inline constexpr clockid_t kCoarseClock = CLOCK_MONOTONIC_COARSE;

/// The CPUs on which a thread may run, sorted. Empty if the system does not say.
std::vector<int> affinity_of(int thread_id);
/// False if the system refuses.
bool set_affinity(int thread_id, std::span<const int> cpus);

int main_thread_id();
/// The ids of all the threads of this process. Empty if the system does not say.
std::vector<int> own_thread_ids();

/// Sets the name that debuggers and `top` show.
void name_thread(pthread_t thread, const std::string& name);
/// Joins `thread`, unless it is still running at `deadline` on CLOCK_REALTIME.
bool join_by(pthread_t thread, const timespec& deadline);

}  // namespace headrace::platform
