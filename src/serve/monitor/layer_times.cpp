#include "serve/monitor/layer_times.h"

#include "observe/events.h"
#include "observe/profile/summary.h"

namespace headrace::serve {
namespace {

constexpr Duration kShortestPause = std::chrono::seconds(1);
// Even where calls are long, at most this share of the time is sampled.
constexpr int kPausePerSample = 20;

std::atomic<bool> is_sampling = false;
thread_local LayerTimes* sampled = nullptr;

}  // namespace

class LayerTimes::Listener final : public observe::Listener {
 public:
  static Listener& instance() {
    static auto* const listener = new Listener;  // A listener must never be destroyed.
    return *listener;
  }

  void step(const runtime::StepInfoPtr& info, observe::Interval time) override {
    if (sampled == nullptr) return;
    const std::lock_guard lock(sampled->mutex_);
    sampled->sums_.seconds[observe::layer_of(*info)] += 1e-9 * static_cast<double>(time.self);
  }
  void compiled(const runtime::StepInfoPtr& /*info*/, bool /*hit*/, double /*seconds*/) override {}
  void packed(DType /*dtype*/, const Shape& /*shape*/, observe::Interval /*time*/) override {}
};

LayerTimes::Sample::Sample(LayerTimes& times, Time now) : start_(now) {
  if (now < times.next_sample_.load() || is_sampling.exchange(true)) return;
  observe::add_listener(Listener::instance());
  sampled = times_ = &times;
}

LayerTimes::Sample::~Sample() {
  if (times_ == nullptr) return;
  sampled = nullptr;
  observe::remove_listener(Listener::instance());
  const Time now = Clock::now();
  times_->next_sample_ = now + std::max(kShortestPause, kPausePerSample * (now - start_));
  is_sampling = false;
  const std::lock_guard lock(times_->mutex_);
  ++times_->sums_.calls;
}

LayerTimes::Sums LayerTimes::sums() const {
  const std::lock_guard lock(mutex_);
  return sums_;
}

}  // namespace headrace::serve
