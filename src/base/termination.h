#pragma once

// Keeps Ctrl-C and its kin from leaving temporary files behind.

#include <csignal>
#include <string>

#include "base/fork.h"

namespace headrace {

/// From now on SIGINT, SIGTERM, SIGHUP and SIGQUIT remove the temporary files before they end the
/// process. A signal that is ignored or handled already is left so. This is for a program's `main`:
/// a library must not take over the signals of its host.
void clean_up_on_termination();

/// While one lives, those signals wait, and so does a `fork`. It is for the few system calls that
/// make, rename or remove a file. Delays may nest.
class TerminationDelay {
 public:
  TerminationDelay();
  TerminationDelay(const TerminationDelay&) = delete;
  TerminationDelay& operator=(const TerminationDelay&) = delete;
  ~TerminationDelay();

 private:
  ForkDelay no_fork_{ForkDelay::Kind::Cooperative};
  sigset_t saved_mask_{};
};

/// The path of a file that is removed when this is destroyed, or when a signal ends the process.
/// Make the file and this under one TerminationDelay.
class TemporaryPath {
 public:
  explicit TemporaryPath(std::string path);
  TemporaryPath(const TemporaryPath&) = delete;
  TemporaryPath& operator=(const TemporaryPath&) = delete;
  ~TemporaryPath();

  const std::string& path() const { return path_; }
  /// Removes the files of all that exist in this process. Safe in a signal handler, provided that
  /// no TerminationDelay is alive.
  static void remove_all();

 private:
  std::string path_;
  uint32_t generation_ = fork_generation();
  TemporaryPath* next_ = nullptr;
};

}  // namespace headrace
