#pragma once

// The variables that one stage treats as weights: see base/versioned.h.

#include <atomic>
#include <deque>
#include <set>
#include <string>

#include "engine/compiler.h"
#include "engine/state/transaction.h"
#include "lower/stages/stage.h"

namespace headrace::engine {

class StageWeights {
 public:
  /// The weights of one call. The addresses are valid for as long as it and its transaction live.
  struct Addresses {
    std::vector<void*> addresses;
    std::vector<std::shared_ptr<const Tensor>> held;
  };

  /// Gives `graph`, which is the stage's, with versioned constants in place of
  /// the variables that are worth packing and that are not among `written`.
  ir::GraphPtr bind(const ir::GraphPtr& graph, const lower::Stage& stage,
                    const std::set<std::string>& written, Transaction& variables,
                    Compiler& compiler);

  /// Whether the variables' present values are of the kind that the stage was compiled for.
  bool admit(Transaction& variables) const;
  /// Derives whatever is out of date among the weights of the stage's executable.
  Addresses resolve(const Executable& executable, Transaction& variables, Workers& workers) const;

 private:
  /// What the passes were told of a variable's value.
  struct Claim {
    Claim(lower::State* state, bool is_learnt) : variable(state), looks_learnt(is_learnt) {}
    lower::State* variable;
    bool looks_learnt;
    /// The last version of which that was found to be true, plus one.
    mutable std::atomic<uint64_t> confirmed = 0;
  };

  std::vector<lower::State*> variables_;  ///< By their index.
  std::deque<Claim> claims_;
};

}  // namespace headrace::engine
