// The arithmetic of extents. Bounds are in bounds.cpp, comparisons in decisions.cpp, and shapes in
// extents.cpp.

#include "base/sizes/extent.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/sizes/symbols.h"

namespace headrace {

struct Extent::Open {
  Symbols* symbols;
  std::vector<Term> terms;  ///< From the highest degree to the lowest.
};

namespace {

using Term = Extent::Term;

// Estimates stay far from overflow.
constexpr double kLargestTypical = 1e15;

bool is_higher(const Term& a, const Term& b) {
  return a.atoms.size() != b.atoms.size() ? a.atoms.size() > b.atoms.size() : a.atoms < b.atoms;
}

[[noreturn]] void overflow() { fail(ErrorCode::ResourceExhausted, "a size is past 2^63"); }

int64_t checked_sum(int64_t a, int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) overflow();
  return a;
}

int64_t checked_product(int64_t a, int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) overflow();
  return a;
}

Symbols& symbols_of(const Extent& a, const Extent& b) {
  HR_ASSERT(a.is_fixed() || b.is_fixed() || a.symbols() == b.symbols());
  return *(a.is_fixed() ? b : a).symbols();
}

Extent with_atom(Atom::Kind kind, const Extent& a, const Extent& b) {
  return symbols_of(a, b).add({.kind = kind, .arguments = {a, b}});
}

}  // namespace

Extent::Extent(Symbols& symbols, int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, is_higher);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.atoms.empty()) {
      constant_ = checked_sum(constant_, term.coefficient);
    } else if (!merged.empty() && merged.back().atoms == term.atoms) {
      merged.back().coefficient = checked_sum(merged.back().coefficient, term.coefficient);
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) open_ = std::make_shared<Open>(Open{&symbols, std::move(merged)});
}

std::span<const Term> Extent::terms() const {
  return open_ ? std::span(open_->terms) : std::span<const Term>();
}

Symbols* Extent::symbols() const { return open_ ? open_->symbols : nullptr; }

bool Extent::has_terms_of(const Extent& other) const {
  return std::ranges::equal(terms(), other.terms());
}

std::strong_ordering compare_forms(const Extent& a, const Extent& b) {
  if (a.constant_ != b.constant_ || a.open_ == b.open_) return a.constant_ <=> b.constant_;
  const std::span<const Term> x = a.terms();
  const std::span<const Term> y = b.terms();
  return std::lexicographical_compare_three_way(x.begin(), x.end(), y.begin(), y.end());
}

int Extent::definition() const {
  int latest = -1;
  for (const Term& term : terms()) {
    for (int atom : term.atoms) latest = std::max(latest, (*symbols())[atom].definition);
  }
  return latest;
}

int64_t Extent::example() const {
  int64_t sum = constant_;
  for (const Term& term : terms()) {
    int64_t product = term.coefficient;
    for (int atom : term.atoms) product = checked_product(product, (*symbols())[atom].example);
    sum = checked_sum(sum, product);
  }
  return sum;
}

int64_t Extent::open_typical() const {
  auto sum = static_cast<double>(constant_);
  for (const Term& term : terms()) {
    auto product = static_cast<double>(term.coefficient);
    for (int atom : term.atoms) product *= static_cast<double>((*symbols())[atom].typical);
    sum += product;
  }
  // Not 1, which estimates take to mean "nothing to repeat".
  return static_cast<int64_t>(std::clamp(sum, 2.0, kLargestTypical));
}

std::string Extent::text() const {
  std::string text;
  for (const Term& term : terms()) {
    text += term.coefficient < 0 ? (text.empty() ? "-" : " - ") : (text.empty() ? "" : " + ");
    std::string factors =
        std::abs(term.coefficient) == 1 ? "" : std::to_string(std::abs(term.coefficient));
    for (int number : term.atoms) {
      const Atom& atom = (*symbols())[number];
      if (!factors.empty()) factors += '*';
      if (atom.kind == Atom::Kind::Symbol) {
        factors += fmt::format("s{}", atom.input);
      } else if (atom.kind == Atom::Kind::Found) {
        factors += fmt::format("n{}", number);
      } else if (atom.kind == Atom::Kind::Computed) {
        factors += fmt::format("f{}", number);
      } else {
        const char* name = atom.kind == Atom::Kind::Quotient ? "div"
                           : atom.kind == Atom::Kind::Lesser ? "min"
                                                             : "max";
        factors +=
            fmt::format("{}({}, {})", name, atom.arguments[0].text(), atom.arguments[1].text());
      }
    }
    text += factors;
  }
  if (text.empty()) return std::to_string(constant_);
  if (constant_ != 0) text += fmt::format(" {} {}", constant_ < 0 ? '-' : '+', std::abs(constant_));
  return text;
}

Extent operator+(const Extent& a, const Extent& b) {
  const int64_t constant = checked_sum(a.constant_term(), b.constant_term());
  if (a.is_fixed() && b.is_fixed()) return constant;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {symbols_of(a, b), constant, std::move(terms)};
}

Extent operator*(const Extent& a, const Extent& b) {
  const int64_t constant = checked_product(a.constant_term(), b.constant_term());
  if (a.is_fixed() && b.is_fixed()) return constant;
  if (a.is(1) || b.is(1)) return a.is(1) ? b : a;
  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    terms.push_back({x.atoms, checked_product(x.coefficient, b.constant_term())});
    for (const Term& y : b.terms()) {
      Term& product = terms.emplace_back(Term{{}, checked_product(x.coefficient, y.coefficient)});
      std::ranges::merge(x.atoms, y.atoms, std::back_inserter(product.atoms));
    }
  }
  for (const Term& y : b.terms())
    terms.push_back({y.atoms, checked_product(y.coefficient, a.constant_term())});
  return {symbols_of(a, b), constant, std::move(terms)};
}

std::pair<Extent, Extent> divide_terms(const Extent& a, const Extent& b) {
  HR_ASSERT(!b.is(0));
  const Term highest = b.is_fixed() ? Term{{}, b.fixed()} : b.terms().front();
  const auto is_divisible = [&](const Term& term) {
    return term.coefficient % highest.coefficient == 0 &&
           std::ranges::includes(term.atoms, highest.atoms);
  };
  Extent quotient = b.is_fixed() ? a.constant_term() / b.fixed() : 0;
  Extent rest = a - quotient * b;
  // Each step trades a term for lower ones, so it ends.
  while (true) {
    const auto term = std::ranges::find_if(rest.terms(), is_divisible);
    if (term == rest.terms().end()) return {quotient, rest};
    Term ratio{{}, term->coefficient / highest.coefficient};
    std::ranges::set_difference(term->atoms, highest.atoms, std::back_inserter(ratio.atoms));
    const Extent part(*rest.symbols(), 0, {ratio});
    quotient += part;
    rest -= part * b;
  }
}

std::optional<Extent> exact_quotient(const Extent& a, const Extent& b) {
  auto [quotient, rest] = divide_terms(a, b);
  return rest.is(0) ? std::optional(std::move(quotient)) : std::nullopt;
}

Extent operator/(const Extent& a, const Extent& b) {
  HR_ASSERT(b.example() > 0 || b.may_be_zero());
  auto [quotient, rest] = divide_terms(a, b);
  if (rest.is(0)) return quotient;
  if (!b.is_fixed()) {
    if (always_at_most(0, rest) && always_at_most(rest + 1, b)) return quotient;
    return with_atom(Atom::Kind::Quotient, a, b);
  }
  if (rest.constant_term() < 0) {
    quotient -= 1;
    rest += b;
  }
  if (rest.is_fixed()) return quotient;
  // Equal quotients get one form: (2 * n + 3) / 4 is (n + 1) / 2.
  int64_t common = b.fixed();
  for (const Term& term : rest.terms()) common = std::gcd(common, term.coefficient);
  return quotient +
         with_atom(Atom::Kind::Quotient, divide_terms(rest, common).first, b.fixed() / common);
}

Extent ceil_div(const Extent& a, const Extent& b) {
  std::optional<Extent> exact = exact_quotient(a, b);
  return exact ? *std::move(exact) : (a + b - 1) / b;
}

Extent lesser(const Extent& a, const Extent& b) {
  if (always_at_most(a, b)) return a;
  return always_at_most(b, a) ? b : with_atom(Atom::Kind::Lesser, a, b);
}

Extent greater(const Extent& a, const Extent& b) {
  if (always_at_most(a, b)) return b;
  return always_at_most(b, a) ? a : with_atom(Atom::Kind::Greater, a, b);
}

Extent computed(const std::vector<Extent>& arguments, SizeFn fn) {
  const auto open = std::ranges::find_if_not(arguments, &Extent::is_fixed);
  Atom atom{.kind = Atom::Kind::Computed, .arguments = arguments, .fn = std::move(fn)};
  if (open == arguments.end())
    return atom.apply(Extents(arguments.begin(), arguments.end()).fixed());
  return open->symbols()->add(std::move(atom));
}

}  // namespace headrace
