#include <cstdio>

#include "base/file.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "hotspots/report.h"
#include "hotspots/session.h"

namespace headrace::cli {
namespace {

using hotspots::SamplerChoice;

SamplerChoice sampler_named(const std::string& name) {
  if (name == "auto") return SamplerChoice::Auto;
  if (name == "perf") return SamplerChoice::Perf;
  if (name == "ptrace") return SamplerChoice::Ptrace;
  throw UsageError(in_quotes(name) + " is none of auto, perf and ptrace");
}

class Hotspots final : public Command {
 public:
  Hotspots()
      : Command("Sample any program, and say where its CPU time goes",
                {"headrace hotspots -- python train.py",
                 "headrace hotspots --html report.html -- ./server --port 8500",
                 "headrace hotspots --pid 1234 --duration 30"}) {
    rest("COMMAND", "The program to run, and its arguments", options_.command);
    option("--pid", "PID", "Attach to a running process, until Ctrl-C", options_.pid);
    option("--duration", "SECONDS", "Stop sampling after this long", options_.duration);
    option("--rate", "HZ", "Samples a second of each busy thread (default 99)", options_.rate);
    add({"--sampler", "NAME", "perf, ptrace, or auto for the first that is allowed (default)",
         [this](const std::string& name) { options_.sampler = sampler_named(name); }});
    flag("--no-perf-maps", "Do not set PYTHONPERFSUPPORT and HEADRACE_PERF_MAP", no_perf_maps_);
    option("--top", "N", "Rows in each table (default 15)", top_);
    option("-o,--output", "FILE", "Write the summary or the JSON here", output_);
    option("--html", "FILE", "Write a page with a flame graph", html_);
    option("--folded", "FILE", "Write folded stacks, for other flame graph tools", folded_);
    json_flag(json_);
  }

  int run() override {
    constexpr int kHighestRate = 10'000;
    if (options_.command.empty() == (options_.pid == 0))
      throw UsageError("give either a COMMAND or --pid");
    if (options_.rate > kHighestRate) throw UsageError("--rate is at most 10000");
    options_.perf_maps = !no_perf_maps_;
    // A path that cannot be written should fail now, not after a long run.
    for (const std::string& path : {output_, html_, folded_}) {
      if (!path.empty()) const OutputFile trial(path);
    }
    return hotspots::profile_target(options_, [this](const auto& recording) { report(recording); });
  }

 private:
  void report(const hotspots::Recording& recording) const {
    const std::string text = json_ ? report_json(recording) : report_text(recording, top_);
    if (!html_.empty()) write_file(html_, report_html(recording));
    if (!folded_.empty()) write_file(folded_, folded_stacks(recording));
    if (!output_.empty()) {
      write_file(output_, text);
    } else if (json_ || options_.command.empty()) {
      print(text);
    } else {
      (void)std::fputs(text.c_str(), stderr);  // Standard output is the command's.
    }
  }

  hotspots::Options options_;
  std::string output_, html_, folded_;
  int top_ = 15;
  bool json_ = false, no_perf_maps_ = false;
};

}  // namespace

std::unique_ptr<Command> hotspots_command() { return std::make_unique<Hotspots>(); }

}  // namespace headrace::cli
