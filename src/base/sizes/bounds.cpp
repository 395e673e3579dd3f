// What the polynomials alone show about extents, for all sizes.

#include <algorithm>

#include "base/sizes/symbols.h"

namespace headrace {
namespace {

using Term = Extent::Term;

// Each level may double the work of a proof.
constexpr int kDeepestProof = 3;
// A polynomial is multiplied by a divisor only if all its numbers stay far from overflow.
constexpr int64_t kLargestScaled = int64_t{1} << 30;

bool is_small(const Extent& x) {
  return std::abs(x.constant_term()) < kLargestScaled &&
         std::ranges::all_of(
             x.terms(),
             [](const Term& term) { return std::abs(term.coefficient) < kLargestScaled; });
}

/// A term whose factor `atom` is a minimum, a maximum or a quotient by a number, and whose other
/// factors are never negative.
struct Opening {
  const Atom* atom;
  Extent others;  ///< The term without that factor.
  Extent rest;    ///< The polynomial without the term.
  bool is_added;
};

std::optional<Opening> first_opening(const Extent& x) {
  for (const Term& term : x.terms()) {
    Symbols& symbols = *x.symbols();
    for (size_t i = 0; i < term.atoms.size(); ++i) {
      const Atom& atom = symbols[term.atoms[i]];
      if (atom.is_symbol() || atom.kind == Atom::Kind::Computed ||
          (atom.kind == Atom::Kind::Quotient && !atom.arguments[1].is_fixed()) ||
          !std::ranges::all_of(atom.arguments, is_small))
        continue;
      Term others = term;
      others.atoms.erase(others.atoms.begin() + static_cast<ptrdiff_t>(i));
      if (std::ranges::any_of(others.atoms, [&](int other) { return symbols[other].least < 0; }))
        continue;
      return Opening{&atom, Extent(symbols, 0, {others}), x - Extent(symbols, 0, {term}),
                     term.coefficient > 0};
    }
  }
  return std::nullopt;
}

// `max(a, b)` is at least each of its arguments, and equals one of them. So to add it is as good as
// to add either, and to subtract it is no worse than the worse of the two. `a / 4` lies between
// (a - 3) / 4 and a / 4.
bool is_never_negative(const Extent& x, int depth) {
  if (x.least().value_or(-1) >= 0) return true;
  const std::optional<Opening> opening = depth > 0 && is_small(x) ? first_opening(x) : std::nullopt;
  if (!opening) return false;
  const auto& [atom, others, rest, is_added] = *opening;
  const Extent& a = atom->arguments[0];
  const Extent& b = atom->arguments[1];
  if (atom->kind == Atom::Kind::Quotient) {
    // The polynomial is a whole number, so it is enough to show that it is above -1.
    return is_never_negative(rest * b + others * (is_added ? a - b + 1 : a) + b - 1, depth - 1);
  }
  const bool either_will_do = is_added == (atom->kind == Atom::Kind::Greater);
  const bool first = is_never_negative(rest + others * a, depth - 1);
  return first == either_will_do ? first : is_never_negative(rest + others * b, depth - 1);
}

}  // namespace

// Each atom is written as its least value plus something that is not negative. If no term of the
// result is negative, its constant is a bound: n * n - n becomes t * t + t, which is at least 0.
std::optional<int64_t> Extent::least() const {
  Extent shifted = constant_;
  for (const Term& term : terms()) {
    Extent product = term.coefficient;
    for (int atom : term.atoms) {
      const std::optional<int64_t>& least = (*symbols())[atom].least;
      if (!least) return std::nullopt;
      product *= Extent(*symbols(), *least, {{{atom}, 1}});
    }
    shifted += product;
  }
  const auto is_negative = [](const Term& term) { return term.coefficient < 0; };
  if (std::ranges::any_of(shifted.terms(), is_negative)) return std::nullopt;
  return shifted.constant_;
}

bool Extent::may_be_zero() const {
  const auto admits_zero = [&](const Term& term) {
    return std::ranges::any_of(term.atoms,
                               [&](int atom) { return (*symbols())[atom].admits_zero; });
  };
  return std::ranges::any_of(terms(), admits_zero) && !always_at_most(1, *this);
}

bool always_at_most(const Extent& a, const Extent& b) {
  if (a.is_fixed() && b.is_fixed()) return a.fixed() <= b.fixed();
  // A symbol has no upper bound, and the difference from a limit such as INT64_MAX could overflow.
  if (std::max(a.constant_term(), b.constant_term()) > INT64_MAX / 2 ||
      std::min(a.constant_term(), b.constant_term()) < INT64_MIN / 2)
    return false;
  // The present call's sizes refute most claims at once.
  const Extent room = b - a;
  return room.example() >= 0 && is_never_negative(room, kDeepestProof);
}

Extent when_positive(const Extent& x) {
  if (x.constant_term() != 0 || x.terms().size() != 1 || x.terms()[0].coefficient != 1 ||
      x.terms()[0].atoms.size() != 1)
    return x;
  const Atom& atom = (*x.symbols())[x.terms()[0].atoms[0]];
  for (size_t side = 0; atom.kind == Atom::Kind::Greater && side < 2; ++side) {
    if (always_at_most(atom.arguments[side], 0)) return atom.arguments[1 - side];
  }
  return x;
}

}  // namespace headrace
