#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/observer.h"

// The one observer of the runtime, which passes events on to the verbose log and to profiles. It is
// set only while one of them listens.
namespace headrace::observe {

/// Time that is spent outside a plan's steps.
enum class Phase : uint8_t { Call, Load, Lower, Compile, Fallback, Input };
inline constexpr size_t kPhases = 6;

/// Times in nanoseconds of `runtime::now()`. `self` leaves out the events that it encloses.
struct Interval {
  int64_t begin = 0, end = 0, self = 0;
};

/// Is called on any thread, and may be called a little after its removal, so it is never destroyed.
class Listener {
 public:
  Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  virtual ~Listener() = default;

  virtual void step(const runtime::StepInfoPtr& info, Interval time) = 0;
  virtual void compiled(const runtime::StepInfoPtr& info, bool cache_hit, double seconds) = 0;
  virtual void packed(DType dtype, const Shape& shape, Interval time) = 0;
  virtual void span(const runtime::StepInfoPtr& /*info*/, Interval /*time*/) {}
  /// `name` is the op of a fallback, and otherwise empty.
  virtual void phase(Phase /*phase*/, std::string_view /*name*/, Interval /*time*/) {}
};

/// Throws if there are too many.
void add_listener(Listener& listener);
void remove_listener(Listener& listener);

/// Whether a step only runs others, which are reported themselves.
bool is_container(const runtime::StepInfo& info);

/// Reports its own life as a phase. With no listener it costs one load.
class PhaseScope {
 public:
  /// `name` must outlive it.
  explicit PhaseScope(Phase phase, std::string_view name = {}) : phase_(phase), name_(name) {
    if (runtime::observer().load(std::memory_order_relaxed) != nullptr) open(begin_, accounted_);
  }
  PhaseScope(const PhaseScope&) = delete;
  PhaseScope& operator=(const PhaseScope&) = delete;
  ~PhaseScope() {
    if (begin_ != 0) close(phase_, name_, begin_, accounted_);
  }

  static void open(int64_t& begin, int64_t& accounted);
  static void close(Phase phase, std::string_view name, int64_t begin, int64_t accounted) noexcept;

 private:
  Phase phase_;
  std::string_view name_;
  int64_t begin_ = 0, accounted_ = 0;
};

/// Reports work that `PhaseScope::open` began as a step, although it is in no plan.
void close_step(const runtime::StepInfoPtr& info, int64_t begin, int64_t accounted);

}  // namespace headrace::observe
