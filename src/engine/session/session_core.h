#pragma once

// What the copies of a Session share: the graph, the state, and the programs that have been run.

#include <array>
#include <map>
#include <memory>

#include "base/heap.h"
#include "engine/session/growing_graph.h"
#include "engine/session/session_program.h"

namespace headrace::engine {

/// Thread-safe.
class SessionCore {
 public:
  /// Starts from the nodes of `graph`, and restores and initialises what `blueprint` says.
  SessionCore(GrowingGraph graph, const Blueprint& blueprint, ModelSetup setup,
              bool freezes_variables);

  ModelState& state() { return state_; }
  void extend(formats::GraphDef more);
  std::shared_ptr<SessionProgram> prepare(const RunSpec& spec);
  void run(SessionProgram& program, std::span<const Tensor> feeds, std::span<Tensor> fetches,
           const RunOptions& options);

 private:
  using ProgramPtr = std::shared_ptr<SessionProgram>;
  using Key = std::array<std::vector<std::string>, 3>;
  struct Recent {
    ProgramPtr program;
    uint64_t last_use = 0;
  };

  std::shared_ptr<const formats::GraphDef> part_for(const RunSpec& spec);
  ProgramPtr remember(Key key, const ProgramPtr& program);
  /// Whether variables must be frozen or thawed before the program runs.
  bool needs_settling(const SessionProgram& program) const;
  void settle(SessionProgram& program);

  MemoryReturner memory_returner_;  ///< Stays first, so that it is destroyed last.
  ModelState state_;
  lower::NodeNumbers numbers_;
  bool freezes_variables_;
  /// Changes only while the state's gate is closed.
  std::atomic<bool> has_frozen_ = false;

  ForkSafe<> mutex_;  ///< Guards all that follows.
  GrowingGraph graph_;
  std::map<Key, Recent> recent_;
  uint64_t clock_ = 0;
  /// Also those that only a Callable still holds.
  std::vector<std::weak_ptr<SessionProgram>> programs_;
};

}  // namespace headrace::engine
