#include "observe/events.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <mutex>
#include <new>
#include <utility>

#include "base/error.h"
#include "base/fork.h"
#include "headrace/profile.h"

namespace headrace::observe {
namespace {

constexpr size_t kMostListeners = 8;
constexpr int kMostDepth = 32;

std::array<std::atomic<Listener*>, kMostListeners> listeners;
ForkSafe<> listeners_mutex;

/// The time of this thread that has been reported, so that an enclosing phase can leave it out.
thread_local int64_t accounted_time = 0;
/// By depth, the steps that have ended inside a loop or a case that has not.
thread_local std::array<int64_t, kMostDepth + 2> nested_time{};

template <class Call>
void tell(const Call& call) {
  for (const auto& slot : listeners) {
    if (Listener* listener = slot.load(std::memory_order_acquire)) call(*listener);
  }
}

/// The interval from `begin` until now, when `accounted` was this thread's reported time.
Interval account(int64_t begin, int64_t accounted) {
  const int64_t end = runtime::now();
  const int64_t self = std::max<int64_t>(end - begin - (accounted_time - accounted), 0);
  accounted_time += self;
  return {begin, end, self};
}

class Relay final : public runtime::Observer {
 public:
  void step(const runtime::StepInfoPtr& info, int depth, int64_t begin, int64_t end) override {
    depth = std::min(depth, kMostDepth);
    const int64_t inner = std::exchange(nested_time[depth + 1], 0);
    const int64_t self =
        is_container(*info) ? std::max<int64_t>(end - begin - inner, 0) : end - begin;
    if (depth > 0) nested_time[depth] += end - begin;
    accounted_time += self;
    tell([&](Listener& listener) { listener.step(info, {begin, end, self}); });
  }
  void span(const runtime::StepInfoPtr& info, int64_t begin, int64_t end) override {
    tell([&](Listener& listener) { listener.span(info, {begin, end, end - begin}); });
  }
  void compiled(const runtime::StepInfoPtr& info, bool cache_hit, double seconds) override {
    tell([&](Listener& listener) { listener.compiled(info, cache_hit, seconds); });
  }
  void packed(DType dtype, const Shape& shape, int64_t begin, int64_t end) override {
    tell([&](Listener& listener) { listener.packed(dtype, shape, {begin, end, end - begin}); });
  }
  void planned(int64_t begin, int64_t end) override {
    accounted_time += end - begin;
    tell(
        [&](Listener& listener) { listener.phase(Phase::Compile, {}, {begin, end, end - begin}); });
  }
};

}  // namespace

void add_listener(Listener& listener) {
  static auto* const relay = new Relay;
  const std::lock_guard lock(listeners_mutex);
  auto* const slot = std::find(listeners.begin(), listeners.end(), nullptr);
  if (slot == listeners.end())
    fail(ErrorCode::ResourceExhausted, "too many profiles are recording at once");
  *slot = &listener;
  runtime::observer() = relay;
}

void remove_listener(Listener& listener) {
  const std::lock_guard lock(listeners_mutex);
  for (auto& slot : listeners) {
    if (slot == &listener) slot = nullptr;
  }
  if (std::count(listeners.begin(), listeners.end(), nullptr) == kMostListeners)
    runtime::observer() = nullptr;
}

bool is_container(const runtime::StepInfo& info) {
  return (info.kind == "loop" || info.kind == "case") && !info.fused;
}

void PhaseScope::open(int64_t& begin, int64_t& accounted) {
  begin = runtime::now();
  accounted = accounted_time;
}

void PhaseScope::close(Phase phase, std::string_view name, int64_t begin,
                       int64_t accounted) noexcept {
  const Interval time = account(begin, accounted);
  try {
    tell([&](Listener& listener) { listener.phase(phase, name, time); });
  } catch (const std::bad_alloc&) {  // The call matters more than its record.
  }
}

void close_step(const runtime::StepInfoPtr& info, int64_t begin, int64_t accounted) {
  const Interval time = account(begin, accounted);
  tell([&](Listener& listener) { listener.step(info, time); });
}

}  // namespace headrace::observe

namespace headrace {

InputWait::InputWait() {
  if (runtime::observer() != nullptr) observe::PhaseScope::open(begin_, accounted_);
}

InputWait::~InputWait() {
  if (begin_ != 0) observe::PhaseScope::close(observe::Phase::Input, {}, begin_, accounted_);
}

}  // namespace headrace
