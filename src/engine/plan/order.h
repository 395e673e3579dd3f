#pragma once

// Puts a stage's jobs in order, and decides which results are written in place.

#include <vector>

#include "ir/graph.h"

namespace headrace::engine {

/// An index into the buffers of a stage.
using BufferId = int;

struct PendingStep {
  struct Read {
    BufferId buffer;
    /// The job may write its output over this buffer: any output (kAnyOutput), one, or none.
    BufferId overwritable_by;
  };
  static constexpr BufferId kNoOutput = -1;
  static constexpr BufferId kAnyOutput = -2;

  std::vector<Read> reads;
  std::vector<BufferId> writes;
  std::vector<int> after;  ///< Earlier jobs that it must follow.
  ir::Id priority = 0;     ///< Of the jobs that are ready, the lowest goes first.
  bool can_fail = false;
  /// Whether it leaves threads idle, and so may share the pool with other such jobs.
  bool is_narrow = false;
  double cycles = 0;
};

struct Order {
  /// The jobs of a wave are independent.
  std::vector<std::vector<int>> waves;
  /// For each buffer, whether it may live in the parameter that it replaces.
  std::vector<bool> in_place;
};

/// `replaces` gives, for each buffer, the parameter's buffer that it should overwrite, or -1. With
/// `atomic`, no parameter is overwritten until every job that can fail has run.
Order order_jobs(const std::vector<PendingStep>& jobs, const std::vector<BufferId>& replaces,
                 bool atomic, int widest_wave);

}  // namespace headrace::engine
