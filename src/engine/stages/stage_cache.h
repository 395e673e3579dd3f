#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "engine/compiler.h"
#include "engine/stages/pending_build.h"
#include "engine/stages/size_pattern.h"
#include "engine/stages/stage_weights.h"
#include "engine/state/transaction.h"
#include "lower/stages/stage.h"

namespace headrace::engine {

/// What a plan is cut for. It changes the speed, and never a result.
struct Parallelism {
  int threads = 1;
  int branches = 1;

  auto operator<=>(const Parallelism&) const = default;
};

/// What a stage starts from.
struct StageInput {
  const lower::ProgressPtr* progress;
  std::span<const Tensor> given;
  std::span<const int> group_sizes;
  Parallelism parallelism;
  /// As lower::list_sizes gives them.
  std::span<const int64_t> sizes;
  const DeclaredShapes* declared;
};

struct CompiledStage {
  /// Its graph is dropped once it is compiled.
  lower::Stage stage;
  SizeClass size_class = SizeClass::General;
  SizeCondition condition;
  StageWeights weights = {};
  std::shared_ptr<const Executable> executable;
  int num_results = 0;
  /// Whether the graph's arguments are the given tensors, and its results the outputs, as they are.
  bool takes_given = false;
  bool gives_outputs = false;
};
using CompiledStagePtr = std::shared_ptr<const CompiledStage>;

/// A model's stages, by what they were specialised on. The least recently used are forgotten.
/// Thread-safe.
class StageCache {
 public:
  /// One thread's place among those that have found no stage for an input. The first builds the
  /// stage while its turn lasts. The others wait for that, and then look again.
  class Turn {
   public:
    Turn(StageCache& cache, const StageInput& input, bool may_wait);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    /// Returns false at once if this thread is to build. Otherwise waits for the one that does.
    bool awaited_another(Workers& workers) const;

   private:
    std::shared_ptr<PendingBuild> build_;
    bool is_own_ = false;
  };

  /// Null unless there is a stage for this input and for the types that the variables have.
  CompiledStagePtr find(const StageInput& input, Transaction& variables);
  /// Which sizes a new stage for this input should leave open.
  SizePattern pattern_for(const StageInput& input);
  void add(const StageInput& input, CompiledStagePtr stage);

  /// An equal progress that is in use already, so that paths which meet share their stages.
  lower::ProgressPtr interned(const lower::ProgressPtr& progress);
  /// How many stages have been built from the same nodes before, with the same parallelism. It
  /// notes that one more now is.
  int count_build(const StageInput& input);

 private:
  struct Variant {
    CompiledStagePtr stage;
    uint64_t last_use = 0;
  };

  /// The stages for inputs that differ only in their sizes.
  struct Family {
    struct Form {
      DType dtype;
      int rank;
      Tensor first;  ///< The first tensor that was given, unless it is only data.
    };
    explicit Family(const StageInput& input);
    bool matches(const StageInput& input) const;

    lower::ProgressPtr progress;
    std::vector<Form> forms;
    std::vector<int> group_sizes;
    Parallelism parallelism;
    SizePattern pattern;
    std::vector<Variant> variants;
  };

  struct Pending {
    const lower::BlockProgress* progress;
    /// Only decides who waits for whom. What a waiter then finds is compared in full.
    uint64_t hash;
    std::weak_ptr<PendingBuild> build;
  };

  /// Room for a few variants of each stage that a call passes through, and for many more of some.
  size_t capacity() const { return 256 + 4 * seen_.size(); }
  Family* family_of(const StageInput& input, uint64_t hash);
  Family& family_for(const StageInput& input);

  ForkSafe<> mutex_;
  std::vector<Pending> pending_;
  std::unordered_multimap<uint64_t, Family> families_;
  size_t stages_ = 0;
  uint64_t clock_ = 0;
  std::unordered_map<std::string, std::weak_ptr<const lower::BlockProgress>> progresses_;
  std::map<std::tuple<const lower::Block*, std::vector<bool>, Parallelism>, int> seen_;
};

}  // namespace headrace::engine
