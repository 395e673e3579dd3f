#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// What /proc and the clocks say. A process may end at any moment, so nothing here throws: what is
// gone reads as empty.
namespace headrace::hotspots {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor();
  int get() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

/// Opens `path` for reading if it is a regular file; a pipe or a device could block.
Descriptor open_regular(const std::string& path, int flags = 0);
std::string read_text(const std::string& path);
/// The number that `text` starts with, after any white space, or 0.
uint64_t leading_number(std::string_view text, int base = 10);
/// The rest of the line that starts with `key`.
std::string_view line_after(std::string_view text, std::string_view key);
std::string_view file_name(std::string_view path);

/// On CLOCK_MONOTONIC.
double seconds_now();
/// The CPU time of the calling thread.
double own_cpu_seconds();

struct ThreadState {
  std::string name;
  char state = '?';  ///< 'R' if it runs or waits for a core.
  int parent = 0;
  double cpu_seconds = 0;  ///< In whole clock ticks.
};

std::optional<ThreadState> thread_state(int pid, int tid);
/// As exact as the kernel keeps it.
double thread_cpu_seconds(int pid, int tid);
std::vector<int> threads_of(int pid);
/// `pid`, then its children, their children and so on.
std::vector<int> family_of(int pid);
bool is_alive(int pid);

/// A range of executable memory.
struct MappedRange {
  uint64_t begin = 0, end = 0, offset = 0, inode = 0;
  std::string path;
};

std::vector<MappedRange> code_ranges_of(int pid);

}  // namespace headrace::hotspots
