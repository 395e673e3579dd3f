#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "headrace/threads.h"
#include "runtime/machine.h"

// The rules that turn a machine and a user's settings into a budget. docs/threads.md lists them.
namespace headrace::runtime {

constexpr int kMaxThreads = 512;

/// What the program has asked for through the API. Zero means nothing.
struct Requests {
  int threads = 0;
  std::string threads_source;
  int intra_op = 0;
  int inter_op = 0;
  int forced = 0;
  bool confined = false;  ///< Whether `set_cpus` made the affinity mask.
  int limit = 0;          ///< What threadpoolctl has asked for since `threads` was set.
};

struct Machine {
  CpuList cpus;
  int cores = 1;
  std::optional<Quota> quota;
};

enum class Pinning : uint8_t { None, Close, Spread };

struct Budget {
  int threads = 1;
  int branches = 1;  ///< How many independent ops may run side by side.
  bool forced = false;
  int64_t spin = 0;  ///< Nanoseconds for which an idle worker stays awake.
  Pinning pinning = Pinning::None;
  std::vector<Setting> settings;
  std::vector<std::string> warnings;  ///< One for each malformed variable.
};

/// Looks up an environment variable, as `getenv` does.
using Environment = std::function<const char*(const char*)>;

Budget choose_budget(const Machine& machine, const Requests& requests,
                     const Environment& environment);

/// A CPU for each of `threads` threads. No core gets a second before all have one.
CpuList place_threads(const std::vector<CpuList>& cores, int threads, Pinning pinning);

}  // namespace headrace::runtime
