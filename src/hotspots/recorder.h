#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "hotspots/address_space.h"
#include "hotspots/arch.h"
#include "hotspots/call_tree.h"
#include "hotspots/classify.h"
#include "hotspots/recording.h"

namespace headrace::hotspots {

struct Sample {
  int pid = 0, tid = 0;
  double time = 0;     ///< As `seconds_now` gives it.
  double seconds = 0;  ///< The CPU time that it stands for.
  bool in_kernel = false;
  Registers registers;
  std::span<const uint8_t> stack;
};

/// Follows the target's processes and threads, and sums up their samples as they come.
class Recorder {
 public:
  struct Thread {
    std::string name;
    ThreadRole role;
    int64_t samples = 0;
    double seconds = 0, spin_seconds = 0;
    bool missing = false;  ///< At the last look in /proc.
  };
  struct Process {
    AddressSpace space;
    std::string name;
    std::map<int, Thread> threads;
    bool environment_read = false;
  };

  /// `remove_perf_maps` says that the maps in /tmp were written for this recording alone.
  Recorder(int rate, bool remove_perf_maps);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  Recording& recording() { return recording_; }
  Modules& modules() { return modules_; }
  std::map<int, Process>& processes() { return processes_; }
  /// These add what they do not find.
  Process& process(int pid);
  Thread& thread(int pid, int tid);

  void on_fork(int parent, int child);
  void on_exec(int pid, const std::string& name);
  void on_map(int pid, const MappedRange& range);
  /// Takes a process's name and mappings from /proc.
  void reload(int pid);
  void on_sample(const Sample& sample);
  /// Moves a thread that has ended into the totals, and with the last its process.
  void retire(int pid, int tid);

  Recording finish() &&;

 private:
  void retire_process(int pid);
  void add_to_timeline(double time, double seconds, Activity activity);
  void close_windows(double time);

  Recording recording_;
  CallTree tree_{recording_};
  Modules modules_;
  std::map<int, Process> processes_;
  bool remove_perf_maps_;
  double start_ = seconds_now();
  double window_, window_start_ = 0, window_seconds_ = 0;

  // Kept between samples for their capacity.
  std::vector<Location> frames_;
  std::vector<uint32_t> stack_;
  std::vector<Traits> traits_;
};

}  // namespace headrace::hotspots
