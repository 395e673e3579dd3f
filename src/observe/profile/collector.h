#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "observe/events.h"
#include "observe/text.h"

namespace headrace::observe {

struct Timing {
  int64_t count = 0;
  double seconds = 0;

  Timing& operator+=(const Timing& other) {
    count += other.count;
    seconds += other.seconds;
    return *this;
  }
};

/// All the runs of the steps that look alike.
struct KernelProfile {
  runtime::StepInfoPtr info;
  Timing runs;               ///< Without the steps inside it.
  double whole_seconds = 0;  ///< With them.
  double busy_seconds = 0;   ///< Summed over the threads; 0 where they do not report.
};

/// A bar of the timeline, in seconds from the start of the profile.
struct TimelineEvent {
  enum class Kind : uint8_t { Phase, Step, Span };
  Kind kind;
  int thread;
  int subject;  ///< A Phase, or an index into the kernels.
  double begin, end;
};

struct TimePart {
  std::string key, name;
  double seconds;
};

struct ProfileData {
  std::string title;
  double wall_seconds = 0;
  double call_seconds = 0;             ///< Of the models' calls, with all that they enclose.
  std::array<Timing, kPhases> phases;  ///< Without what they enclose.
  Timing cache_hits, cache_misses, packings;
  std::map<std::string, Timing> fallbacks;  ///< By op.
  std::vector<KernelProfile> kernels;       ///< Slowest first.
  std::vector<TimelineEvent> timeline;      ///< By thread, then by time.
  bool timeline_cut = false;                ///< It holds only the first events.
  int threads = 0;
  /// What the profile's owner knows of the time outside headrace, and its advice.
  std::vector<TimePart> outside;
  std::vector<Finding> findings;

  const Timing& phase(Phase which) const { return phases[static_cast<size_t>(which)]; }
};

class Collector;

/// Starts to gather events, in bounded memory.
Collector& start_collecting();
/// Ends that. The collector may not be used again.
ProfileData finish_collecting(Collector& collector);

}  // namespace headrace::observe
