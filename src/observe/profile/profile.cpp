#include "headrace/profile.h"

#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/fork.h"
#include "observe/profile/report.h"

namespace headrace {

struct Profile::State {
  std::mutex mutex;
  std::string title;
  observe::Collector* collector = nullptr;
  observe::ProfileData data;

  observe::Limits limits() const {
    return data.kernels.empty() ? observe::Limits() : observe::machine_limits();
  }
};

Profile::Profile(std::string title) : state_(std::make_unique<State>()) {
  state_->title = std::move(title);
  state_->collector = &observe::start_collecting();
}

Profile::~Profile() { stop(); }

void Profile::stop() {
  const ForkDelay no_fork(ForkDelay::Kind::Cooperative);
  const std::lock_guard lock(state_->mutex);
  if (state_->collector == nullptr) return;
  state_->data = observe::finish_collecting(*std::exchange(state_->collector, nullptr));
  state_->data.title = state_->title;
}

void Profile::add_outside_part(std::string key, std::string name, double seconds) {
  require(seconds >= 0, "a part of the time cannot last {} seconds", seconds);
  stop();
  state_->data.outside.push_back({std::move(key), std::move(name), seconds});
}

void Profile::add_finding(std::string id, std::string title, std::string evidence,
                          std::string advice) {
  stop();
  state_->data.findings.push_back(
      {std::move(id), std::move(title), std::move(evidence), std::move(advice)});
}

std::string Profile::text(int top) {
  require(top > 0, "a profile's tables need at least one row, not {}", top);
  stop();
  return observe::profile_text(state_->data, state_->limits(), top);
}

std::string Profile::json() {
  stop();
  return observe::profile_json(state_->data, state_->limits());
}

std::string Profile::trace() {
  stop();
  return observe::profile_trace(state_->data);
}

std::string Profile::html() {
  stop();
  return observe::profile_html(state_->data, state_->limits());
}

}  // namespace headrace
