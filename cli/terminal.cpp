#include "cli/terminal.h"

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "base/compile_progress.h"
#include "base/error.h"
#include "base/text.h"

namespace headrace::cli {
namespace {

std::string styled(int descriptor, std::string_view style, std::string_view text) {
  const char* no_color = std::getenv("NO_COLOR");
  if (!is_terminal(descriptor) || (no_color != nullptr && *no_color != '\0'))
    return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", style, text);
}

void write_error(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail(ErrorCode::ResourceExhausted, "cannot write to standard output: {}",
         std::generic_category().message(errno));
  }
}

void print_error(std::string_view message) {
  std::string text = styled(STDERR_FILENO, "1;31", "headrace:") + " ";
  for (const std::string& line : split_text(message, '\n')) text += printable(line) + "\n";
  write_error(text);
}

std::string bold(std::string_view text) { return styled(STDOUT_FILENO, "1", text); }
std::string red(std::string_view text) { return styled(STDOUT_FILENO, "31", text); }

class Progress::Display {
 public:
  explicit Display(std::string label) : label_(std::move(label)), thread_([this] { show(); }) {}
  Display(const Display&) = delete;
  Display& operator=(const Display&) = delete;

  ~Display() {
    {
      const std::lock_guard lock(mutex_);
      done_ = true;
    }
    wake_.notify_one();
    thread_.join();
  }

  void set_label(std::string label) {
    const std::lock_guard lock(mutex_);
    label_ = std::move(label);
  }

 private:
  void show() {
    const auto start = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    // Spaces wipe the last line, so that no escape codes are needed.
    size_t width = 0;
    for (std::chrono::seconds age(2); !wake_.wait_until(lock, start + age, [&] { return done_; });
         ++age) {
      if (CompileProgress::is_shown()) continue;
      std::string line = fmt::format("{}... {} s", printable(label_), age.count());
      width = std::max(width, line.size());
      line.resize(width, ' ');
      write_error("\r" + line);
    }
    if (width > 0) write_error("\r" + std::string(width, ' ') + "\r");
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::string label_;
  bool done_ = false;
  std::thread thread_;
};

Progress::Progress(std::string label) {
  if (is_terminal(STDERR_FILENO)) display_ = std::make_unique<Display>(std::move(label));
}

Progress::~Progress() = default;

void Progress::set_label(std::string label) {
  if (display_) display_->set_label(std::move(label));
}

}  // namespace headrace::cli
