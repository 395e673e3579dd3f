#pragma once

// Results go to standard output; errors, warnings and progress to standard error.

#include <memory>
#include <string>
#include <string_view>

namespace headrace::cli {

/// Writes to standard output at once. Throws an Error if that fails.
void print(std::string_view text);
/// "headrace: MESSAGE" on standard error, with control characters other than line ends escaped.
void print_error(std::string_view message);

/// Styles for standard output. They do nothing unless it is a terminal and NO_COLOR is unset.
std::string bold(std::string_view text);
std::string red(std::string_view text);

/// While it lives, shows "LABEL... 3 s" on standard error after two seconds, if that is a
/// terminal. Destroy it before printing.
class Progress {
 public:
  explicit Progress(std::string label);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Changes the label; the clock runs on.
  void set_label(std::string label);

 private:
  class Display;
  std::unique_ptr<Display> display_;
};

}  // namespace headrace::cli
