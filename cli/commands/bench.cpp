#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"
#include "cli/input_options.h"
#include "cli/model_options.h"
#include "cli/terminal.h"
#include "cli/usage.h"
#include "headrace/threads.h"
#include "observe/json.h"
#include "observe/text.h"

namespace headrace::cli {
namespace {

using observe::duration_text;
using observe::Json;

constexpr size_t kFewestCalls = 5;
// Bounds the memory that the times take.
constexpr size_t kMostTimedCalls = 2'000'000;

struct Measurement {
  double load = 0;
  double first_call = 0;
  /// Of the timed calls, in order of size.
  std::vector<double> latencies;
  double wall = 0;
  double cpu = 0;
  int threads = 0;
  int64_t peak_bytes = 0;

  /// The nearest rank, so always the time of a real call.
  double percentile(double share) const {
    const auto rank = static_cast<size_t>(std::ceil(share * static_cast<double>(latencies.size())));
    return latencies[std::clamp<size_t>(rank, 1, latencies.size()) - 1];
  }
  double rate() const { return static_cast<double>(latencies.size()) / wall; }
  double budget_share() const { return cpu / (wall * threads); }
};

class Bench final : public Command {
 public:
  Bench()
      : Command("Measure a model's latency and throughput, on made-up inputs unless given",
                {"headrace bench saved_model/",
                 "headrace bench bert/ --batch 8 --length 384 --threads 4",
                 "headrace bench frozen.pb --input x=x.npy --runs 1000 --json"}) {
    option("--seconds", "S", "How long to measure (2)", seconds_);
    option("--runs", "N", "Time exactly this many calls instead", runs_);
    option("--warmup", "N", "Untimed calls after the first (2)", warmup_, 0);
    json_flag(json_);
    thread_options();
    dump_option();
  }

  int run() override {
    if (runs_ > 0 && seconds_ > 0) throw UsageError("give --seconds or --runs, not both");
    Measurement result;
    const double start = wall_seconds();
    const Model model = model_.load();
    result.load = wall_seconds() - start;
    const std::vector<Tensor> inputs = inputs_.read(model);
    try {
      measure(model, inputs, result);
    } catch (const Error& error) {
      if (inputs_.made_up().empty() || error.code() != ErrorCode::InvalidArgument) throw;
      fail("{}\nThe values of {} were made up; --input gives real ones.", error.what(),
           quoted_list(inputs_.made_up()));
    }
    print(json_ ? observe::json_text(as_json(model, inputs, result)) + "\n"
                : as_text(model, inputs, result));
    return 0;
  }

 private:
  void measure(const Model& model, const std::vector<Tensor>& inputs, Measurement& result) const {
    const Progress progress("Measuring");
    std::vector<Tensor> outputs(model.outputs().size());
    const double before_first = wall_seconds();
    model.run(inputs, outputs);
    result.first_call = wall_seconds() - before_first;
    for (int i = 0; i < warmup_; ++i) model.run(inputs, outputs);

    const double cpu_start = cpu_seconds();
    const double start = wall_seconds();
    for (double last = start; wants_more(result.latencies.size(), result.wall);) {
      model.run(inputs, outputs);
      const double now = wall_seconds();
      result.latencies.push_back(now - last);
      result.wall = now - start;
      last = now;
    }
    result.cpu = cpu_seconds() - cpu_start;
    result.threads = threads();
    result.peak_bytes = peak_memory();
    std::sort(result.latencies.begin(), result.latencies.end());
  }

  bool wants_more(size_t calls, double elapsed) const {
    if (runs_ > 0) return calls < static_cast<size_t>(runs_);
    return calls < kFewestCalls ||
           (calls < kMostTimedCalls && elapsed < (seconds_ > 0 ? seconds_ : 2));
  }

  bool is_made_up(const std::string& name) const {
    return std::count(inputs_.made_up().begin(), inputs_.made_up().end(), name) > 0;
  }

  std::string as_text(const Model& model, const std::vector<Tensor>& inputs,
                      const Measurement& result) const {
    std::string text;
    const auto line = [&](std::string_view label, const std::string& value) {
      text += fmt::format("{:<13}{}\n", label, value);
    };
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].defined()) continue;
      const std::string& name = model.inputs()[i].name;
      line("input", fmt::format("{}  {}  {}{}", printable(name), inputs[i].dtype(),
                                inputs[i].shape(), is_made_up(name) ? "  (made up)" : ""));
    }
    line("load", duration_text(result.load));
    line("first call", duration_text(result.first_call));
    line("latency",
         fmt::format("median {}, p90 {}, p99 {}, min {}, max {}",
                     bold(duration_text(result.percentile(0.5))),
                     duration_text(result.percentile(0.9)), duration_text(result.percentile(0.99)),
                     duration_text(result.percentile(0)), duration_text(result.percentile(1))));
    line("throughput", fmt::format("{:.1f} calls/s ({} in {})", result.rate(),
                                   observe::counted(std::ssize(result.latencies), "call"),
                                   duration_text(result.wall)));
    line("CPU", fmt::format("{:.0f}% of a budget of {}", 100 * result.budget_share(),
                            observe::counted(result.threads, "thread")));
    line("peak memory", fmt::format("{:.0f} MB", static_cast<double>(result.peak_bytes) / 1e6));
    return text;
  }

  Json as_json(const Model& model, const std::vector<Tensor>& inputs,
               const Measurement& result) const {
    Json fed = Json::object();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].defined()) continue;
      const std::string& name = model.inputs()[i].name;
      fed[name] = {{"dtype", name_of(inputs[i].dtype())},
                   {"shape", inputs[i].shape()},
                   {"made_up", is_made_up(name)}};
    }
    const Json latency = {
        {"min", 1e3 * result.percentile(0)},   {"p50", 1e3 * result.percentile(0.5)},
        {"p90", 1e3 * result.percentile(0.9)}, {"p99", 1e3 * result.percentile(0.99)},
        {"max", 1e3 * result.percentile(1)},   {"mean", 1e3 / result.rate()}};
    return {{"inputs", fed},
            {"load_ms", 1e3 * result.load},
            {"first_call_ms", 1e3 * result.first_call},
            {"calls", result.latencies.size()},
            {"latency_ms", latency},
            {"calls_per_second", result.rate()},
            {"threads", result.threads},
            {"budget_share", result.budget_share()},
            {"peak_memory_bytes", result.peak_bytes}};
  }

  ModelOptions model_{*this};
  InputOptions inputs_{*this, InputOptions::Missing::MadeUp};
  double seconds_ = 0;
  int runs_ = 0;
  int warmup_ = 2;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> bench_command() { return std::make_unique<Bench>(); }

}  // namespace headrace::cli
