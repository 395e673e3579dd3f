#include "hotspots/system.h"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <ctime>
#include <map>

#include "observe/text.h"

namespace headrace::hotspots {
namespace {

using observe::split;

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

std::vector<int> numbered_entries(const std::string& path) {
  std::vector<int> numbers;
  DIR* const folder = opendir(path.c_str());
  if (folder == nullptr) return numbers;
  while (const dirent* entry = readdir(folder)) {
    if (const auto number = static_cast<int>(leading_number(entry->d_name)))
      numbers.push_back(number);
  }
  closedir(folder);
  return numbers;
}

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

Descriptor open_regular(const std::string& path, int flags) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return Descriptor();
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | flags));
}

std::string read_text(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> buffer;
  while (file) {
    const ssize_t length = read(file.get(), buffer.data(), buffer.size());
    if (length <= 0) break;
    text.append(buffer.data(), length);
  }
  return text;
}

uint64_t leading_number(std::string_view text, int base) {
  text = trimmed(text);
  if (base == 16 && text.starts_with("0x")) text.remove_prefix(2);
  uint64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number, base);
  return number;
}

std::string_view line_after(std::string_view text, std::string_view key) {
  for (std::string_view line : split(text, '\n')) {
    if (line.starts_with(key)) return trimmed(line.substr(key.size()));
  }
  return {};
}

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

double seconds_now() { return seconds_on(CLOCK_MONOTONIC); }

double own_cpu_seconds() { return seconds_on(CLOCK_THREAD_CPUTIME_ID); }

std::optional<ThreadState> thread_state(int pid, int tid) {
  // "TID (NAME) STATE PARENT ...", where the name may hold anything.
  const std::string text = read_text(fmt::format("/proc/{}/task/{}/stat", pid, tid));
  const size_t open = text.find('(');
  const size_t close = text.rfind(") ");
  if (close == std::string::npos || open > close) return std::nullopt;
  const auto fields = split(std::string_view(text).substr(close + 2), ' ');
  if (fields.size() < 13 || fields[0].empty()) return std::nullopt;
  const uint64_t ticks = leading_number(fields[11]) + leading_number(fields[12]);
  return ThreadState{text.substr(open + 1, close - open - 1), fields[0][0],
                     static_cast<int>(leading_number(fields[1])),
                     static_cast<double>(ticks) / static_cast<double>(sysconf(_SC_CLK_TCK))};
}

double thread_cpu_seconds(int pid, int tid) {
  const uint64_t nanoseconds =
      leading_number(read_text(fmt::format("/proc/{}/task/{}/schedstat", pid, tid)));
  if (nanoseconds > 0) return 1e-9 * static_cast<double>(nanoseconds);
  return thread_state(pid, tid).value_or(ThreadState()).cpu_seconds;
}

std::vector<int> threads_of(int pid) { return numbered_entries(fmt::format("/proc/{}/task", pid)); }

std::vector<int> family_of(int pid) {
  std::map<int, std::vector<int>> children;
  for (int other : numbered_entries("/proc")) {
    const auto state = thread_state(other, other);
    if (state && other != getpid()) children[state->parent].push_back(other);
  }
  std::vector<int> family{pid};
  for (size_t i = 0; i < family.size(); ++i) {
    const std::vector<int> next = std::move(children[family[i]]);
    family.insert(family.end(), next.begin(), next.end());
  }
  return family;
}

bool is_alive(int pid) {
  // A main thread that has ended stays as a zombie while the others run.
  const auto state = thread_state(pid, pid);
  return state && (state->state != 'Z' || threads_of(pid).size() > 1);
}

std::vector<MappedRange> code_ranges_of(int pid) {
  std::vector<MappedRange> ranges;
  const std::string text = read_text(fmt::format("/proc/{}/maps", pid));
  for (std::string_view line : split(text, '\n')) {
    // "BEGIN-END r-xp OFFSET DEVICE INODE   PATH"
    const auto next = [&](char separator) {
      const std::string_view field = line.substr(0, line.find(separator));
      line.remove_prefix(std::min(line.size(), field.size() + 1));
      return field;
    };
    MappedRange range;
    range.begin = leading_number(next('-'), 16);
    range.end = leading_number(next(' '), 16);
    if (!observe::contains(next(' '), "x")) continue;
    range.offset = leading_number(next(' '), 16);
    next(' ');
    range.inode = leading_number(next(' '));
    range.path = trimmed(line);
    ranges.push_back(std::move(range));
  }
  return ranges;
}

}  // namespace headrace::hotspots
