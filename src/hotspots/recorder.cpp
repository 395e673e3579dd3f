#include "hotspots/recorder.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "hotspots/unwind.h"
#include "platform/perf_map.h"

namespace headrace::hotspots {
namespace {

constexpr size_t kMostThreads = 512, kMostPools = 256, kMostTimelineSteps = 512;

void keep_busiest(std::vector<ThreadUse>& threads) {
  std::sort(threads.begin(), threads.end(),
            [](const ThreadUse& a, const ThreadUse& b) { return a.seconds > b.seconds; });
  threads.resize(std::min(threads.size(), kMostThreads));
}

}  // namespace

Recorder::Recorder(int rate, bool remove_perf_maps)
    // Counting busy cores takes several samples of each.
    : remove_perf_maps_(remove_perf_maps), window_(std::max(0.05, 5.0 / rate)) {
  recording_.rate = rate;
  recording_.timeline_step = window_;
}

Recorder::Process& Recorder::process(int pid) {
  if (const auto found = processes_.find(pid); found != processes_.end()) return found->second;
  ++recording_.processes;
  Process& added = processes_.emplace(pid, Process{AddressSpace(pid)}).first->second;
  added.threads.try_emplace(pid);
  return added;
}

Recorder::Thread& Recorder::thread(int pid, int tid) {
  Process& owner = process(pid);
  Thread& found = owner.threads[tid];
  if (found.name.empty()) found.name = owner.name;
  return found;
}

void Recorder::on_fork(int parent, int child) {
  // A process that had this number has ended, but the perf map may be the new one's already.
  if (const auto old = processes_.find(child); old != processes_.end()) {
    const bool remove = std::exchange(remove_perf_maps_, false);
    retire_process(child);
    remove_perf_maps_ = remove;
  }
  const Process& from = process(parent);
  Process& added = process(child);
  added.space = from.space.forked(child);
  added.name = from.name;
  added.environment_read = true;
}

void Recorder::on_exec(int pid, const std::string& name) {
  Process& changed = process(pid);
  changed.space = AddressSpace(pid);
  changed.name = changed.threads[pid].name = name;
  changed.environment_read = false;
}

void Recorder::on_map(int pid, const MappedRange& range) {
  process(pid).space.map(range, modules_.find(range, pid));
}

void Recorder::reload(int pid) {
  Process& known = process(pid);
  if (known.name.empty()) known.name = thread_state(pid, pid).value_or(ThreadState()).name;
  const std::vector<MappedRange> ranges = code_ranges_of(pid);
  if (!ranges.empty()) known.space.unmap_all();
  for (const MappedRange& range : ranges) on_map(pid, range);
}

void Recorder::on_sample(const Sample& sample) {
  const Process& owner = process(sample.pid);
  const bool whole = unwind(owner.space, sample.registers, sample.stack, frames_);
  stack_.clear();
  traits_.clear();
  if (sample.in_kernel) stack_.push_back(tree_.label("[kernel]", "[kernel]"));
  for (const Location& frame : frames_) {
    stack_.push_back(tree_.function_at(frame, owner.space));
    traits_.push_back(recording_.functions[stack_.back()].traits);
  }
  if (!whole) stack_.push_back(tree_.label("[truncated]", ""));
  stack_.push_back(tree_.label(owner.name.empty() ? "[process]" : owner.name, ""));
  tree_.add(stack_, sample.seconds);

  const Location& leaf = frames_.front();
  const bool at_pause =
      leaf.binary != nullptr && ends_with_pause(leaf.binary->code_before(leaf.file_offset));
  const Verdict verdict = classify(traits_, sample.in_kernel, at_pause);
  Thread& sampled = thread(sample.pid, sample.tid);
  sampled.role.observe(traits_, whole);
  ++sampled.samples;
  sampled.seconds += sample.seconds;
  if (verdict.activity == Activity::Spin) {
    sampled.spin_seconds += sample.seconds;
    recording_.spin[verdict.spinner] += sample.seconds;
  }
  ++recording_.samples;
  recording_.whole_stacks += whole ? 1 : 0;
  recording_.cpu_seconds += sample.seconds;
  recording_.activities[static_cast<size_t>(verdict.activity)] += sample.seconds;

  const double time = std::max(sample.time - start_, 0.0);
  add_to_timeline(time, sample.seconds, verdict.activity);
  close_windows(time);
  window_seconds_ += sample.seconds;
}

void Recorder::add_to_timeline(double time, double seconds, Activity activity) {
  std::vector<ActivitySeconds>& timeline = recording_.timeline;
  while (time >= recording_.timeline_step * kMostTimelineSteps) {
    std::vector<ActivitySeconds> halved((timeline.size() + 1) / 2);
    for (size_t i = 0; i < timeline.size(); ++i) {
      for (size_t k = 0; k < kActivities; ++k) halved[i / 2][k] += timeline[i][k];
    }
    timeline = std::move(halved);
    recording_.timeline_step *= 2;
  }
  const auto step = static_cast<size_t>(time / recording_.timeline_step);
  if (step >= timeline.size()) timeline.resize(step + 1);
  timeline[step][static_cast<size_t>(activity)] += seconds;
}

void Recorder::close_windows(double time) {
  static const double cores = static_cast<double>(sysconf(_SC_NPROCESSORS_CONF));
  std::vector<double>& histogram = recording_.busy_cores;
  for (; window_start_ + window_ <= time; window_start_ += window_) {
    const double busy = std::min(std::exchange(window_seconds_, 0) / window_, cores);
    const auto count = static_cast<size_t>(std::lround(busy));
    if (count >= histogram.size()) histogram.resize(count + 1);
    histogram[count] += window_;
  }
}

void Recorder::retire(int pid, int tid) {
  constexpr int64_t kFewSamples = 3;
  std::map<int, Thread>& threads = process(pid).threads;
  const Thread ended = std::move(thread(pid, tid));
  threads.erase(tid);

  std::string name = tid == pid           ? "main"
                     : ended.samples == 0 ? "idle"
                                          : ended.role.pool_name(ended.name);
  if (recording_.pools.size() >= kMostPools && !recording_.pools.contains(name))
    name = "other threads";
  PoolUse& pool = recording_.pools[name];
  if (tid != pid) pool.runtime = ended.role.runtime();
  ++pool.threads;
  pool.busy_threads += ended.samples > kFewSamples ? 1 : 0;
  pool.seconds += ended.seconds;
  pool.spin_seconds += ended.spin_seconds;
  if (ended.samples > 0) {
    recording_.threads.push_back({pid, tid, ended.name, name, ended.seconds, ended.spin_seconds});
    if (recording_.threads.size() >= 2 * kMostThreads) keep_busiest(recording_.threads);
  }

  if (!threads.empty()) return;
  processes_.erase(pid);
  if (remove_perf_maps_ && !is_alive(pid)) unlink(platform::perf_map_path(pid).c_str());
}

void Recorder::retire_process(int pid) {
  while (processes_.contains(pid)) retire(pid, process(pid).threads.begin()->first);
}

Recording Recorder::finish() && {
  recording_.wall_seconds = seconds_now() - start_;
  add_to_timeline(recording_.wall_seconds, 0, Activity::Compute);
  close_windows(recording_.wall_seconds);
  while (!processes_.empty()) retire_process(processes_.begin()->first);
  keep_busiest(recording_.threads);
  return std::move(recording_);
}

}  // namespace headrace::hotspots
