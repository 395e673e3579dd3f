#include "serve/monitor/traffic.h"

#include <cmath>
#include <numeric>

namespace headrace::serve {
namespace {

constexpr int64_t kRateSeconds = 10;

int64_t second_of(Time time) {
  return std::chrono::duration_cast<std::chrono::seconds>(time.time_since_epoch()).count();
}

template <class Key>
void add_latency(std::map<Key, Histogram>& histograms, const Key& key, double microseconds) {
  auto found = histograms.find(key);
  if (found == histograms.end())
    found = histograms.emplace(key, Histogram::of_microseconds()).first;
  found->second.add(microseconds);
}

}  // namespace

void Traffic::count_request(Route route, Code code, Time arrival, Time now) {
  const double latency = microseconds_of(now - arrival);
  const int bin = std::min(static_cast<int>(4 * std::log2(std::max(latency, 1.0))), kBins - 1);
  const int64_t number = second_of(now);
  const std::lock_guard lock(mutex_);
  ++totals_.requests.at(static_cast<size_t>(code));
  Second& second = seconds_.at(number % seconds_.size());
  if (second.number != number) second = {number};
  ++second.requests;
  if (code != Code::Ok) return;
  ++second.latencies.at(bin);
  add_latency(totals_.request_latency, route, latency);
}

void Traffic::count_run(std::string_view api, Duration time) {
  const std::lock_guard lock(mutex_);
  add_latency(totals_.runtime_latency, api, microseconds_of(time));
}

void Traffic::count_examples(int64_t examples) {
  const std::lock_guard lock(mutex_);
  totals_.examples.add(static_cast<double>(examples));
}

Traffic::Totals Traffic::totals() const {
  const std::lock_guard lock(mutex_);
  return totals_;
}

Traffic::Recent Traffic::recent(Time now) const {
  std::array<int64_t, kBins> latencies{};
  int64_t requests = 0;
  int64_t busy_seconds = 1;
  {
    const std::lock_guard lock(mutex_);
    for (const Second& second : seconds_) {
      const int64_t age = second_of(now) - second.number;
      if (second.number < 0 || age >= std::ssize(seconds_)) continue;
      for (int bin = 0; bin < kBins; ++bin) latencies.at(bin) += second.latencies.at(bin);
      busy_seconds = std::max(busy_seconds, std::min(age, kRateSeconds));
      if (age >= 1 && age <= kRateSeconds) requests += second.requests;
    }
  }
  std::partial_sum(latencies.begin(), latencies.end(), latencies.begin());
  const auto percentile = [&](int64_t percent) {
    const int64_t rank = (latencies.back() * percent + 99) / 100;
    const auto bin = std::ranges::lower_bound(latencies, rank) - latencies.begin();
    return rank == 0 ? 0 : 1e-6 * std::exp2((static_cast<double>(bin) + 0.5) / 4);
  };
  return {static_cast<double>(requests) / static_cast<double>(busy_seconds), percentile(50),
          percentile(90), percentile(99)};
}

}  // namespace headrace::serve
