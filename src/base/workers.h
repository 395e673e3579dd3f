#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

namespace headrace {

/// A reference to a callable `void(int64_t begin, int64_t end)`. It owns and allocates nothing.
class RangeFn {
 public:
  template <class F>
    requires(!std::is_same_v<F, RangeFn>)
  RangeFn(const F& f)  // NOLINT(google-explicit-constructor)
      : callable_(std::addressof(f)), call_([](const void* callable, int64_t begin, int64_t end) {
          (*static_cast<const F*>(callable))(begin, end);
        }) {}
  void operator()(int64_t begin, int64_t end) const { call_(callable_, begin, end); }

 private:
  const void* callable_;
  void (*call_)(const void*, int64_t, int64_t);
};

/// The threads that a piece of work may use. This base class is the calling thread alone.
class Workers {
 public:
  Workers() = default;
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  virtual ~Workers() = default;

  /// The most threads that a `parallel_for` may use, the caller included.
  virtual int threads() const { return 1; }

  /// Calls `body` on disjoint ranges that cover [0, count), and returns when all are done.
  /// `cycles` estimates the cost of one item, so that small jobs stay on the calling thread. How
  /// the range is cut must not affect the result. An exception from `body` is rethrown here. A call
  /// from inside a `body` is allowed.
  virtual void parallel_for(int64_t count, double /*cycles*/, RangeFn body) {
    if (count > 0) body(0, count);
  }

  /// Throws a Cancelled error if the call has been interrupted. Cheap, and safe on any thread.
  virtual void poll() {}
};

}  // namespace headrace
