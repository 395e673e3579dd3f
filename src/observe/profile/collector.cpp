#include "observe/profile/collector.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <numeric>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "base/fork.h"

namespace headrace::observe {
namespace {

using runtime::StepInfo;
using runtime::StepInfoPtr;
using Kind = TimelineEvent::Kind;

constexpr size_t kShards = 64;
constexpr size_t kMostStepsPerShard = 50'000;
constexpr int64_t kMostEvents = 200'000;

double seconds_of(int64_t nanoseconds) { return 1e-9 * static_cast<double>(nanoseconds); }

int thread_number() {
  static std::atomic<int> next = 0;
  thread_local const int number = next++;
  return number;
}

struct Event {
  Kind kind;
  Phase phase;
  int thread;
  const StepInfo* info;
  int64_t begin, end;
};

struct Gathered {
  ProfileData totals;
  std::unordered_map<const StepInfo*, KernelProfile> steps;
  std::vector<Event> events;

  KernelProfile& step(const StepInfoPtr& info) {
    static const auto others =
        std::make_shared<const StepInfo>(StepInfo{.kind = "other", .name = "(other kernels)"});
    const bool fits = steps.size() < kMostStepsPerShard || steps.contains(info.get());
    KernelProfile& profile = steps[fits ? info.get() : others.get()];
    if (!profile.info) profile.info = fits ? info : others;
    return profile;
  }
};

void add_totals(ProfileData& sum, const ProfileData& part) {
  sum.call_seconds += part.call_seconds;
  for (size_t i = 0; i < kPhases; ++i) sum.phases[i] += part.phases[i];
  sum.cache_hits += part.cache_hits;
  sum.cache_misses += part.cache_misses;
  sum.packings += part.packings;
  for (const auto& [op, timing] : part.fallbacks) sum.fallbacks[op] += timing;
}

/// Sums the steps that look alike, as those of two plans of one model may, and numbers them.
std::unordered_map<const StepInfo*, int> merge_kernels(const std::vector<Gathered>& parts,
                                                       std::vector<KernelProfile>& kernels) {
  const auto look_of = [](const StepInfo& info) {
    const std::string node = info.sources.empty() ? "" : info.sources.front().node;
    return std::tuple(node, info.name, info.kind, info.shapes, info.dtype, info.flops, info.bytes,
                      info.fused);
  };
  std::map<decltype(look_of(StepInfo())), KernelProfile> sums;
  for (const Gathered& part : parts) {
    for (const auto& [info, profile] : part.steps) {
      KernelProfile& sum = sums[look_of(*info)];
      sum.info = profile.info;
      sum.runs += profile.runs;
      sum.whole_seconds += profile.whole_seconds;
      sum.busy_seconds += profile.busy_seconds;
    }
  }
  for (const auto& [look, sum] : sums) {
    if (sum.runs.count > 0) kernels.push_back(sum);
  }
  std::sort(kernels.begin(), kernels.end(),
            [](const auto& a, const auto& b) { return a.runs.seconds > b.runs.seconds; });

  std::map<decltype(look_of(StepInfo())), int> places;
  for (size_t i = 0; i < kernels.size(); ++i)
    places[look_of(*kernels[i].info)] = static_cast<int>(i);
  std::unordered_map<const StepInfo*, int> numbers;
  for (const Gathered& part : parts) {
    for (const auto& [info, profile] : part.steps) {
      if (const auto place = places.find(look_of(*info)); place != places.end())
        numbers[info] = place->second;
    }
  }
  return numbers;
}

}  // namespace

/// Threads write to different shards, so that they do not wait for each other.
class Collector final : public Listener {
 public:
  /// False if it is in use.
  bool start() {
    if (!usable() || taken_.exchange(true)) return false;
    begin_ = runtime::now();
    events_ = 0;
    open_ = true;
    return true;
  }

  ProfileData finish() {
    ProfileData data;
    if (!usable()) return data;
    open_ = false;
    const int64_t begin = begin_;
    data.wall_seconds = seconds_of(runtime::now() - begin);
    std::vector<Gathered> parts;
    for (Shard& shard : shards_) {
      const std::lock_guard lock(shard.mutex);
      parts.push_back(std::exchange(shard.gathered, {}));
      add_totals(data, parts.back().totals);
    }
    data.timeline_cut = events_ >= kMostEvents;
    taken_ = false;

    const auto numbers = merge_kernels(parts, data.kernels);
    for (const Gathered& part : parts) {
      for (const Event& event : part.events) {
        const auto kernel = numbers.find(event.info);
        if (event.kind != Kind::Phase && kernel == numbers.end()) continue;
        data.timeline.push_back(
            {event.kind, event.thread,
             event.kind == Kind::Phase ? static_cast<int>(event.phase) : kernel->second,
             seconds_of(event.begin - begin), seconds_of(event.end - begin)});
      }
    }
    std::sort(data.timeline.begin(), data.timeline.end(), [](const auto& a, const auto& b) {
      return std::tie(a.thread, a.begin, b.end, a.kind) <
             std::tie(b.thread, b.begin, a.end, b.kind);
    });
    int previous = -1;
    for (TimelineEvent& event : data.timeline) {
      if (std::exchange(previous, event.thread) != event.thread) ++data.threads;
      event.thread = data.threads - 1;
    }
    return data;
  }

  void step(const StepInfoPtr& info, Interval time) override {
    record(time, [&](Gathered& gathered) {
      KernelProfile& profile = gathered.step(info);
      profile.runs += {1, seconds_of(time.self)};
      profile.whole_seconds += seconds_of(time.end - time.begin);
      add_event(gathered,
                {Kind::Step, {}, thread_number(), profile.info.get(), time.begin, time.end});
    });
  }

  void span(const StepInfoPtr& info, Interval time) override {
    constexpr int64_t kInvisibleGap = 2000;
    if (!info) return;
    record(time, [&](Gathered& gathered) {
      KernelProfile& profile = gathered.step(info);
      profile.busy_seconds += seconds_of(time.self);
      const Event event{Kind::Span, {}, thread_number(), profile.info.get(), time.begin, time.end};
      Event* const last = gathered.events.empty() ? nullptr : &gathered.events.back();
      if (last != nullptr && last->kind == Kind::Span && last->info == event.info &&
          last->thread == event.thread && event.begin - last->end < kInvisibleGap) {
        last->end = event.end;
      } else {
        add_event(gathered, event);
      }
    });
  }

  void phase(Phase phase, std::string_view name, Interval time) override {
    record(time, [&](Gathered& gathered) {
      const Timing timing{1, seconds_of(time.self)};
      gathered.totals.phases[static_cast<size_t>(phase)] += timing;
      if (phase == Phase::Call) gathered.totals.call_seconds += seconds_of(time.end - time.begin);
      if (phase == Phase::Fallback) gathered.totals.fallbacks[std::string(name)] += timing;
      add_event(gathered, {Kind::Phase, phase, thread_number(), nullptr, time.begin, time.end});
    });
  }

  void compiled(const StepInfoPtr& /*info*/, bool cache_hit, double seconds) override {
    record({runtime::now()}, [&](Gathered& gathered) {
      (cache_hit ? gathered.totals.cache_hits : gathered.totals.cache_misses) += {1, seconds};
    });
  }

  void packed(DType /*dtype*/, const Shape& /*shape*/, Interval time) override {
    record(time,
           [&](Gathered& gathered) { gathered.totals.packings += {1, seconds_of(time.self)}; });
  }

 private:
  struct alignas(64) Shard {
    std::mutex mutex;
    Gathered gathered;
  };

  /// In the child of a fork, the shards' locks may be held by threads that are gone.
  bool usable() const { return generation_ == fork_generation(); }

  template <class Write>
  void record(Interval time, const Write& write) {
    if (!usable()) return;
    Shard& shard = shards_[thread_number() % kShards];
    const std::lock_guard lock(shard.mutex);
    if (open_ && time.begin >= begin_) write(shard.gathered);
  }

  void add_event(Gathered& gathered, const Event& event) {
    if (events_ >= kMostEvents) return;
    ++events_;
    gathered.events.push_back(event);
  }

  const uint32_t generation_ = fork_generation();
  std::atomic<bool> taken_ = false, open_ = false;
  std::atomic<int64_t> begin_ = 0, events_ = 0;
  std::array<Shard, kShards> shards_;
};

Collector& start_collecting() {
  const ForkDelay no_fork(ForkDelay::Kind::Cooperative);
  // Listeners are never destroyed, so collectors are used again.
  static std::mutex mutex;
  static auto& all = *new std::vector<Collector*>;
  const std::lock_guard lock(mutex);
  const auto idle = std::find_if(all.begin(), all.end(), [](Collector* c) { return c->start(); });
  Collector* collector = idle != all.end() ? *idle : nullptr;
  if (collector == nullptr) {
    collector = all.emplace_back(new Collector);
    collector->start();
  }
  try {
    add_listener(*collector);
  } catch (...) {
    collector->finish();
    throw;
  }
  return *collector;
}

ProfileData finish_collecting(Collector& collector) {
  remove_listener(collector);
  return collector.finish();
}

}  // namespace headrace::observe
