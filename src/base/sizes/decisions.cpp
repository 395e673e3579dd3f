// Questions about extents that the present call may have to answer.

#include <algorithm>

#include "base/sizes/symbols.h"

namespace headrace {
namespace {

using Relation = SizeGuard::Relation;

// Two extents can be subtracted safely if their constants are within this bound.
constexpr int64_t kLargestCompared = int64_t{1} << 61;

/// `a - b`, for two extents of which at least one is open.
Extent difference(const Extent& a, const Extent& b) {
  for (const Extent* x : {&a, &b}) {
    if (x->constant_term() > kLargestCompared || x->constant_term() < -kLargestCompared)
      return a.fixed() - b.fixed();
  }
  return a - b;
}

/// Throws Narrowing if `zero == 0` can be solved for one of its symbols, as in `m - 2 * n`.
void solve(const Extent& zero) {
  Symbols& symbols = *zero.symbols();
  // Later symbols give way to earlier ones.
  for (auto term = zero.terms().rbegin(); term != zero.terms().rend(); ++term) {
    const int atom = term->atoms[0];
    if (term->atoms.size() > 1 || symbols[atom].kind != Atom::Kind::Symbol) continue;
    const Extent rest = zero - Extent(symbols, 0, {*term});
    std::set<int> others;
    symbols.collect(rest, others);
    const std::optional<Extent> value = exact_quotient(rest, -term->coefficient);
    if (value && !others.contains(atom)) throw Narrowing{{{atom, *value}}};
  }
}

}  // namespace

int64_t Extent::pin() const {
  if (depends_on_data()) throw Undecidable{definition()};
  std::set<int> atoms;
  symbols()->collect(*this, atoms);
  Narrowing narrowing{.pins = true};
  for (int atom : atoms) narrowing.replacements[atom] = (*symbols())[atom].example;
  throw narrowing;  // NOLINT(misc-throw-by-value-catch-by-reference)
}

bool has_value(const Extent& a, const Extent& b) {
  if (a.is(b) || (a.is_fixed() && b.is_fixed())) return a.is(b);
  const Extent gap = difference(a, b);
  if (always_at_most(1, gap) || always_at_most(gap, -1)) return false;
  if (gap.depends_on_data()) throw Undecidable{gap.definition()};
  const bool is_zero = gap.example() == 0;
  if (is_zero) solve(gap);
  gap.symbols()->record(gap, is_zero ? Relation::Zero : Relation::NotZero);
  return is_zero;
}

bool operator==(const Extent& a, const Extent& b) {
  return has_value(a, b) && (a - b).fixed() == 0;
}

bool operator<=(const Extent& a, const Extent& b) {
  if (a.is_fixed() && b.is_fixed()) return a.fixed() <= b.fixed();
  // No tensor is as long as a limit such as INT64_MAX, whatever the data.
  if (a.depends_on_data() && b.is_fixed() && std::abs(b.fixed() / 2) > kLargestCompared / 2)
    return b.fixed() > 0;
  if (b.depends_on_data() && a.is_fixed() && std::abs(a.fixed() / 2) > kLargestCompared / 2)
    return a.fixed() < 0;
  const Extent room = difference(b, a);
  const bool holds = room.example() >= 0;
  const Extent claim = holds ? room : -room - 1;
  if (!always_at_most(0, claim)) claim.symbols()->record(claim, Relation::NotNegative);
  return holds;
}

bool shown_at_most(const Extent& a, const Extent& b) {
  return a.depends_on_data() || b.depends_on_data() ? always_at_most(a, b) : a <= b;
}

int64_t decided(const Extent& x) {
  const int64_t value = x.example();
  has_value(x, value);
  return value;
}

bool operator==(const Extents& a, const Extents& b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i].example() != b[i].example()) return a[i] == b[i];
  }
  return std::equal(a.begin(), a.end(), b.begin());
}

}  // namespace headrace
