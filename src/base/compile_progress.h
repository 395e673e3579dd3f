#pragma once

#include <cstdint>
#include <memory>

namespace headrace {

/// While it lives, a stage is being compiled. If that takes more than two seconds and standard
/// error is a terminal, one line there says how far it has come, and is wiped at the end:
///
///     headrace: compiling... 3 s, 120 of 283 kernels
///
/// Stages that follow each other closely count as one wait. Of several at once, the first is shown.
class CompileProgress {
 public:
  CompileProgress();
  CompileProgress(const CompileProgress&) = delete;
  CompileProgress& operator=(const CompileProgress&) = delete;
  ~CompileProgress();

  /// Counts kernels that are to be compiled, and one that has been. Safe on any thread.
  static void expect_kernels(int64_t count);
  static void finish_kernel();
  /// Whether the line is on the terminal now, so that no other progress should be written there.
  static bool is_shown();

 private:
  class Display;
  std::unique_ptr<Display> display_;
};

/// Whether a file descriptor is a terminal that can rewrite a line.
bool is_terminal(int descriptor);

}  // namespace headrace
