#include "hotspots/quota.h"

#include <algorithm>

#include "hotspots/system.h"
#include "observe/text.h"

namespace headrace::hotspots {
namespace {

using observe::split;

bool lists_cpu(std::string_view controllers) {
  const auto names = split(controllers, ',');
  return std::find(names.begin(), names.end(), "cpu") != names.end();
}

/// The quota of the group in `folder`, with its counters since it was made.
std::optional<Quota> read_quota(const std::string& folder) {
  const std::string unified = read_text(folder + "/cpu.max");  // "max 100000" or "50000 100000"
  const bool v2 = !unified.empty();
  const uint64_t quota = leading_number(v2 ? unified : read_text(folder + "/cpu.cfs_quota_us"));
  if (quota == 0) return std::nullopt;
  const uint64_t period = leading_number(v2 ? unified.substr(unified.find(' ') + 1)
                                            : read_text(folder + "/cpu.cfs_period_us"));
  const std::string stat = read_text(folder + "/cpu.stat");
  if (period == 0 || stat.empty()) return std::nullopt;
  const auto counter = [&](std::string_view key) {
    return static_cast<int64_t>(leading_number(line_after(stat, key)));
  };
  return Quota{folder, static_cast<double>(quota) / static_cast<double>(period),
               counter("nr_periods "), counter("nr_throttled "),
               v2 ? 1e-6 * static_cast<double>(counter("throttled_usec "))
                  : 1e-9 * static_cast<double>(counter("throttled_time "))};
}

}  // namespace

void QuotaWatch::add(std::string_view membership) {
  constexpr size_t kMostGroups = 64;
  for (std::string_view line : split(membership, '\n')) {
    // "NUMBER:CONTROLLERS:PATH", with no controllers in v2.
    const auto parts = split(line, ':');
    if (parts.size() < 3 || !(parts[1].empty() || lists_cpu(parts[1]))) continue;
    const std::string_view path = line.substr(parts[0].size() + parts[1].size() + 2);
    for (std::string_view mount : split(mounts_, '\n')) {
      // "ID PARENT DEVICE ROOT FOLDER ... - TYPE SOURCE OPTIONS"
      const auto fields = split(mount, ' ');
      if (fields.size() < 10) continue;
      const std::string_view type = fields[fields.size() - 3];
      if (parts[1].empty() ? type != "cgroup2" : type != "cgroup" || !lists_cpu(fields.back()))
        continue;
      const std::string_view root = fields[3] == "/" ? "" : fields[3];
      if (!path.starts_with(root)) continue;
      std::string_view inside = path == "/" ? "" : path.substr(root.size());
      for (bool top = false; !top && groups_.size() < kMostGroups;) {
        const std::string folder = std::string(fields[4]) + std::string(inside);
        if (const auto quota = groups_.contains(folder) ? std::nullopt : read_quota(folder)) {
          groups_[folder] = {*quota, *quota};
        }
        top = !observe::contains(inside, "/");
        inside = inside.substr(0, inside.rfind('/'));
      }
    }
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
