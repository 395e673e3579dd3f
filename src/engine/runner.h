#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "engine/stages/direct_call.h"
#include "engine/stages/row_proofs.h"
#include "engine/stages/stage_cache.h"

namespace headrace::engine {

/// Runs a program stage by stage, lowering and compiling what it has not met before. Thread-safe.
class Runner {
 public:
  enum class Mode : uint8_t {
    Compiled,
    /// For a program that runs once, such as the one that restores a checkpoint.
    Interpreted,
  };

  /// A feed is bound to its constant or, if that is null, is an argument of `run`. `written` names
  /// the variables that the program may write.
  Runner(std::shared_ptr<const lower::Program> program, std::span<const ConstantPtr> feeds,
         DeclaredShapes declared, std::set<std::string> written, lower::Resources& resources,
         Store& store, Compiler& compiler, Mode mode);

  /// The variables change only if it succeeds, or when it runs Python code.
  void run(std::span<const Tensor> arguments, std::span<Tensor> results, Workers& workers);
  /// As Model's functions of these names.
  void prepare(std::span<const Tensor> arguments, Workers& workers);
  bool rows_are_independent(std::span<const Tensor> arguments, int64_t most_rows, Workers& workers);

 private:
  class Call;
  CompiledStagePtr build(const StageInput& input, Transaction& variables, Workers& workers);
  /// What one attempt at a build assumes.
  struct Attempt {
    Extents sizes;
    /// Null if each size that depends on data is to end the stage.
    Symbols* symbols;
    bool shapes_vary;
  };
  /// Throws Narrowing if it cannot leave those sizes open, and Undecidable if a pass or a schedule
  /// needs to know a size that depends on data.
  CompiledStage compile(const StageInput& input, const Attempt& attempt, Transaction& variables,
                        Workers& workers);

  std::shared_ptr<const lower::Program> program_;
  lower::ProgressPtr start_;
  DeclaredShapes declared_;
  std::set<std::string> written_;
  lower::Resources* resources_;
  Store* store_;
  Mode mode_;
  Compiler& compiler_;
  StageCache cache_;
  DirectCall direct_;
  RowProofs row_proofs_;
};

}  // namespace headrace::engine
