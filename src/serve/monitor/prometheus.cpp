#include "serve/monitor/prometheus.h"

#include <fmt/core.h>

#include "base/text.h"

namespace headrace::serve {
namespace {

std::string label(std::string_view name, std::string_view value) {
  std::string text = std::string(name) + "=\"";
  for (const char c : printable(value)) {
    if (c == '"' || c == '\\') text += '\\';
    text += c;
  }
  return text + '"';
}

/// Gathers samples, and gives them out metric by metric, as the format asks.
class Exposition {
 public:
  void counter(const std::string& name, const std::string& labels, int64_t value) {
    samples_of(name, "counter") += fmt::format("{}{{{}}} {}\n", name, labels, value);
  }

  void histogram(const std::string& name, const std::string& labels, const Histogram& values) {
    std::string& text = samples_of(name, "histogram");
    int64_t count = 0;
    for (size_t i = 0; i < values.counts().size(); ++i) {
      count += values.counts()[i];
      const bool is_last = i == values.bounds().size();
      text +=
          fmt::format("{}_bucket{{{}{}le=\"{}\"}} {}\n", name, labels, labels.empty() ? "" : ",",
                      is_last ? "+Inf" : fmt::format("{:g}", values.bounds()[i]), count);
    }
    text += fmt::format("{0}_sum{{{1}}} {2}\n{0}_count{{{1}}} {3}\n", name, labels, values.sum(),
                        count);
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, samples] : by_name_) all += samples;
    return all;
  }

 private:
  std::string& samples_of(const std::string& name, std::string_view type) {
    std::string& samples = by_name_[name];
    if (samples.empty()) samples = fmt::format("# TYPE {} {}\n", name, type);
    return samples;
  }

  std::map<std::string, std::string> by_name_;
};

std::string serving(std::string_view name) { return ":tensorflow:serving:" + std::string(name); }

void add_traffic(Exposition& out, const std::string& name, const Traffic::Totals& totals) {
  const std::string model = label("model_name", name) + ',';
  for (int code = 0; code < kCodeCount; ++code) {
    if (const int64_t count = totals.requests.at(code); count > 0) {
      out.counter(serving("request_count"), model + label("status", name_of(Code(code))), count);
    }
  }
  for (const auto& [route, latency] : totals.request_latency) {
    out.histogram(serving("request_latency"),
                  model + label("API", route.api) + ',' + label("entrypoint", route.entrypoint),
                  latency);
  }
  for (const auto& [api, latency] : totals.runtime_latency) {
    out.histogram(serving("runtime_latency"),
                  model + label("API", api) + ',' + label("runtime", "TF1"), latency);
  }
  if (totals.examples.count() == 0) return;
  out.histogram(serving("request_example_counts"), label("model", name), totals.examples);
  out.counter(serving("request_example_count_total"), label("model", name),
              static_cast<int64_t>(totals.examples.sum()));
}

/// Models may share a folder, and a series may appear only once.
void add_loads(Exposition& out, std::span<const ModelReport> models) {
  std::map<std::string, std::vector<LoadHistory>> by_path;
  for (const ModelReport& model : models) {
    for (const VersionReport& version : model.versions)
      by_path[version.path].push_back(version.loads);
  }
  for (const auto& [folder, histories] : by_path) {
    LoadHistory sum;
    Histogram warm_ups = Histogram::of_microseconds();
    for (const LoadHistory& history : histories) {
      sum.successes += history.successes;
      sum.failures += history.failures;
      sum.time += history.time;
      if (history.successes > 0) warm_ups.add(microseconds_of(history.last_warm_up));
    }
    const std::string path = label("model_path", folder);
    const std::string attempts = ":tensorflow:cc:saved_model:load_attempt_count";
    if (sum.failures > 0) out.counter(attempts, path + ',' + label("status", "fail"), sum.failures);
    if (sum.successes == 0) continue;
    out.counter(attempts, path + ',' + label("status", "success"), sum.successes);
    out.counter(":tensorflow:cc:saved_model:load_latency", path,
                static_cast<int64_t>(microseconds_of(sum.time)));
    out.histogram(serving("model_warmup_latency"), path + ',' + label("status", "OK"), warm_ups);
  }
}

void add_batches(Exposition& out, const BatchTotals& batches) {
  out.histogram(serving("batching_session:queuing_latency"), "", batches.queuing_latency);
  // No batch is ever padded, so the two sizes are the same.
  out.histogram(serving("batching_session:input_batch_size"), "", batches.sizes);
  out.histogram(serving("batching_session:processed_batch_size"), "", batches.sizes);
  out.counter(serving("batching_session:wrapped_run_count"), "", batches.sizes.count());
}

}  // namespace

std::string prometheus_text(std::span<const ModelReport> models, const Traffic& strays,
                            const BatchTotals& batches) {
  Exposition out;
  for (const ModelReport& model : models) add_traffic(out, model.name, model.traffic->totals());
  add_traffic(out, "", strays.totals());
  add_loads(out, models);
  add_batches(out, batches);
  return out.text();
}

}  // namespace headrace::serve
