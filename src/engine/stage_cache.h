#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>

#include "engine/compiler.h"
#include "engine/transaction.h"
#include "lower/stage.h"

namespace headrace::engine {

/// What a stage starts from.
struct StageInput {
  const lower::ProgressPtr* progress;
  std::span<const Tensor> given;
  std::span<const int> group_sizes;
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

  /// Null unless there is a stage for this input and for the types that the variables have.
  CompiledStagePtr find(const StageInput& input, Transaction& variables);
  void add(const StageInput& input, CompiledStagePtr stage);

  /// An equal progress that is in use already, so that paths which meet share their stages.
  lower::ProgressPtr interned(const lower::ProgressPtr& progress);
  /// Whether a stage has started from the same nodes before, and notes that one now does.
  bool has_seen(const lower::Progress& progress);

 private:
  struct Entry {
    lower::ProgressPtr progress;
    std::vector<Tensor> demanded;
    std::vector<ir::Type> types;
    std::vector<int> group_sizes;
    CompiledStagePtr stage;
    uint64_t last_use = 0;

    bool matches(const StageInput& input) const;
  };

  std::mutex mutex_;
  std::unordered_multimap<uint64_t, Entry> entries_;
  uint64_t clock_ = 0;
  std::unordered_map<std::string, std::weak_ptr<const lower::Progress>> progresses_;
  std::unordered_set<uint64_t> seen_;
};

}  // namespace headrace::engine
