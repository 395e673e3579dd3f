#pragma once

// What a loop's lowering assumes about the extents of its states. Each starts as "never changes",
// and weakens to "grows by the same amount in each trip", and then to "anything".
//
// Extents that grow steadily are polynomials of one symbol, the number of trips so far, so they
// stay related: a cache of length `p + t` and a mask of length `p + t + 1` still broadcast as they
// should.

#include <map>

#include "base/sizes/symbols.h"
#include "ir/graph.h"

namespace headrace::lower {

class LoopSizes {
 public:
  explicit LoopSizes(Symbols& symbols)
      : symbols_(&symbols),
        definition_(symbols.new_definition()),
        trips_(symbols.found(definition_, 0)) {}

  int definition() const { return definition_; }
  /// How many trips have ended.
  const Extent& trips() const { return trips_; }

  /// Call it before each pass over the body.
  void start_pass();
  /// The shape that the state with this number is taken to have when a trip starts.
  Extents assumed(size_t state, Extents initial) const;
  /// Whether the shape that the body gives for a state bears out the assumptions. If it does not,
  /// they are weakened, and the body must be lowered again.
  bool confirm(size_t state, const Extents& initial, const Extents& current, const Extents& next);
  /// After a pass in which every state was confirmed.
  std::vector<ir::CarriedSize> carried() const;

 private:
  /// An extent that changes in no steady way. Those that have always been equal share one.
  struct Free {
    Extent symbol;
    Extent first;
    std::optional<Extent> next = {};  ///< What the present pass gives for it.
  };
  /// It grows by `step`, unless it is `free_[free]`.
  struct Axis {
    Extent step;
    int free = -1;
  };

  int add_free(const Extent& first, int64_t least);
  bool confirm_free(Axis& axis, const Extent& next);

  Symbols* symbols_;
  int definition_;
  Extent trips_;
  std::map<std::pair<size_t, size_t>, Axis> changing_;
  std::vector<Free> free_;
  /// Those from here on were added in the present pass.
  size_t first_new_ = 0;
};

/// Whether a loop's body updates a slice of some state, and also multiplies by all of that state.
/// Such a loop carries its number of trips although no shape changes, since a pass cannot add a
/// symbol, and `skip_padding` needs one for the length of the part that has been filled.
bool may_fill_a_cache(const ir::Graph& body);

}  // namespace headrace::lower
