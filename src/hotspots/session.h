#pragma once

#include <functional>
#include <string>
#include <vector>

#include "hotspots/recording.h"

namespace headrace::hotspots {

enum class SamplerChoice { Auto, Perf, Ptrace };

struct Options {
  std::vector<std::string> command;  ///< The program to start,
  int pid = 0;                       ///< or else the process to attach to.
  SamplerChoice sampler = SamplerChoice::Auto;
  int rate = 99;        ///< Samples for each second of a thread's CPU time.
  double duration = 0;  ///< Of sampling, in seconds; 0 for as long as the target runs.
  bool perf_maps =
      true;  ///< Ask CPython and headrace, through the environment, to name their code.
};

/// Samples the target until it ends, the duration has passed or the user interrupts, and hands the
/// recording to `report`. Then waits for a command that still runs, and returns its exit status;
/// 0 for a process that was attached to. It takes over signals and children, so it is for the main
/// thread of a program that has no others.
int profile_target(const Options& options, const std::function<void(const Recording&)>& report);

}  // namespace headrace::hotspots
