#include "engine/plan/order.h"

#include <algorithm>
#include <set>

namespace headrace::engine {
namespace {

// What a wave must save to pay for waking other threads and moving data between their caches.
constexpr double kWaveGain = 8000;
constexpr double kSmallestInWave = 1000;

class Orderer {
 public:
  Orderer(const std::vector<PendingStep>& jobs, const std::vector<BufferId>& replaces, bool atomic)
      : jobs_(jobs),
        replaces_(replaces),
        waiting_(jobs.size()),
        followers_(jobs.size()),
        readers_(replaces.size()),
        written_(replaces.size()) {
    order_.in_place.resize(replaces.size());
    for (size_t j = 0; j < jobs.size(); ++j) {
      for (int earlier : jobs[j].after) followers_[earlier].push_back(static_cast<int>(j));
      waiting_[j] = static_cast<int>(jobs[j].after.size());
      if (waiting_[j] == 0) ready_.emplace(jobs[j].priority, j);
      for (const PendingStep::Read& read : jobs[j].reads) ++readers_[read.buffer];
      may_fail_ += atomic && jobs[j].can_fail ? 1 : 0;
    }
    atomic_ = atomic;
  }

  Order run(int widest_wave) {
    while (!ready_.empty()) {
      auto next = std::ranges::find_if(
          ready_, [&](const auto& entry) { return !should_wait(entry.second); });
      // When every job waits for another, the one that is cheapest to copy gives way.
      if (next == ready_.end())
        next = std::ranges::min_element(
            ready_, {}, [&](const auto& entry) { return jobs_[entry.second].cycles; });
      const std::vector<int> wave =
          widest_wave > 1 ? wave_around(next->second) : std::vector{next->second};
      for (int job : wave) {
        for (BufferId buffer : jobs_[job].writes) {
          if (is_undecided(buffer))
            order_.in_place[buffer] = is_safe(job, buffer) && !is_early(job, buffer);
          written_[buffer] = true;
        }
      }
      for (int job : wave) complete(job);
      order_.waves.push_back(wave);
    }
    return std::move(order_);
  }

 private:
  bool is_undecided(BufferId buffer) const { return replaces_[buffer] >= 0 && !written_[buffer]; }

  bool is_safe(int job, BufferId buffer) const {
    return std::ranges::all_of(jobs_[job].reads, [&](const PendingStep::Read& read) {
      return read.buffer != replaces_[buffer] || read.overwritable_by == buffer ||
             read.overwritable_by == PendingStep::kAnyOutput;
    });
  }

  bool is_early(int job, BufferId buffer) const {
    const BufferId param = replaces_[buffer];
    return may_fail_ > 0 || readers_[param] > std::ranges::count(jobs_[job].reads, param,
                                                                 &PendingStep::Read::buffer);
  }

  bool should_wait(int job) const {
    return !(atomic_ && jobs_[job].can_fail) &&
           std::ranges::any_of(jobs_[job].writes, [&](BufferId buffer) {
             return is_undecided(buffer) && is_safe(job, buffer) && is_early(job, buffer);
           });
  }

  std::vector<int> wave_around(int first) const {
    const auto suits = [&](int job) {
      return jobs_[job].is_narrow && jobs_[job].cycles >= kSmallestInWave && !should_wait(job);
    };
    if (!suits(first)) return {first};
    std::vector<int> wave;
    double total = 0;
    double longest = 0;
    for (const auto& [priority, job] : ready_) {
      if (!suits(job)) continue;
      wave.push_back(job);
      total += jobs_[job].cycles;
      longest = std::max(longest, jobs_[job].cycles);
    }
    return total - longest >= kWaveGain ? wave : std::vector{first};
  }

  void complete(int job) {
    ready_.erase({jobs_[job].priority, job});
    for (const PendingStep::Read& read : jobs_[job].reads) --readers_[read.buffer];
    may_fail_ -= atomic_ && jobs_[job].can_fail ? 1 : 0;
    for (int follower : followers_[job]) {
      if (--waiting_[follower] == 0) ready_.emplace(jobs_[follower].priority, follower);
    }
  }

  const std::vector<PendingStep>& jobs_;
  const std::vector<BufferId>& replaces_;
  std::vector<int> waiting_;
  std::vector<std::vector<int>> followers_;
  std::vector<int> readers_;  ///< For each buffer, the reads still to come.
  std::vector<bool> written_;
  std::set<std::pair<ir::Id, int>> ready_;
  bool atomic_ = false;
  int may_fail_ = 0;
  Order order_;
};

}  // namespace

Order order_jobs(const std::vector<PendingStep>& jobs, const std::vector<BufferId>& replaces,
                 bool atomic, int widest_wave) {
  return Orderer(jobs, replaces, atomic).run(widest_wave);
}

}  // namespace headrace::engine
