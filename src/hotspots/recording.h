#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::hotspots {

/// What a sample's time went to.
enum class Activity : uint8_t { Compute, Spin, Python, Startup };
inline constexpr size_t kActivities = 4;
using ActivitySeconds = std::array<double, kActivities>;

/// Whose threads, or whose spin loop.
enum class Runtime : uint8_t { None, GnuOpenMP, LlvmOpenMP, Eigen, Tbb, OpenBlas, Headrace };
std::string_view name_of(Runtime runtime);

/// What a function's name and library say about the time spent in it.
struct Traits {
  Runtime runtime = Runtime::None;
  bool spins = false;            ///< Its own time is spent waiting for work.
  bool yields = false;           ///< sched_yield
  bool system = false;           ///< The C library and the like, which work for their caller.
  bool startup = false;          ///< It loads, imports or compiles.
  bool interpreter = false;      ///< Part of CPython.
  bool python_function = false;  ///< Written in Python.
  bool tensorflow = false;
  bool executor = false;  ///< TensorFlow's graph executor, which its inter-op threads run.
};

inline constexpr const char* kUnnamedCode = "[generated code]";

struct Function {
  std::string name;       ///< Without parameters or template arguments.
  std::string signature;  ///< In full.
  std::string library;
  Traits traits;
  double self = 0, total = 0;
  double python_self = 0;  ///< While it was the innermost Python function.
};

/// A node of the call tree. A parent comes before its children, and node 0 is the root.
struct CallNode {
  uint32_t parent = 0, function = 0;
  double self = 0;
};

struct ThreadUse {
  int pid = 0, tid = 0;
  std::string name, pool;
  double seconds = 0, spin_seconds = 0;
};

struct PoolUse {
  Runtime runtime = Runtime::None;
  int64_t threads = 0;
  int64_t busy_threads = 0;  ///< Those that were sampled more than a few times.
  double seconds = 0, spin_seconds = 0;
};

/// The cgroup limit that held the target back most, and what it did during the run.
struct Quota {
  std::string path;
  double cores = 0;
  int64_t periods = 0, throttled_periods = 0;
  double throttled_seconds = 0;
};

/// A variable in the target's environment that is meant for a threading runtime.
struct Setting {
  std::string value;
  bool heeded = false;  ///< Some code that the target loaded reads it.
};

/// Everything that a run gave. Its size does not grow with the run's length. Times are seconds of
/// CPU, unless they are said to be wall time.
struct Recording {
  std::string command;
  std::string sampler;  ///< "perf" or "ptrace"
  int rate = 0;
  std::optional<int> exit_status;  ///< As a shell gives it: 128 + N after signal N.
  std::vector<std::string> notes;  ///< What limits the report.

  double wall_seconds = 0, cpu_seconds = 0;
  int64_t samples = 0, lost_samples = 0, whole_stacks = 0, processes = 0;
  ActivitySeconds activities{};
  std::map<Runtime, double> spin;

  std::vector<Function> functions;
  std::vector<CallNode> calls;
  std::map<std::string, PoolUse> pools;
  std::vector<ThreadUse> threads;  ///< The busiest.

  double timeline_step = 0;
  std::vector<ActivitySeconds> timeline;
  std::vector<double> busy_cores;        ///< Wall time with each number of cores busy.
  std::vector<double> runnable_threads;  ///< Wall time with each number of threads runnable.
  int cores = 1;                         ///< In the target's affinity masks.
  std::optional<Quota> quota;
  std::map<std::string, Setting> settings;
  bool uses_tensorflow = false;

  double seconds_in(Activity activity) const { return activities[static_cast<size_t>(activity)]; }
};

}  // namespace headrace::hotspots
