#pragma once

#include <memory>

#include "ir/graph.h"
#include "runtime/invocation.h"

namespace headrace::tile {
struct Target;
}

namespace headrace::engine {

class PrecisionChoice;

/// One stage, ready to run. Any number of threads may run it at once.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  /// Sets `results` to new tensors, except that the result of an Alias is written over its
  /// argument, which nothing else may share. Those writes follow the last step that can fail.
  virtual void run(const runtime::Invocation& call) const = 0;
  /// The versioned constants whose addresses `Invocation::weights` must hold, in order.
  virtual std::span<const ConstantPtr> weights() const { return {}; }
};

struct CompileOptions {
  /// Whether many more plans are expected for this stage, each for other shapes.
  bool shapes_vary = false;
  /// False if a later stage, or the next trip of a loop, computes with the results.
  bool gives_final_results = true;
  /// False for the graph that computes such a constant, which runs only once.
  bool folds_heavy_constants = true;
};

/// Compiles the stages of one model, which share its packed and folded weights. Thread-safe.
class Compiler {
 public:
  /// `target` replaces this CPU's registers in the schedules; the code still runs here.
  explicit Compiler(const tile::Target* target = nullptr);
  Compiler(const Compiler&) = delete;
  Compiler& operator=(const Compiler&) = delete;
  ~Compiler();

  std::shared_ptr<const Executable> compile(ir::GraphPtr graph, const CompileOptions& options,
                                            Workers& workers);

  /// Says in which precision to run layers from now on. The choice must outlive the compiler.
  void follow(PrecisionChoice& choice) { choice_ = &choice; }

  /// The versioned constant that stands for a variable, under its number, in every plan.
  ConstantPtr weight_for(int variable, const Tensor& value, bool looks_learnt);

 private:
  struct Caches;
  std::unique_ptr<Caches> caches_;
  PrecisionChoice* choice_ = nullptr;
};

}  // namespace headrace::engine
