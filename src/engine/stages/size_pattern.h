#pragma once

// Which of a stage's sizes are open, and for which sizes a plan may be used.
//
// Neither depends on earlier calls. A call is served by the very plan that a new model would build
// for it, so its result does not depend on the order of calls.

#include <optional>
#include <span>

#include "base/sizes/size_program.h"
#include "base/sizes/symbols.h"
#include "lower/stages/stage.h"

namespace headrace::engine {

/// For each argument of a program: its shape, with -1 for an extent that may vary, if the rank is
/// known.
using DeclaredShapes = std::vector<std::optional<Shape>>;

/// Calls of different classes never share a plan.
enum class SizeClass : uint8_t {
  /// Each open size is a symbol that is at least 1, or else a fixed zero.
  General,
  /// Every open leading extent is 1, and is fixed. One row has faster forms than many.
  SingleRow,
  /// Several sizes are open and one is zero. All symbols then admit zero, or each choice of empty
  /// inputs would need a plan.
  SomeEmpty,
};

/// A size is open if the signature does not declare it, if it was open in the last stage, or if it
/// has just come from outside the plans.
class SizePattern {
 public:
  SizePattern() = default;
  /// `declared` is empty but for a program's first stage.
  SizePattern(const lower::BlockProgress& progress, std::span<const Tensor> given,
              const DeclaredShapes& declared);

  SizeClass class_of(std::span<const int64_t> sizes) const;
  /// An extent for each of the sizes. One that no symbol can stand for is fixed.
  Extents extents(std::span<const int64_t> sizes, Symbols& symbols) const;
  /// Widens a narrowing after `restarts` earlier ones. A model with a thousand inputs would
  /// otherwise start again for each of them, to learn that they share a batch.
  void hasten(Narrowing& narrowing, int restarts, const Extents& extents) const;

 private:
  struct Entry {
    /// The position of the first size that shares its symbol, or -1 if it is fixed.
    int leader;
    /// Its axis, or -1 if it was carried from the last stage.
    int axis;
  };
  std::vector<Entry> entries_;
  int symbols_ = 0;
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
  int64_t least_ = 1;
  SizeProgram program_;
};

}  // namespace headrace::engine
