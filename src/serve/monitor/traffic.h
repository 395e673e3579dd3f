#pragma once

// What the server counts about requests and batches.

#include <array>
#include <map>
#include <mutex>
#include <string_view>

#include "serve/clock.h"
#include "serve/monitor/histogram.h"
#include "serve/status.h"

namespace headrace::serve {

/// How a request came, in the words of TensorFlow Serving's metrics. The texts are literals.
struct Route {
  std::string_view api;
  std::string_view entrypoint;
  auto operator<=>(const Route&) const = default;
};

/// The requests for one model, whichever version answers. Thread-safe.
class Traffic {
 public:
  struct Totals {
    std::array<int64_t, kCodeCount> requests{};
    /// Of the requests that succeeded.
    std::map<Route, Histogram> request_latency;
    /// Of the model's calls, by API.
    std::map<std::string_view, Histogram> runtime_latency;
    Histogram examples = Histogram::of_counts();
  };
  /// The last minute.
  struct Recent {
    /// Over the last ten whole seconds, or as many as have had requests.
    double requests_per_second = 0;
    /// In seconds, and within a tenth of the truth. Zero if no request has succeeded.
    double median = 0;
    double percentile_90 = 0;
    double percentile_99 = 0;
  };

  void count_request(Route route, Code code, Time arrival, Time now);
  void count_run(std::string_view api, Duration time);
  void count_examples(int64_t examples);

  Totals totals() const;
  Recent recent(Time now) const;

 private:
  /// Bin b holds the latencies up to 2^((b + 1) / 4) microseconds.
  static constexpr int kBins = 112;
  struct Second {
    int64_t number = -1;
    int64_t requests = 0;
    std::array<uint32_t, kBins> latencies{};
  };

  mutable std::mutex mutex_;
  Totals totals_;
  std::array<Second, 60> seconds_;
};

/// The calls that the scheduler has made, of all models.
struct BatchTotals {
  /// In microseconds, for each request.
  Histogram queuing_latency = Histogram::of_microseconds();
  /// In rows, for each call.
  Histogram sizes = Histogram::of_counts();
};

}  // namespace headrace::serve
