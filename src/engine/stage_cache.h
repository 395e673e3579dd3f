#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "engine/compiler.h"
#include "engine/pending_build.h"
#include "engine/transaction.h"
#include "lower/stage.h"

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
};

struct CompiledStage {
  /// Its graph is dropped once it is compiled.
  lower::Stage stage;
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
  static constexpr size_t kCapacity = 256;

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
  void add(const StageInput& input, CompiledStagePtr stage);

  /// An equal progress that is in use already, so that paths which meet share their stages.
  lower::ProgressPtr interned(const lower::ProgressPtr& progress);
  /// Whether a stage has started from the same nodes before, with the same parallelism, and notes
  /// that one now does.
  bool has_seen(const StageInput& input);

 private:
  struct Entry {
    lower::ProgressPtr progress;
    std::vector<Tensor> demanded;
    std::vector<ir::Type> types;
    std::vector<int> group_sizes;
    Parallelism parallelism;
    CompiledStagePtr stage;
    uint64_t last_use = 0;

    bool matches(const StageInput& input) const;
  };

  struct Pending {
    const lower::Progress* progress;
    /// Only decides who waits for whom. What a waiter then finds is compared in full.
    uint64_t hash;
    std::weak_ptr<PendingBuild> build;
  };

  ForkSafe<> mutex_;
  std::vector<Pending> pending_;
  std::unordered_multimap<uint64_t, Entry> entries_;
  uint64_t clock_ = 0;
  std::unordered_map<std::string, std::weak_ptr<const lower::Progress>> progresses_;
  std::set<std::tuple<const lower::Block*, std::vector<bool>, Parallelism>> seen_;
};

}  // namespace headrace::engine
