#include "hotspots/quota.h"

#include <utility>

namespace headrace::hotspots {
namespace {

/// The quota of the group in `folder`, with its counters since it was made.
std::optional<Quota> read_quota(const std::string& folder) {
  const std::optional<platform::CpuQuota> quota = platform::cpu_quota_in(folder);
  if (!quota) return std::nullopt;
  return Quota{folder, quota->cpus, quota->periods, quota->throttled_periods,
               quota->throttled_seconds};
}

}  // namespace

void QuotaWatch::add(int pid) {
  constexpr size_t kMostGroups = 64;
  for (const std::string& folder : hierarchies_.folders_of(pid)) {
    if (groups_.size() == kMostGroups || groups_.contains(folder)) continue;
    if (const auto quota = read_quota(folder)) groups_[folder] = {*quota, *quota};
  }
}

void QuotaWatch::update() {
  for (auto& [folder, group] : groups_) group.last = read_quota(folder).value_or(group.last);
}

std::optional<Quota> QuotaWatch::tightest() const {
  std::optional<Quota> tightest;
  const auto rank = [](const Quota& quota) {
    return std::pair(quota.throttled_periods, -quota.cores);
  };
  for (const auto& [folder, group] : groups_) {
    Quota during = group.last;
    during.periods -= group.first.periods;
    during.throttled_periods -= group.first.throttled_periods;
    during.throttled_seconds -= group.first.throttled_seconds;
    if (!tightest || rank(during) > rank(*tightest)) tightest = during;
  }
  return tightest;
}

}  // namespace headrace::hotspots
