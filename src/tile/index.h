#pragma once

// Positions in row-major tensors, as linear forms in a kernel's loop variables.

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "headrace/tensor.h"
#include "tile/builder.h"

namespace headrace::tile {

/// offset + the sum of coefficient * atom.
struct Index {
  struct Term {
    int atom;
    Extent coefficient;
  };
  Extent offset;
  std::vector<Term> terms;  ///< Sorted by atom.
};

/// By form, for maps. It records no guard.
std::strong_ordering operator<=>(const Index& a, const Index& b);
inline bool operator==(const Index& a, const Index& b) { return (a <=> b) == 0; }
/// An extent as the key of a map.
inline Index key_of(const Extent& extent) { return {.offset = extent}; }

Index operator+(const Index& a, const Index& b);
Index operator+(Index a, const Extent& b);
Index operator*(Index a, const Extent& b);

/// How each range that a kernel walks is cut into nested loops. A range starts as one loop, and is
/// cut wherever that saves a division; the kernel is then built again.
class Spaces {
 public:
  /// The extents of the loops over a range, outermost first.
  Extents loops(int space, const Extent& extent);
  /// Asks for a loop boundary every `period` elements.
  void cut(int space, const Extent& period);
  /// Whether a cut has been made since the last call.
  bool take_change() { return std::exchange(changed_, false); }

 private:
  std::map<int, Extents> cuts_;  ///< Ascending from 1 to the extent; each divides the next.
  bool changed_ = false;
};

/// The loop of a space that an atom counts.
struct LoopOrigin {
  int space;
  Extent period;
};

/// Makes the atoms of one kernel, and does arithmetic on their ranges.
class Indexer {
 public:
  Indexer(Builder& builder, Spaces& spaces) : builder_(builder), spaces_(spaces) {}

  /// An int64 in [0, extent): a scalar, or a vector whose lanes are unrelated.
  Index atom(Expr value, const Extent& extent, std::optional<LoopOrigin> origin = {});
  /// first, first + 1, ..., of which those that are not masked off lie in [0, extent). `first` is a
  /// multiple of `multiple`.
  Index run(Expr first, int lanes, const Extent& extent, int64_t multiple,
            std::optional<LoopOrigin> origin = {});

  /// The quotient and remainder of an index that is not negative.
  std::pair<Index, Index> divide(const Index& index, const Extent& divisor);
  /// The lowest and highest values.
  std::pair<Extent, Extent> range(const Index& index) const;
  int lanes(const Index& index) const;
  /// The difference between neighbouring lanes, if it is constant.
  std::optional<Extent> lane_stride(const Index& index) const;
  /// Whether neighbouring lanes are always `stride` apart.
  bool has_lane_stride(const Index& index, int64_t stride) const;
  /// Whether the first lane is always a multiple of `factor`.
  bool starts_at_multiple(const Index& index, int64_t factor) const;
  /// The depth of the innermost loop on which the index depends.
  int depth(const Index& index) const;

  /// The first lane's value, for an index that has a lane stride.
  Expr first(const Index& index);
  /// Every lane's value.
  Expr all(const Index& index);
  /// A rough count of the instructions spent so far on vector divisions.
  int slow_operations() const { return slow_operations_; }

 private:
  struct Atom {
    Expr value;
    Extent extent;
    int run_lanes = 1;
    int64_t multiple = 1;
    std::optional<LoopOrigin> origin;
  };

  Index add(Atom atom);
  Expr size(const Extent& value, int atom = -1);
  std::pair<Index, Index> divide_at_run_time(const Index& index, const Extent& divisor);
  void ask_for_cut(const Index& index, const Extent& divisor);

  Builder& builder_;
  Spaces& spaces_;
  std::vector<Atom> atoms_;
  std::map<std::pair<Index, Index>, std::pair<Index, Index>> divisions_;
  std::map<std::pair<int, int64_t>, Expr> sizes_;
  int slow_operations_ = 0;
};

}  // namespace headrace::tile
