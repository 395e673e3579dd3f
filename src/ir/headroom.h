#pragma once

// int8 weights that leave room for sums of 16 bits.
//
// Without VNNI, x86 multiplies bytes fastest if four products are added in an int16, and that sum
// would saturate. It cannot if the four weights are small enough together. Of each eight terms of a
// column, the sets are {0, 1, 4, 5} and {2, 3, 6, 7}. The positive weights of a set must add up to
// at most 128, and the negative ones to at least -128, since 255 * 128 fits an int16.

#include "ir/graph.h"

namespace headrace::ir {

struct Headroom {
  static constexpr int64_t kTerms = 8;
  static constexpr int kLargestSum = 128;
  /// Which of the two sets a term belongs to.
  static constexpr int64_t set_of(int64_t term) { return term / 2 % 2; }
};

/// A Dot or a Conv of uint8 by int8, marked as having such weights. The mark changes no result.
/// `rebuild` keeps it only while the depth stays whole.
Value with_headroom(Value product);

inline bool has_headroom(const Node& node) {
  return (node.prim == Prim::Dot || node.prim == Prim::Conv) && node.ints.size() == 1;
}

/// `product`, which stands for `original`, with the mark if that had it and has the same depth.
Value with_headroom_of(const Node& original, Value product);

}  // namespace headrace::ir
