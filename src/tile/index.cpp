#include "tile/index.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace headrace::tile {
namespace {

// A loop over lanes is not cut shorter than this.
constexpr int64_t kShortestRun = 4;

/// The greatest number that divides an extent for all sizes.
int64_t content_of(const Extent& x) {
  int64_t content = std::abs(x.constant_term());
  for (const Extent::Term& term : x.terms()) content = std::gcd(content, term.coefficient);
  return content;
}

// A stride that may be zero has no sign then, so one that is never positive counts as negative.
bool is_negative(const Extent& x) {
  return !always_at_most(0, x) && (always_at_most(x, 0) || x < 0);
}

Extent magnitude(const Extent& x) { return is_negative(x) ? -x : x; }

/// A positive factor of two extents, of which the second is positive.
Extent common_factor(const Extent& a, const Extent& b) {
  return exact_quotient(b, a) ? magnitude(a) : std::gcd(content_of(a), content_of(b));
}

}  // namespace

std::strong_ordering operator<=>(const Index& a, const Index& b) {
  if (const auto order = compare_forms(a.offset, b.offset); order != 0) return order;
  return std::lexicographical_compare_three_way(
      a.terms.begin(), a.terms.end(), b.terms.begin(), b.terms.end(),
      [](const Index::Term& x, const Index::Term& y) {
        return x.atom != y.atom ? x.atom <=> y.atom : compare_forms(x.coefficient, y.coefficient);
      });
}

Index operator+(const Index& a, const Index& b) {
  Index sum = a + b.offset;
  for (const Index::Term& term : b.terms) {
    const auto at = std::ranges::lower_bound(sum.terms, term.atom, {}, &Index::Term::atom);
    if (at == sum.terms.end() || at->atom != term.atom) {
      sum.terms.insert(at, term);
    } else {
      at->coefficient += term.coefficient;
      if (at->coefficient.is(0)) sum.terms.erase(at);
    }
  }
  return sum;
}

Index operator+(Index a, const Extent& b) {
  a.offset += b;
  return a;
}

Index operator*(Index a, const Extent& b) {
  if (b.is(0)) return {};
  a.offset *= b;
  for (Index::Term& term : a.terms) term.coefficient *= b;
  return a;
}

Extents Spaces::loops(int space, const Extent& extent) {
  const Extents& cuts = cuts_.try_emplace(space, Extents{1, extent}).first->second;
  Extents extents;
  for (size_t i = cuts.size() - 1; i > 0; --i) extents.push_back(cuts[i] / cuts[i - 1]);
  return extents;
}

void Spaces::cut(int space, const Extent& period) {
  Extents& cuts = cuts_.at(space);
  const auto above = std::ranges::find_if(
      cuts, [&](const Extent& cut) { return exact_quotient(cut, period).has_value(); });
  if (above == cuts.end() || above->is(period) || !exact_quotient(period, above[-1])) return;
  cuts.insert(above, period);
  changed_ = true;
}

Index Indexer::add(Atom atom) {
  if (always_at_most(atom.extent, 1) && atom.run_lanes == 1) return {};
  atoms_.push_back(std::move(atom));
  return {0, {{static_cast<int>(atoms_.size() - 1), 1}}};
}

Index Indexer::atom(Expr value, const Extent& extent, std::optional<LoopOrigin> origin) {
  return add({.value = value, .extent = extent, .origin = std::move(origin)});
}

Index Indexer::run(Expr first, int lanes, const Extent& extent, int64_t multiple,
                   std::optional<LoopOrigin> origin) {
  return add({first, extent, lanes, multiple, std::move(origin)});
}

std::pair<Extent, Extent> Indexer::range(const Index& index) const {
  Extent low = index.offset;
  Extent high = index.offset;
  for (const auto& [atom, coefficient] : index.terms) {
    (is_negative(coefficient) ? low : high) += coefficient * (atoms_[atom].extent - 1);
  }
  return {low, high};
}

void Indexer::ask_for_cut(const Index& index, const Extent& divisor) {
  for (const Index::Term& term : index.terms) {
    const Atom& atom = atoms_[term.atom];
    const std::optional<Extent> factor = exact_quotient(divisor, magnitude(term.coefficient));
    if (!atom.origin || !factor || factor->is(atom.extent) || !exact_quotient(atom.extent, *factor))
      continue;
    if (atom.run_lanes == 1 || factor->typical() >= kShortestRun)
      spaces_.cut(atom.origin->space, atom.origin->period * *factor);
  }
}

std::pair<Index, Index> Indexer::divide(const Index& index, const Extent& divisor) {
  Index quotient;
  Index rest{.offset = index.offset};
  for (const auto& [atom, coefficient] : index.terms) {
    const auto [whole, part] = divide_terms(coefficient, divisor);
    if (!whole.is(0)) quotient.terms.push_back({atom, whole});
    if (!part.is(0)) rest.terms.push_back({atom, part});
  }
  // The rest is moved by a multiple of the divisor, so that it starts just above zero.
  const auto [low, high] = range(rest);
  quotient.offset = divide_terms(low, divisor).first;
  if (!always_at_most(quotient.offset * divisor, low)) quotient.offset -= 1;
  if (!always_at_most(quotient.offset * divisor, low)) return divide_at_run_time(index, divisor);
  rest.offset -= quotient.offset * divisor;
  if (always_at_most(high - quotient.offset * divisor + 1, divisor)) return {quotient, rest};

  ask_for_cut(rest, divisor);
  // Terms that stay below a common factor of the others and the divisor take no part. That keeps
  // the lanes out of most divisions.
  for (const Index::Term& pivot : rest.terms) {
    const Extent factor = common_factor(pivot.coefficient, divisor);
    Index fine;
    Index coarse;
    std::tie(coarse.offset, fine.offset) = divide_terms(rest.offset, factor);
    for (const auto& [atom, coefficient] : rest.terms) {
      const std::optional<Extent> reduced = exact_quotient(coefficient, factor);
      (reduced ? coarse : fine).terms.push_back({atom, reduced.value_or(coefficient)});
    }
    const auto [least, most] = range(fine);
    if (fine.terms.empty() || !always_at_most(0, least) || !always_at_most(most + 1, factor))
      continue;
    const auto [whole, part] = divide(coarse, divisor / factor);
    return {quotient + whole, part * factor + fine};
  }
  const auto [whole, part] = divide_at_run_time(rest, divisor);
  return {quotient + whole, part};
}

std::pair<Index, Index> Indexer::divide_at_run_time(const Index& index, const Extent& divisor) {
  auto [entry, is_new] = divisions_.try_emplace({index, key_of(divisor)});
  if (!is_new) return entry->second;
  // Vectors of int32 divide by a constant in a few instructions; those of int64 do not.
  const Extent highest = range(index).second;
  const bool is_narrow =
      lanes(index) > 1 && shown_at_most(highest, INT32_MAX) && shown_at_most(divisor, INT32_MAX);
  const Expr dividend = builder_.cast(all(index), is_narrow ? DType::I32 : DType::I64);
  const Expr by = builder_.cast(builder_.size(divisor), dividend.dtype());
  const Expr whole = builder_.divide(dividend, by);
  if (whole.lanes() > 1) slow_operations_ += whole.lanes() * (divisor.is_fixed() ? 1 : 8);
  return entry->second = {atom(builder_.cast(whole, DType::I64), ceil_div(highest + 1, divisor)),
                          atom(builder_.cast(dividend - whole * by, DType::I64), divisor)};
}

int Indexer::lanes(const Index& index) const {
  int count = 1;
  for (const Index::Term& term : index.terms) {
    count = std::max({count, atoms_[term.atom].run_lanes, atoms_[term.atom].value.lanes()});
  }
  return count;
}

std::optional<Extent> Indexer::lane_stride(const Index& index) const {
  Extent stride;
  for (const auto& [atom, coefficient] : index.terms) {
    if (atoms_[atom].value.lanes() > 1) return std::nullopt;
    if (atoms_[atom].run_lanes > 1) stride += coefficient;
  }
  return stride;
}

bool Indexer::has_lane_stride(const Index& index, int64_t stride) const {
  const std::optional<Extent> own = lane_stride(index);
  return own && own->is(stride);
}

bool Indexer::starts_at_multiple(const Index& index, int64_t factor) const {
  return content_of(index.offset) % factor == 0 &&
         std::ranges::all_of(index.terms, [&](const Index::Term& term) {
           const Atom& atom = atoms_[term.atom];
           return content_of(term.coefficient) * atom.multiple % factor == 0;
         });
}

int Indexer::depth(const Index& index) const {
  int deepest = 0;
  for (const Index::Term& term : index.terms)
    deepest = std::max(deepest, builder_.depth_of(atoms_[term.atom].value));
  return deepest;
}

// Sizes are shared only within one atom's terms, so that a chance equality changes no structure.
Expr Indexer::size(const Extent& extent, int atom) {
  if (!extent.is_fixed()) return builder_.size(extent);
  const int64_t value = extent.fixed();
  if (value == 0 || value == 1) return builder_.index(value);
  auto [entry, is_new] = sizes_.try_emplace({atom, value});
  if (is_new) entry->second = builder_.size(value);
  return entry->second;
}

Expr Indexer::first(const Index& index) {
  // Outer loops' terms go first, so that their partial sums leave the inner loops.
  std::vector<Index::Term> terms = index.terms;
  std::ranges::sort(terms, {}, [&](const Index::Term& term) {
    const Expr value = atoms_[term.atom].value;
    return std::tuple(value.lanes(), builder_.depth_of(value), term.atom);
  });
  Expr sum = size(index.offset);
  for (const auto& [atom, coefficient] : terms)
    sum = sum + atoms_[atom].value * size(coefficient, atom);
  return sum;
}

Expr Indexer::all(const Index& index) {
  Expr sum = first(index);
  for (const auto& [atom, coefficient] : index.terms) {
    const int count = atoms_[atom].run_lanes;
    if (count > 1) sum = sum + builder_.lane_numbers(DType::I64, count) * size(coefficient, atom);
  }
  return sum;
}

}  // namespace headrace::tile
