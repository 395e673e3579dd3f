#pragma once

// Answers Model::rows_are_independent. A program is lowered with one symbol for the rows of all its
// arguments, and what is proved holds for the sizes that pass the guards of that lowering.

#include <deque>
#include <memory>
#include <span>

#include "base/fork.h"
#include "engine/stages/size_pattern.h"

namespace headrace::engine {

/// The proofs and the failed attempts for one program. Thread-safe.
class RowProofs {
 public:
  /// Each argument has a declared shape of its rank, or none. `context` needs no symbols.
  bool hold_for(const lower::BlockProgress& start, std::span<const Tensor> arguments,
                const DeclaredShapes& declared, int64_t most_rows,
                const lower::StageContext& context);

 private:
  struct Attempt {
    std::vector<int> ranks;
    /// The sizes for which it was made. By default, all.
    SizeCondition condition;
    bool has_guards = false;
    bool is_proof = false;
  };
  static Attempt attempt(const lower::BlockProgress& start, std::span<const Tensor> arguments,
                         const DeclaredShapes& declared, lower::StageContext context);

  ForkSafe<> mutex_;
  std::deque<std::shared_ptr<const Attempt>> attempts_;
};

}  // namespace headrace::engine
