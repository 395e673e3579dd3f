#include "platform/cgroups.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "platform/kernel_files.h"

namespace headrace::platform {
namespace {

bool lists_cpu(std::string_view controllers) {
  const auto names = fields_of(controllers, ',');
  return std::ranges::find(names, "cpu") != names.end();
}

/// mountinfo writes a space as \040.
std::string unescaped(std::string_view path) {
  std::string result;
  for (size_t i = 0; i < path.size(); ++i) {
    if (path[i] == '\\' && i + 3 < path.size()) {
      result += static_cast<char>((path[i + 1] - '0') * 64 + (path[i + 2] - '0') * 8 +
                                  (path[i + 3] - '0'));
      i += 3;
    } else {
      result += path[i];
    }
  }
  return result;
}

/// A process's group in the unified hierarchy, or else in the one with the cpu controller.
std::optional<std::string> group_in(std::string_view memberships, bool is_unified) {
  for (const std::string_view line : fields_of(memberships, '\n')) {
    // number:controllers:path, with no controllers in the unified hierarchy
    const auto fields = fields_of(line, ':');
    if (fields.size() >= 3 && (is_unified ? fields[1].empty() : lists_cpu(fields[1]))) {
      return std::string(line.substr(fields[0].size() + fields[1].size() + 2));
    }
  }
  return std::nullopt;
}

}  // namespace

ControlGroups::ControlGroups(std::string root) : root_(std::move(root)) {
  const std::string mounts = contents(root_ + "/proc/self/mountinfo");
  for (const std::string_view line : fields_of(mounts, '\n')) {
    // id parent device root mount-point options [tags...] - type source super-options
    const auto fields = fields_of(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 4) continue;
    const bool is_unified = dash[1] == "cgroup2";
    if (!is_unified && !(dash[1] == "cgroup" && lists_cpu(dash[3]))) continue;
    mounts_.push_back(
        {is_unified, fields[3] == "/" ? "" : unescaped(fields[3]), root_ + unescaped(fields[4])});
  }
}

std::vector<std::string> ControlGroups::folders_of(int pid) const {
  const std::string memberships =
      contents(root_ + "/proc/" + (pid == 0 ? "self" : std::to_string(pid)) + "/cgroup");
  std::vector<std::string> folders;
  for (const Mount& mount : mounts_) {
    const std::optional<std::string> group = group_in(memberships, mount.is_unified);
    if (!group) continue;
    const std::string path = *group + "/";
    const bool is_visible = path.starts_with(mount.top + "/") && !path.starts_with("/../");
    // This process's own mount is its best guess. That says nothing about another process.
    if (!is_visible && pid != 0) continue;
    std::string below = is_visible && *group != "/" ? group->substr(mount.top.size()) : "";
    for (; !below.empty(); below.erase(below.rfind('/'))) folders.push_back(mount.folder + below);
    folders.push_back(mount.folder);
  }
  return folders;
}

std::optional<CpuQuota> cpu_quota_in(const std::string& folder) {
  std::string file = folder + "/cpu.max";
  std::string limit = contents(file);  // "max 100000" or "50000 100000"
  const bool is_unified = !limit.empty();
  if (!is_unified) {
    file = folder + "/cpu.cfs_quota_us";
    limit = contents(file) + " " + contents(folder + "/cpu.cfs_period_us");
  }
  const auto fields = fields_of(limit, ' ');
  const int64_t time = leading_number(fields.front());
  const int64_t period = leading_number(fields.back());
  if (fields.size() != 2 || time <= 0 || period <= 0) return std::nullopt;

  const std::string counters = contents(folder + "/cpu.stat");
  const auto counter = [&](const char* key) { return leading_number(line_after(counters, key)); };
  return CpuQuota{static_cast<double>(time) / static_cast<double>(period), file,
                  counter("nr_periods "), counter("nr_throttled "),
                  is_unified ? 1e-6 * static_cast<double>(counter("throttled_usec "))
                             : 1e-9 * static_cast<double>(counter("throttled_time "))};
}

}  // namespace headrace::platform
