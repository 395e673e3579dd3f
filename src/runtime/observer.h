#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "headrace/tensor.h"

namespace headrace::runtime {

/// What a step of a plan is, for logs and profiles.
struct StepInfo {
  struct Source {
    std::string node;
    std::string op;
  };
  /// "matmul", "convolution", "eltwise", "reduction", "concat", "scatter", "extern", "loop" or
  /// "case".
  std::string kind;
  std::string name;
  /// The TensorFlow nodes fused into it, the main one first.
  std::vector<Source> sources;
  DType dtype = DType::F32;
  /// For a matmul, its operands [batch, m, k] and [batch, k, n]; otherwise the shape that it
  /// writes.
  std::vector<Shape> shapes;
  double flops = 0;
  double bytes = 0;
  /// For a loop: whether it runs tile by tile, and if not, what prevented it.
  bool fused = false;
  std::string note;
};
using StepInfoPtr = std::shared_ptr<const StepInfo>;

/// Receives events from every thread. Times are nanoseconds of `now()`.
class Observer {
 public:
  Observer() = default;
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() = default;

  /// A step has ended. `depth` counts the loops and cases around it, whose own times include it.
  /// The steps inside a fused loop are not reported. While an observer is set, steps do not
  /// overlap.
  virtual void step(const StepInfoPtr& info, int depth, int64_t begin, int64_t end) = 0;
  /// The calling thread has done part of a step that is about to be reported.
  virtual void span(const StepInfoPtr& info, int64_t begin, int64_t end) = 0;
  /// A step has got its machine code.
  virtual void compiled(const StepInfoPtr& info, bool cache_hit, double seconds) = 0;
  /// A weight has been packed for a matrix product.
  virtual void packed(DType dtype, const Shape& shape, int64_t begin, int64_t end) = 0;
  /// A stage has been planned, which includes its compiling and packing.
  virtual void planned(int64_t begin, int64_t end) = 0;
};

/// The process's observer, or null. One that has been set must never be destroyed, since a running
/// call may still hold it.
std::atomic<Observer*>& observer();
int64_t now();

}  // namespace headrace::runtime
