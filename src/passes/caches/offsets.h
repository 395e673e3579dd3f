#pragma once

// Reads the offsets in a loop's body as polynomials of its number of trips.
//
//   i = 5;  while ...: { update(cache, row, i - 2);  i += 1 }       the offset is 3 + trips

#include <map>

#include "passes/loops/loop.h"

namespace headrace::passes {

class Offsets {
 public:
  /// `body` is the loop's own, or one that takes and gives the same.
  Offsets(const Loop& loop, const ir::Graph& body, const Extent& trips);

  /// An extent that is never negative, and that the offset at `id` in the body never exceeds. The
  /// two are equal unless the offset's arithmetic has wrapped.
  std::optional<Extent> bound_of(ir::Id id) const;

 private:
  /// One element of an integer tensor, up to a multiple of the range of its dtype. `budget` counts
  /// the nodes that may still be visited.
  std::optional<Extent> element_of(const ir::Graph& graph, ir::Id id, int64_t element,
                                   int& budget) const;
  std::optional<Extent> scalar_of(const ir::Graph& graph, ir::Id id) const;

  const Loop& loop_;
  const ir::Graph& body_;
  std::map<size_t, Extent> counters_;  ///< By the number of the state.
};

}  // namespace headrace::passes
