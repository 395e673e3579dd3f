#pragma once

// Works out how often a loop runs, and what its counters hold meanwhile.

#include "lower/lowering.h"

namespace headrace::lower {

/// One tensor of a loop's state, in the scratch graph.
struct Recurrence {
  Value initial;
  /// The parameter that stands for it in the body.
  Value current;
  Value next;
};

struct TripCount {
  /// The most iterations that there can be, or -1.
  int64_t bound = -1;
  bool is_exact = false;
  /// For each recurrence: what it can hold inside the body.
  std::vector<Interval> ranges;
  bool operator==(const TripCount&) const = default;
};

/// What each iteration adds to an integer scalar, if that is a constant.
std::optional<int64_t> step_of(const Recurrence& recurrence);

/// `first` says whether the loop runs at all, and `again` whether it goes on after an iteration.
TripCount count_trips(Lowering& lowering, std::span<const Recurrence> state, Value first,
                      Value again);

/// The value of a recurrence after exactly `trips` iterations, where the loop need not run to tell:
/// for a counter, or a vector that records one.
std::optional<Value> last_value(std::span<const Recurrence> state, const Recurrence& recurrence,
                                int64_t trips);

/// The run-time values against which `again` compares a counter.
Values limits_in(std::span<const Recurrence> state, Value again);

}  // namespace headrace::lower
