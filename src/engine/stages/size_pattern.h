#pragma once

// Which of a stage's sizes are open, and for which sizes a plan may be used.

#include <span>

#include "base/sizes/size_program.h"
#include "base/sizes/symbols.h"

namespace headrace::engine {

/// What all the sizes that a stage has been built for have in common. A size is fixed until it
/// varies, and sizes share a symbol until they differ. After [1, 128, 1, 128] and [8, 128, 8, 128],
/// the pattern is [s0, 128, s0, 128].
class SizePattern {
 public:
  /// Makes the pattern fit these sizes too. `expected_to_vary` lists those that are open from the
  /// first time on.
  void widen(std::span<const int64_t> sizes, std::span<const int> expected_to_vary);
  /// An extent for each of the sizes, which must fit the pattern. One that no symbol can stand for,
  /// such as zero, is fixed.
  Extents extents(std::span<const int64_t> sizes, Symbols& symbols) const;

 private:
  struct Entry {
    int64_t first_value;
    /// The position of the first size that shares its symbol, or -1 if it has never varied.
    int leader;
  };
  std::vector<Entry> entries_;
};

/// The sizes for which a build holds.
class SizeCondition {
 public:
  SizeCondition() = default;
  /// Each size must equal its extent, and each guard of `symbols` must hold.
  SizeCondition(const Extents& extents, const Symbols& symbols);

  bool admits(std::span<const int64_t> sizes) const;

 private:
  struct Test {
    Size value;
    SizeGuard::Relation relation;
  };
  /// Positions and the extents that the sizes there must equal.
  std::vector<std::pair<int, int64_t>> fixed_;
  std::vector<std::pair<int, Size>> open_;
  std::vector<Test> tests_;
  SizeProgram program_;
};

}  // namespace headrace::engine
