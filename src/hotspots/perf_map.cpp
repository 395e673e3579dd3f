#include "hotspots/perf_map.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include "observe/text.h"
#include "platform/perf_map.h"

namespace headrace::hotspots {
namespace {

constexpr size_t kMostEntries = 1 << 18;
constexpr size_t kLongestName = 400;

/// A process in a container has a /tmp and a number of its own.
std::string path_for(int pid) {
  const std::string root = fmt::format("/proc/{}/root", pid);
  const std::string status = read_text(fmt::format("/proc/{}/status", pid));
  const std::string_view numbers = line_after(status, "NSpid:");
  std::string own = platform::perf_map_path(pid);
  struct stat theirs{};
  struct stat ours{};
  if (numbers.empty() || stat((root + "/tmp").c_str(), &theirs) != 0 || stat("/tmp", &ours) != 0) {
    return own;
  }
  const bool same_folder = theirs.st_dev == ours.st_dev && theirs.st_ino == ours.st_ino;
  const auto inner_pid = static_cast<int>(leading_number(numbers.substr(numbers.rfind('\t') + 1)));
  return (same_folder ? "" : root) + platform::perf_map_path(inner_pid);
}

}  // namespace

const std::string* PerfMap::name_at(uint64_t address) {
  if (const std::string* name = find(address)) return name;
  for (PerfMap* map = this; map != nullptr; map = map->parent_.get()) map->refresh();
  return find(address);
}

const std::string* PerfMap::find(uint64_t address) const {
  for (const PerfMap* map = this; map != nullptr; map = map->parent_.get()) {
    const auto entry = range_around(map->entries_, address);
    if (entry != map->entries_.end()) return &entry->second.name;
  }
  return nullptr;
}

void PerfMap::refresh() {
  if (path_.empty()) path_ = path_for(pid_);
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0 || static_cast<uint64_t>(status.st_size) == offset_) return;
  if (static_cast<uint64_t>(status.st_size) < offset_) offset_ = 0;
  const Descriptor file = open_regular(path_, O_NOFOLLOW);
  std::string buffer(size_t{64} << 10, '\0');
  while (file && entries_.size() < kMostEntries) {
    const ssize_t length =
        pread(file.get(), buffer.data(), buffer.size(), static_cast<off_t>(offset_));
    const std::string_view text(buffer.data(), length > 0 ? length : 0);
    const size_t end = text.rfind('\n');  // A last line without its end is still being written.
    if (end == std::string_view::npos) break;
    for (std::string_view line : observe::split(text.substr(0, end), '\n')) add_line(line);
    offset_ += end + 1;
  }
}

void PerfMap::add_line(std::string_view line) {
  // "BEGIN SIZE NAME", in hexadecimal.
  const size_t first = line.find(' ');
  const size_t second = line.find(' ', first + 1);
  if (second == std::string_view::npos) return;
  const uint64_t begin = leading_number(line, 16);
  const uint64_t end = begin + leading_number(line.substr(first), 16);
  if (end <= begin) return;
  entries_.erase(entries_.lower_bound(begin), entries_.lower_bound(end));
  entries_[begin] = {end, observe::shortened(line.substr(second + 1), kLongestName)};
}

}  // namespace headrace::hotspots
