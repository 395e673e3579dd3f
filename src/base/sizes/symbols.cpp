#include "base/sizes/symbols.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace headrace {
namespace {

// Cost estimates take every symbol to be this large, so that a plan does not depend on which sizes
// happened to come first.
constexpr int64_t kTypicalSize = 64;

std::optional<int64_t> least_of(const Atom& atom) {
  if (atom.kind == Atom::Kind::Computed) return 1;
  const std::optional<int64_t> a = atom.arguments[0].least();
  const std::optional<int64_t> b = atom.arguments[1].least();
  if (atom.kind == Atom::Kind::Greater) return std::max(a, b);
  if (atom.kind == Atom::Kind::Lesser) return std::min(a, b);
  if (!a || *a < 0) return std::nullopt;
  return atom.arguments[1].is_fixed() ? *a / atom.arguments[1].fixed() : 0;
}

Extent narrowed_atom(Symbols& symbols, int number, const Narrowing& narrowing) {
  const auto replaced = narrowing.replacements.find(number);
  if (replaced != narrowing.replacements.end()) return replaced->second;
  const Atom& atom = symbols[number];
  if (atom.is_symbol()) return {symbols, 0, {{{number}, 1}}};
  std::vector<Extent> arguments;
  arguments.reserve(atom.arguments.size());
  for (const Extent& argument : atom.arguments) arguments.push_back(narrowed(argument, narrowing));
  switch (atom.kind) {
    case Atom::Kind::Quotient: return arguments[0] / arguments[1];
    case Atom::Kind::Lesser: return lesser(arguments[0], arguments[1]);
    case Atom::Kind::Greater: return greater(arguments[0], arguments[1]);
    default: return computed(arguments, atom.fn);
  }
}

}  // namespace

int64_t Atom::apply(std::span<const int64_t> values) const {
  switch (kind) {
    case Kind::Quotient:
      // A guard that has already failed may leave a divisor of zero.
      if (values[1] <= 0) return 0;
      return values[0] / values[1] - (values[0] % values[1] < 0 ? 1 : 0);
    case Kind::Lesser: return std::min(values[0], values[1]);
    case Kind::Greater: return std::max(values[0], values[1]);
    default: return std::ranges::min(values) > 0 ? fn(values) : 1;
  }
}

Extent narrowed(const Extent& x, const Narrowing& narrowing) {
  Extent sum = x.constant_term();
  for (const Extent::Term& term : x.terms()) {
    Extent product = term.coefficient;
    for (int atom : term.atoms) product *= narrowed_atom(*x.symbols(), atom, narrowing);
    sum += product;
  }
  return sum;
}

Extent Symbols::symbol(int input, int64_t example, int64_t least) {
  HR_ASSERT(example >= least && example <= kMaxElements);
  return add({.input = input,
              .example = example,
              .typical = kTypicalSize,
              .least = least,
              .admits_zero = least == 0});
}

Extent Symbols::found(int definition, int64_t least) {
  return add({.kind = Atom::Kind::Found,
              .example = std::max(kTypicalSize, least),
              .typical = kTypicalSize,
              .least = least,
              .definition = definition,
              .admits_zero = true});
}

bool Symbols::Form::operator<(const Form& other) const {
  if (kind != other.kind || input != other.input)
    return std::pair(kind, input) < std::pair(other.kind, other.input);
  const std::strong_ordering first = compare_forms(a, other.a);
  return (first != 0 ? first : compare_forms(b, other.b)) < 0;
}

Extent Symbols::add(Atom atom) {
  const auto number = static_cast<int>(atoms_.size());
  if (atom.kind != Atom::Kind::Computed && atom.kind != Atom::Kind::Found) {
    Form form{atom.kind, atom.input};
    if (!atom.is_symbol())
      std::tie(form.a, form.b) = std::tie(atom.arguments[0], atom.arguments[1]);
    const auto [known, is_new] = numbers_.try_emplace(std::move(form), number);
    if (!is_new) return {*this, 0, {{{known->second}, 1}}};
  }
  if (!atom.is_symbol()) {
    Shape examples;
    Shape typicals;
    for (const Extent& argument : atom.arguments) {
      examples.push_back(argument.example());
      typicals.push_back(argument.typical());
      atom.definition = std::max(atom.definition, argument.definition());
      for (const Extent::Term& term : argument.terms()) {
        for (int factor : term.atoms) atom.admits_zero |= atoms_[factor].admits_zero;
      }
    }
    atom.example = atom.apply(examples);
    atom.typical = std::max<int64_t>(atom.apply(typicals), 1);
    atom.least = least_of(atom);
  }
  atoms_.push_back(std::move(atom));
  return {*this, 0, {{{number}, 1}}};
}

void Symbols::narrow(const Narrowing& narrowing) {
  for (auto& [relation, extents] : guards_) {
    for (const Extent& extent : std::exchange(extents, {})) {
      Extent rest = narrowed(extent, narrowing);
      if (!rest.is_fixed()) extents.insert(std::move(rest));
    }
  }
}

void Symbols::record(const Extent& extent, SizeGuard::Relation relation) {
  if (extent.depends_on_data()) throw Undecidable{extent.definition()};
  guards_[relation].insert(extent);
}

std::vector<SizeGuard> Symbols::guards() const {
  std::vector<SizeGuard> all;
  for (const auto& [relation, extents] : guards_) {
    for (const Extent& extent : extents) all.push_back({extent, relation});
  }
  return all;
}

void Symbols::collect(const Extent& extent, std::set<int>& symbols) const {
  for (const Extent::Term& term : extent.terms()) {
    for (int number : term.atoms) {
      if (atoms_[number].kind == Atom::Kind::Symbol) symbols.insert(number);
      for (const Extent& argument : atoms_[number].arguments) collect(argument, symbols);
    }
  }
}

}  // namespace headrace
