#pragma once

// What can be told about a value while lowering.

#include <optional>
#include <unordered_map>

#include "ir/build.h"

namespace headrace::lower {

/// The elements of a value that depends on no input, unless they are too costly for the
/// interpreter: compiled code had better compute those.
std::optional<Tensor> known_tensor(ir::Value value);
/// Whether `known_tensor` has a result.
bool is_cheaply_known(ir::Value value);
/// `known_tensor` for an integer or a bool with one element.
std::optional<int64_t> known_integer(ir::Value value);
/// A constant for a small known value, so that long chains of shape arithmetic stay cheap to read.
/// One that follows from open extents is rebuilt from its elements likewise. Any other value comes
/// back as it is.
ir::Value folded(ir::Value value);

struct Interval {
  int64_t low = INT64_MIN;
  int64_t high = INT64_MAX;
  bool operator==(const Interval&) const = default;
};

/// Bounds on the elements of bool, int32 and int64 values.
class Ranges {
 public:
  /// For a parameter that nothing uses yet.
  void assume(ir::Value value, Interval interval) { memo_[value.id()] = interval; }
  Interval of(ir::Value value) { return find(value, 0); }
  bool is_always(ir::Value condition, bool truth) {
    return of(condition) == Interval{truth, truth};
  }

 private:
  Interval find(ir::Value value, int depth);
  Interval of_map(ir::Value value, int depth);

  std::unordered_map<ir::Id, Interval> memo_;
};

/// What an int32 or an int64 can hold.
Interval limits_of(DType dtype);

}  // namespace headrace::lower
