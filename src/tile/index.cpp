#include "tile/index.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace headrace::tile {

Index operator+(const Index& a, const Index& b) {
  Index sum = a + b.offset;
  for (const Index::Term& term : b.terms) {
    const auto at = std::ranges::lower_bound(sum.terms, term.atom, {}, &Index::Term::atom);
    if (at == sum.terms.end() || at->atom != term.atom) {
      sum.terms.insert(at, term);
    } else {
      at->coefficient += term.coefficient;
      if (at->coefficient == 0) sum.terms.erase(at);
    }
  }
  return sum;
}

Index operator+(Index a, int64_t b) {
  a.offset += b;
  return a;
}

Index operator*(Index a, int64_t b) {
  if (b == 0) return {};
  a.offset *= b;
  for (Index::Term& term : a.terms) term.coefficient *= b;
  return a;
}

Shape Spaces::loops(int space, int64_t extent) {
  const Shape& cuts = cuts_.try_emplace(space, Shape{1, extent}).first->second;
  Shape extents;
  for (size_t i = cuts.size() - 1; i > 0; --i) extents.push_back(cuts[i] / cuts[i - 1]);
  return extents;
}

void Spaces::cut(int space, int64_t period) {
  Shape& cuts = cuts_.at(space);
  const auto above = std::ranges::lower_bound(cuts, period);
  if (above == cuts.end() || *above == period || *above % period != 0 || period % above[-1] != 0)
    return;
  cuts.insert(above, period);
  changed_ = true;
}

Index Indexer::add(Atom atom) {
  if (atom.extent <= 1 && atom.run_lanes == 1) return {};
  atoms_.push_back(atom);
  return {0, {{static_cast<int>(atoms_.size() - 1), 1}}};
}

Index Indexer::atom(Expr value, int64_t extent, std::optional<LoopOrigin> origin) {
  return add({.value = value, .extent = extent, .origin = origin});
}

Index Indexer::run(Expr first, int lanes, int64_t extent, int64_t multiple,
                   std::optional<LoopOrigin> origin) {
  return add({first, extent, lanes, multiple, origin});
}

std::pair<int64_t, int64_t> Indexer::range(const Index& index) const {
  int64_t low = index.offset;
  int64_t high = index.offset;
  for (const auto& [atom, coefficient] : index.terms) {
    (coefficient < 0 ? low : high) += coefficient * (atoms_[atom].extent - 1);
  }
  return {low, high};
}

void Indexer::ask_for_cut(const Index& index, int64_t divisor) {
  for (const Index::Term& term : index.terms) {
    const Atom& atom = atoms_[term.atom];
    const int64_t step = std::abs(term.coefficient);
    const int64_t factor = divisor / step;
    if (!atom.origin || divisor % step != 0 || factor >= atom.extent || atom.extent % factor != 0)
      continue;
    if (atom.run_lanes == 1 || factor >= shortest_run_)
      spaces_.cut(atom.origin->space, atom.origin->period * factor);
  }
}

std::pair<Index, Index> Indexer::divide(const Index& index, int64_t divisor) {
  Index quotient;
  Index rest{.offset = index.offset};
  for (const auto& [atom, coefficient] : index.terms) {
    if (coefficient / divisor != 0) quotient.terms.push_back({atom, coefficient / divisor});
    if (coefficient % divisor != 0) rest.terms.push_back({atom, coefficient % divisor});
  }
  const auto [low, high] = range(rest);
  quotient.offset = low / divisor - (low % divisor < 0 ? 1 : 0);
  rest.offset -= quotient.offset * divisor;
  const int64_t highest = high - quotient.offset * divisor;
  if (highest < divisor) return {quotient, rest};

  ask_for_cut(rest, divisor);
  // Terms that stay below a common factor of the others and the divisor take no part. That keeps
  // the lanes out of most divisions.
  for (const Index::Term& pivot : rest.terms) {
    const int64_t factor = std::gcd(pivot.coefficient, divisor);
    Index fine{.offset = rest.offset % factor};
    Index coarse{.offset = rest.offset / factor};
    for (const auto& [atom, coefficient] : rest.terms) {
      const bool is_coarse = coefficient % factor == 0;
      (is_coarse ? coarse : fine)
          .terms.push_back({atom, is_coarse ? coefficient / factor : coefficient});
    }
    if (fine.terms.empty() || range(fine).first < 0 || range(fine).second >= factor) continue;
    const auto [whole, part] = divide(coarse, divisor / factor);
    return {quotient + whole, part * factor + fine};
  }

  auto [entry, is_new] = divisions_.try_emplace({rest, divisor});
  if (is_new) {
    // Vectors of int32 divide by a constant in a few instructions; those of int64 do not.
    const DType dtype = lanes(rest) > 1 && highest <= INT32_MAX ? DType::I32 : DType::I64;
    const Expr dividend = builder_.cast(all(rest), dtype);
    const Expr by = builder_.cast(builder_.size(divisor), dtype);
    const Expr whole = builder_.divide(dividend, by);
    if (whole.lanes() > 1) slow_operations_ += whole.lanes();
    entry->second = {atom(builder_.cast(whole, DType::I64), highest / divisor + 1),
                     atom(builder_.cast(dividend - whole * by, DType::I64), divisor)};
  }
  return {quotient + entry->second.first, entry->second.second};
}

int Indexer::lanes(const Index& index) const {
  int count = 1;
  for (const Index::Term& term : index.terms) {
    count = std::max({count, atoms_[term.atom].run_lanes, atoms_[term.atom].value.lanes()});
  }
  return count;
}

std::optional<int64_t> Indexer::lane_stride(const Index& index) const {
  int64_t stride = 0;
  for (const auto& [atom, coefficient] : index.terms) {
    if (atoms_[atom].value.lanes() > 1) return std::nullopt;
    if (atoms_[atom].run_lanes > 1) stride += coefficient;
  }
  return stride;
}

bool Indexer::starts_at_multiple(const Index& index, int64_t factor) const {
  return index.offset % factor == 0 &&
         std::ranges::all_of(index.terms, [&](const Index::Term& term) {
           const Atom& atom = atoms_[term.atom];
           return term.coefficient * atom.multiple % factor == 0;
         });
}

int Indexer::depth(const Index& index) const {
  int deepest = 0;
  for (const Index::Term& term : index.terms)
    deepest = std::max(deepest, builder_.depth_of(atoms_[term.atom].value));
  return deepest;
}

// Sizes are shared only within one atom's terms, so that a chance equality changes no structure.
Expr Indexer::size(int64_t value, int atom) {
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
