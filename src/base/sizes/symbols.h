#pragma once

// The symbols of one build, and the guards that it has recorded on them.

#include <deque>
#include <map>
#include <set>

#include "base/sizes/extent.h"

namespace headrace {

/// A factor of a polynomial's terms: a symbol that the call supplies, one that is found while the
/// plan runs, or a function of other extents.
struct Atom {
  enum class Kind : uint8_t { Symbol, Found, Quotient, Lesser, Greater, Computed };
  Kind kind = Kind::Symbol;
  /// For a symbol, its position among the sizes that a call supplies.
  int input = -1;
  std::vector<Extent> arguments = {};
  SizeFn fn = {};

  // As Extent's functions of these names. `Symbols::add` fills them in.
  int64_t example = 0;
  int64_t typical = 0;
  std::optional<int64_t> least = {};
  int definition = -1;
  /// Whether it rests on a symbol that may be zero, or that no guard can test.
  bool admits_zero = false;

  bool is_symbol() const { return kind == Kind::Symbol || kind == Kind::Found; }
  /// For any atom but a symbol, its value on these arguments.
  int64_t apply(std::span<const int64_t> values) const;
};

struct SizeGuard {
  enum class Relation : uint8_t { NotNegative, Zero, NotZero };
  Extent extent;
  Relation relation;
};

/// Thrown when a build finds that some symbols must equal other extents. It is no error: whoever
/// owns the Symbols makes the replacements and starts the build again.
struct Narrowing {
  std::map<int, Extent> replacements;  ///< By atom.
  /// Whether some code needs plain numbers, so that each value will have a plan of its own.
  bool pins = false;
};

/// `x` with the replacements made.
Extent narrowed(const Extent& x, const Narrowing& narrowing);

class Symbols {
 public:
  Symbols() = default;
  Symbols(const Symbols&) = delete;
  Symbols& operator=(const Symbols&) = delete;

  /// Stands for the size at `input`, which is from `least` (0 or 1) to kMaxElements, and is
  /// `example` now.
  Extent symbol(int input, int64_t example, int64_t least = 1);
  /// Numbers a step that finds sizes. It must run after those that were numbered before it.
  int new_definition() { return definitions_++; }
  int next_definition() const { return definitions_; }
  /// Stands for a size from `least` to kMaxElements that such a step finds.
  Extent found(int definition, int64_t least);
  /// An extent for the atom, or for an equal one that exists already.
  Extent add(Atom atom);
  const Atom& operator[](int atom) const { return atoms_[atom]; }

  void record(const Extent& extent, SizeGuard::Relation relation);
  std::vector<SizeGuard> guards() const;
  /// Makes the replacements in the guards. They stay, since they led the build to this narrowing.
  void narrow(const Narrowing& narrowing);

  /// Adds the supplied symbols on which an extent depends, by their atoms.
  void collect(const Extent& extent, std::set<int>& symbols) const;

 private:
  /// A kind, an input and two arguments, which identify an atom that may be shared.
  struct Form {
    Atom::Kind kind;
    int input;
    Extent a;
    Extent b;
    bool operator<(const Form& other) const;
  };

  std::deque<Atom> atoms_;
  std::map<Form, int> numbers_;
  int definitions_ = 0;
  std::map<SizeGuard::Relation, std::set<Extent, Extent::ByForm>> guards_;
};

}  // namespace headrace
