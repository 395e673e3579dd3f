#include "hotspots/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "hotspots/findings.h"
#include "observe/json.h"
#include "observe/page.h"

namespace headrace::hotspots {
namespace {

using observe::counted;
using observe::duration_text;
using observe::Json;
using observe::percent;
using observe::share;
using observe::Table;

constexpr std::string_view kScript =
#include "hotspots/hotspots.js.inc"
    ;

constexpr std::array<const char*, kActivities> kActivityKeys = {"compute", "spin", "python",
                                                                "startup"};
constexpr std::array<const char*, kActivities> kActivityNames = {"compute", "spin-waiting",
                                                                 "Python interpreter", "start-up"};

/// The functions with any time of one kind, most first. Frames that stand for no code are left out.
std::vector<const Function*> ranked(const Recording& run, double Function::* time, size_t top) {
  std::vector<const Function*> functions;
  for (const Function& function : run.functions) {
    if (function.*time > 0 && !function.library.empty()) functions.push_back(&function);
  }
  std::sort(functions.begin(), functions.end(),
            [&](const Function* a, const Function* b) { return a->*time > b->*time; });
  functions.resize(std::min(functions.size(), top));
  return functions;
}

using Times = std::vector<std::pair<std::string, double>>;

Times most_first(const std::map<std::string, double>& sums) {
  Times times(sums.begin(), sums.end());
  std::sort(times.begin(), times.end(),
            [](const auto& a, const auto& b) { return a.second > b.second; });
  return times;
}

Times library_times(const Recording& run) {
  std::map<std::string, double> sums;
  for (const Function& function : run.functions) {
    if (function.self > 0) sums[function.library] += function.self;
  }
  return most_first(sums);
}

Times spin_times(const Recording& run) {
  std::map<std::string, double> sums;
  for (const auto& [runtime, seconds] : run.spin) sums[std::string(name_of(runtime))] += seconds;
  return most_first(sums);
}

Times pool_times(const Recording& run) {
  std::map<std::string, double> sums;
  for (const auto& [name, pool] : run.pools) sums[name] = pool.seconds;
  return most_first(sums);
}

/// Sampling noise can make a window seem to use more cores than there are.
std::vector<double> busy_cores(const Recording& run) {
  std::vector<double> histogram(run.cores + 1);
  for (size_t count = 0; count < run.busy_cores.size(); ++count) {
    histogram[std::min<size_t>(count, run.cores)] += run.busy_cores[count];
  }
  return histogram;
}

std::vector<std::string> notes_of(const Recording& run) {
  std::vector<std::string> notes = run.notes;
  if (run.exit_status.value_or(0) != 0) {
    notes.push_back(fmt::format("The target ended with status {}.", *run.exit_status));
  }
  if (run.lost_samples > 0) {
    notes.push_back(fmt::format("{} could not be read in time; try a lower --rate.",
                                counted(run.lost_samples, "sample")));
  }
  if (run.samples < 50)
    notes.emplace_back("There are few samples; use a longer run or a higher --rate.");
  if (run.whole_stacks * 10 < run.samples * 9) {
    notes.push_back(
        fmt::format("{} of the stacks are cut short, so outer functions' totals are too low.",
                    percent(static_cast<double>(run.samples - run.whole_stacks),
                            static_cast<double>(run.samples))));
  }
  for (const Function& function : run.functions) {
    if (function.name != kUnnamedCode || share(function.self, run.cpu_seconds) < 0.05) continue;
    notes.push_back(fmt::format(
        "{} is in no perf map.{}", kUnnamedCode,
        run.uses_tensorflow ? " In TensorFlow it is oneDNN's, which ONEDNN_JIT_PROFILE=2 names."
                            : ""));
  }
  return notes;
}

std::string bar(double part, double whole) {
  constexpr double kWidth = 40;
  return std::string(std::lround(kWidth * std::min(share(part, whole), 1.0)), '#');
}

std::string activity_table(const Recording& run) {
  Table table({">time", ">share", "activity", ""});
  for (size_t i = 0; i < kActivities; ++i) {
    const double seconds = run.activities[i];
    table.add({duration_text(seconds), percent(seconds, run.cpu_seconds), kActivityNames[i],
               bar(seconds, run.cpu_seconds)});
    if (i != static_cast<size_t>(Activity::Spin)) continue;
    for (const auto& [name, spin] : spin_times(run)) {
      table.add({duration_text(spin), percent(spin, run.cpu_seconds), "  " + name, ""});
    }
  }
  return table.text("CPU time");
}

std::string cores_table(const Recording& run) {
  constexpr size_t kMostRows = 12;
  const std::vector<double> histogram = busy_cores(run);
  const double total = std::accumulate(histogram.begin(), histogram.end(), 0.0);
  const size_t stride = (histogram.size() + kMostRows - 1) / kMostRows;
  Table table({">cores", ">share", ""});
  for (size_t low = 0, high = 0; low < histogram.size() && total > 0; low = high + 1) {
    high = low < 2 ? low : std::min(low + stride, histogram.size()) - 1;
    const double seconds = std::accumulate(&histogram[low], &histogram[high] + 1, 0.0);
    table.add({low == high ? std::to_string(low) : fmt::format("{}-{}", low, high),
               percent(seconds, total), bar(seconds, total)});
  }
  return table.text("Busy cores, by wall time");
}

std::string function_table(const Recording& run, double Function::* order, std::string_view title,
                           size_t top) {
  Table table({">self", ">total", "function", "library"});
  for (const Function* function : ranked(run, order, top)) {
    const double self = order == &Function::python_self ? function->python_self : function->self;
    table.add({percent(self, run.cpu_seconds), percent(function->total, run.cpu_seconds),
               observe::shortened(function->name, 72), observe::shortened(function->library, 36)});
  }
  return table.text(title);
}

std::string library_table(const Recording& run, size_t top) {
  Table table({">time", ">share", "library"});
  const Times times = library_times(run);
  for (const auto& [name, seconds] : std::span(times).first(std::min(top, times.size()))) {
    table.add({duration_text(seconds), percent(seconds, run.cpu_seconds), name});
  }
  return table.text("Libraries");
}

std::string pool_table(const Recording& run, size_t top) {
  Table table({">time", ">share", ">spinning", ">threads", ">busy", "pool"});
  const Times times = pool_times(run);
  for (const auto& [name, seconds] : std::span(times).first(std::min(top, times.size()))) {
    const PoolUse& pool = run.pools.at(name);
    table.add({duration_text(seconds), percent(seconds, run.cpu_seconds),
               percent(pool.spin_seconds, seconds), std::to_string(pool.threads),
               std::to_string(pool.busy_threads), name});
  }
  return table.text("Threads");
}

Json functions_json(const Recording& run, double Function::* order, size_t top) {
  Json list = Json::array();
  for (const Function* function : ranked(run, order, top)) {
    list.push_back(
        {{"name", function->name},
         {"signature", function->signature},
         {"library", function->library},
         {"self_seconds", order == &Function::python_self ? function->python_self : function->self},
         {"total_seconds", function->total}});
  }
  return list;
}

Json times_json(const Times& times) {
  Json list = Json::array();
  for (const auto& [name, seconds] : times) list.push_back({{"name", name}, {"seconds", seconds}});
  return list;
}

Json pools_json(const Recording& run) {
  Json list = Json::array();
  for (const auto& [name, seconds] : pool_times(run)) {
    const PoolUse& pool = run.pools.at(name);
    list.push_back({{"name", name},
                    {"threads", pool.threads},
                    {"busy_threads", pool.busy_threads},
                    {"seconds", seconds},
                    {"spin_seconds", pool.spin_seconds}});
  }
  return list;
}

Json threads_json(const Recording& run) {
  Json list = Json::array();
  for (const ThreadUse& thread : run.threads) {
    list.push_back({{"pid", thread.pid},
                    {"tid", thread.tid},
                    {"name", thread.name},
                    {"pool", thread.pool},
                    {"seconds", thread.seconds},
                    {"spin_seconds", thread.spin_seconds}});
  }
  return list;
}

Json recording_json(const Recording& run, size_t most_functions) {
  Json activities = Json::object();
  Json timeline = {{"step_seconds", run.timeline_step}};
  for (size_t i = 0; i < kActivities; ++i) {
    activities[kActivityKeys[i]] = run.activities[i];
    Json& series = timeline[kActivityKeys[i]] = Json::array();
    for (const ActivitySeconds& step : run.timeline) {
      series.push_back(std::round(1000 * step[i] / run.timeline_step) / 1000);
    }
  }
  Json settings = Json::object();
  for (const auto& [name, setting] : run.settings) {
    settings[name] = {{"value", setting.value}, {"heeded", setting.heeded}};
  }
  Json quota;
  if (run.quota) {
    quota = {{"cgroup", run.quota->path},
             {"cores", run.quota->cores},
             {"periods", run.quota->periods},
             {"throttled_periods", run.quota->throttled_periods},
             {"throttled_seconds", run.quota->throttled_seconds}};
  }
  return {{"command", run.command},
          {"exit_status", run.exit_status ? Json(*run.exit_status) : Json()},
          {"sampler", run.sampler},
          {"rate", run.rate},
          {"samples", run.samples},
          {"lost_samples", run.lost_samples},
          {"whole_stacks", run.whole_stacks},
          {"processes", run.processes},
          {"wall_seconds", run.wall_seconds},
          {"cpu_seconds", run.cpu_seconds},
          {"cores", run.cores},
          {"quota", quota},
          {"settings", settings},
          {"notes", notes_of(run)},
          {"findings", observe::findings_json(diagnose(run))},
          {"activities", activities},
          {"spin", times_json(spin_times(run))},
          {"busy_cores", busy_cores(run)},
          {"runnable_threads", run.runnable_threads},
          {"pools", pools_json(run)},
          {"threads", threads_json(run)},
          {"libraries", times_json(library_times(run))},
          {"functions", functions_json(run, &Function::total, most_functions)},
          {"python_functions", functions_json(run, &Function::python_self, most_functions)},
          {"timeline", timeline}};
}

/// The call tree without the nodes that are too narrow to draw, even when zoomed in on.
Json flame_json(const Recording& run) {
  constexpr double kNarrowest = 1e-4;
  std::vector<double> totals(run.calls.size());
  for (size_t node = totals.size(); node-- > 1;) {
    totals[node] += run.calls[node].self;
    totals[run.calls[node].parent] += totals[node];
  }
  Json frames = Json::array();
  Json nodes = Json::array();
  std::map<uint32_t, size_t> frame_numbers;
  std::vector<int64_t> node_numbers(totals.size(), -1);
  for (size_t node = 1; node < totals.size(); ++node) {
    if (totals[node] <= kNarrowest * totals[0]) continue;
    const CallNode& call = run.calls[node];
    const auto [frame, added] = frame_numbers.try_emplace(call.function, frames.size());
    const Function& function = run.functions[call.function];
    if (added) frames.push_back(Json::array({function.name, function.signature, function.library}));
    node_numbers[node] = static_cast<int64_t>(nodes.size());
    nodes.push_back(Json::array(
        {node_numbers[call.parent], frame->second, std::round(totals[node] * 1e6) / 1e6}));
  }
  return {{"frames", frames}, {"nodes", nodes}};
}

}  // namespace

std::string report_text(const Recording& run, size_t top) {
  std::string text = fmt::format(
      "\nHotspots of {}\n  {} of wall time, {} of CPU time: {:.2f} of {} busy\n  {} at {} Hz ({}), "
      "{}\n",
      printable(observe::shortened(run.command, 200)), duration_text(run.wall_seconds),
      duration_text(run.cpu_seconds), share(run.cpu_seconds, run.wall_seconds),
      counted(run.cores, "core"), counted(run.samples, "sample"), run.rate, run.sampler,
      counted(run.processes, "process"));
  for (const std::string& note : notes_of(run)) text += fmt::format("  {}\n", note);
  return text + activity_table(run) + cores_table(run) +
         function_table(run, &Function::self, "Functions", top) +
         function_table(run, &Function::python_self,
                        "Python functions, with the native code that they call", top) +
         library_table(run, top) + pool_table(run, top) + observe::findings_text(diagnose(run));
}

std::string report_json(const Recording& run) {
  return observe::json_text(recording_json(run, SIZE_MAX)) + '\n';
}

std::string report_html(const Recording& run) {
  constexpr size_t kMostFunctions = 3000;
  Json data = recording_json(run, kMostFunctions);
  data["flame"] = flame_json(run);
  return observe::html_page("headrace hotspots", kScript, observe::json_text(data, -1));
}

std::string folded_stacks(const Recording& run) {
  std::vector<std::string> names;
  names.reserve(run.functions.size());
  for (const Function& function : run.functions) {
    std::string& name = names.emplace_back(printable(function.name));
    std::replace(name.begin(), name.end(), ';', ':');
  }
  std::string text;
  std::vector<std::string> path;
  for (const CallNode& call : run.calls) {
    const int64_t microseconds = std::llround(call.self * 1e6);
    if (microseconds == 0) continue;
    path.clear();
    for (const CallNode* node = &call; node != run.calls.data(); node = &run.calls[node->parent]) {
      path.push_back(names[node->function]);
    }
    std::reverse(path.begin(), path.end());
    text += fmt::format("{} {}\n", observe::joined_text(path, ";"), microseconds);
  }
  return text;
}

}  // namespace headrace::hotspots
