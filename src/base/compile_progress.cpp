#include "base/compile_progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "base/fork.h"
#include "base/termination.h"

namespace headrace {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kPatience{2};
constexpr std::chrono::milliseconds kRefresh{250};
/// A longer pause between two stages starts a new wait.
constexpr std::chrono::milliseconds kLongestPause{250};

std::atomic<bool> has_display = false;
std::atomic<bool> shown = false;
std::atomic<int64_t> expected_kernels = 0;
std::atomic<int64_t> finished_kernels = 0;
// Only whoever has set `has_display` uses these two.
Clock::time_point wait_began;
Clock::time_point last_stage_ended;

/// Spaces wipe the last line, so that no escape codes are needed.
void write_line(std::string_view text, size_t width, std::string_view end) {
  std::array<char, 128> line{};
  const auto written = fmt::format_to_n(line.data(), line.size(), "\r{:{}}{}", text, width, end);
  std::fwrite(line.data(), 1, std::min(written.size, line.size()), stderr);
}

}  // namespace

class CompileProgress::Display {
 public:
  Display() : thread_([this] { show(); }) {}
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;

  ~Display() {
    {
      const std::lock_guard lock(mutex_);
      is_done_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

  bool has_thread() const { return generation_ == fork_generation(); }

 private:
  void show() {
    std::unique_lock lock(mutex_);
    size_t width = 0;
    for (Clock::time_point next = wait_began + kPatience;
         !wake_.wait_until(lock, next, [&] { return is_done_; }); next = Clock::now() + kRefresh) {
      const auto age = std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - wait_began);
      std::string line = fmt::format("headrace: compiling... {} s", age.count());
      if (const int64_t all = expected_kernels; all > 0)
        line += fmt::format(", {} of {} kernels", std::min<int64_t>(finished_kernels, all), all);
      width = std::max(width, line.size());
      shown = true;
      write_line(line, width, "");
    }
    if (width > 0) write_line("", width, "\r");
    shown = false;
  }

  uint32_t generation_ = fork_generation();
  std::mutex mutex_;
  std::condition_variable wake_;
  bool is_done_ = false;
  std::thread thread_;
};

CompileProgress::CompileProgress() {
  if (!is_terminal(STDERR_FILENO) || has_display.exchange(true)) return;
  if (Clock::now() - last_stage_ended > kLongestPause) {
    wait_began = Clock::now();
    expected_kernels = 0;
    finished_kernels = 0;
  }
  try {
    // The new thread inherits the mask, so that it is never the one to get Ctrl-C.
    const TerminationDelay signals_blocked;
    display_ = std::make_unique<Display>();
  } catch (const std::exception&) {  // The compilation matters more than its line.
    has_display = false;
  }
}

CompileProgress::~CompileProgress() {
  if (!display_) return;
  if (!display_->has_thread()) {
    // This is the child of a fork, which has no thread to join.
    [[maybe_unused]] const Display* abandoned = display_.release();
  }
  display_.reset();
  last_stage_ended = Clock::now();
  has_display = false;
}

void CompileProgress::expect_kernels(int64_t count) { expected_kernels += count; }

void CompileProgress::finish_kernel() { ++finished_kernels; }

bool CompileProgress::is_shown() { return shown; }

bool is_terminal(int descriptor) {
  const char* kind = std::getenv("TERM");
  return isatty(descriptor) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace headrace
