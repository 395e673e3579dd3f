#pragma once

// A small model's call takes a microsecond, of which a search of the stage cache, with its lock,
// would be a tenth. So the first call that needs nothing but one plan is remembered here.

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "engine/stages/stage_cache.h"

namespace headrace::engine {

/// Set at most once, and then read without a lock.
class DirectCall {
 public:
  DirectCall() = default;
  DirectCall(const DirectCall&) = delete;
  DirectCall& operator=(const DirectCall&) = delete;
  ~DirectCall() { delete known_.load(); }

  /// `stage` must be the whole program, must read no variable, and must depend on nothing of its
  /// arguments but their dtypes and shapes.
  void offer(const StageInput& input, const CompiledStagePtr& stage) {
    if (known_.load(std::memory_order_relaxed) != nullptr) return;
    auto call = std::make_unique<Known>(
        Known{{}, {input.sizes.begin(), input.sizes.end()}, input.parallelism, stage});
    for (const Tensor& tensor : input.given)
      call->types.push_back({tensor.dtype(), tensor.shape()});
    const Known* none = nullptr;
    const Known* offered = call.release();
    if (!known_.compare_exchange_strong(none, offered)) delete offered;
  }

  /// Runs the remembered plan if the arguments are of the same types, and says whether it did.
  bool run(std::span<const Tensor> arguments, std::span<Tensor> results, Parallelism parallelism,
           Workers& workers) const {
    const Known* call = known_.load(std::memory_order_acquire);
    const auto has_type = [](const Tensor& tensor, const Known::Type& type) {
      return tensor.dtype() == type.dtype && tensor.shape() == type.shape;
    };
    if (call == nullptr || call->parallelism != parallelism ||
        !std::ranges::equal(arguments, call->types, has_type))
      return false;
    const CompiledStage& compiled = *call->stage;
    compiled.executable->run(
        {arguments.first(compiled.stage.arguments.size()), results, workers, call->sizes});
    return true;
  }

 private:
  struct Known {
    struct Type {
      DType dtype;
      Shape shape;
    };
    std::vector<Type> types;
    Shape sizes;
    Parallelism parallelism;
    CompiledStagePtr stage;
  };

  std::atomic<const Known*> known_ = nullptr;
};

}  // namespace headrace::engine
