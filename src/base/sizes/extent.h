#pragma once

// Sizes that may change from call to call.
//
// An extent is a whole number, or a polynomial over symbols such as `batch * length - 1`. Code that
// builds a plan computes with extents as it would with integers. When it compares two, the answer
// comes from the polynomials if they settle it. Otherwise it comes from the sizes of the present
// call, and is recorded as a guard, so that the plan is used only where the answer is the same.
// base/sizes/symbols.h holds the guards.
//
// A symbol may also stand for a size that is found while the plan runs, such as the number of true
// elements in a mask. No guard can rest on one, so a question about it that the polynomials do not
// settle throws Undecidable.

#include <compare>
#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/shape.h"

namespace headrace {

class Symbols;

/// Thrown by a question whose answer depends on data. It is no error: the stage ends before the
/// node that asked, and the next stage knows the size.
struct Undecidable {
  int definition;  ///< As Extent's function of this name.
};

/// One that is not fixed may be used only while its Symbols live.
class Extent {
 public:
  /// A coefficient times a product of atoms, which are numbered by their Symbols.
  struct Term {
    std::vector<int> atoms;  ///< Sorted, and never empty.
    int64_t coefficient;
    auto operator<=>(const Term&) const = default;
  };

  Extent() = default;
  template <std::integral T>
  Extent(T number) : constant_(static_cast<int64_t>(number)) {}  // NOLINT: it is a number.
  /// `constant` plus the terms, which need not be sorted or distinct.
  Extent(Symbols& symbols, int64_t constant, std::vector<Term> terms);

  bool is_fixed() const { return open_ == nullptr; }
  /// The number. If there is none, this throws Narrowing, and the build starts again with the
  /// extent's symbols replaced by their present values. Code that calls it is therefore right for
  /// any extent, but costs a plan for each value.
  int64_t fixed() const { return is_fixed() ? constant_ : pin(); }
  /// Whether the two are the same polynomial. It records nothing, so false means only "not always".
  bool is(const Extent& other) const {
    return constant_ == other.constant_ && (open_ == other.open_ || has_terms_of(other));
  }
  /// The steps that find sizes while a plan runs are numbered in the order in which they run. This
  /// is the last one on which the extent depends, or -1 if it is known when the call starts.
  int definition() const;
  bool depends_on_data() const { return definition() >= 0; }
  /// Whether a tensor with this extent is empty in some of a plan's calls and not in others. Other
  /// open extents of a tensor are at least 1, so `is(0)` tells whether it is empty.
  bool may_be_zero() const;
  /// The value in the present call, or a usual one if it depends on data. Nothing that the plan
  /// relies on may depend on it.
  int64_t example() const;
  /// A positive value of a usual size, for cost estimates. It does not depend on any call.
  int64_t typical() const { return is_fixed() ? constant_ : open_typical(); }
  /// A value that it never falls below, if one is known.
  std::optional<int64_t> least() const;
  /// "2*s0 + 1", for instance.
  std::string text() const;

  int64_t constant_term() const { return constant_; }
  std::span<const Term> terms() const;
  /// Null if it is fixed.
  Symbols* symbols() const;

  /// Orders extents by their form, for containers.
  struct ByForm {
    bool operator()(const Extent& a, const Extent& b) const { return compare_forms(a, b) < 0; }
  };
  friend std::strong_ordering compare_forms(const Extent& a, const Extent& b);

 private:
  struct Open;
  [[noreturn]] int64_t pin() const;
  bool has_terms_of(const Extent& other) const;
  int64_t open_typical() const;

  int64_t constant_ = 0;
  std::shared_ptr<const Open> open_;
};

Extent operator+(const Extent& a, const Extent& b);
Extent operator*(const Extent& a, const Extent& b);
inline Extent operator-(const Extent& a) { return a * -1; }
inline Extent operator-(const Extent& a, const Extent& b) { return a + -b; }
inline Extent& operator+=(Extent& a, const Extent& b) { return a = a + b; }
inline Extent& operator-=(Extent& a, const Extent& b) { return a = a - b; }
inline Extent& operator*=(Extent& a, const Extent& b) { return a = a * b; }
/// Rounds down, unlike the division of integers. The divisor must be positive.
Extent operator/(const Extent& a, const Extent& b);
inline Extent operator%(const Extent& a, const Extent& b) { return a - a / b * b; }
Extent ceil_div(const Extent& a, const Extent& b);
inline Extent round_up(const Extent& a, const Extent& b) { return ceil_div(a, b) * b; }

// These comparisons may record a guard.

/// If it holds, then so does `a.is(b)`: where two polynomials turn out to be equal, the build
/// starts again with a symbol replaced.
bool operator==(const Extent& a, const Extent& b);
/// The same, but the two may stay different polynomials, as `n` and `n / 4 * 4` do.
bool has_value(const Extent& a, const Extent& b);
bool operator<=(const Extent& a, const Extent& b);
inline bool operator>=(const Extent& a, const Extent& b) { return b <= a; }
inline bool operator<(const Extent& a, const Extent& b) { return !(b <= a); }
inline bool operator>(const Extent& a, const Extent& b) { return !(a <= b); }
/// `a <= b`, except that it is false where that would throw Undecidable. It suits the choice of a
/// cheaper form, such as a narrow index.
bool shown_at_most(const Extent& a, const Extent& b);
/// The value in the present call, under a guard. It suits an extent that takes only a few values.
int64_t decided(const Extent& x);

// These record nothing.

/// Whether `a <= b` for all sizes. False means "not known".
bool always_at_most(const Extent& a, const Extent& b);
/// `a / b`, if that is a polynomial for all sizes.
std::optional<Extent> exact_quotient(const Extent& a, const Extent& b);
/// Polynomials q and r for which a = q * b + r, where r has no term that b's highest term divides.
/// For numbers, they are C's quotient and remainder.
std::pair<Extent, Extent> divide_terms(const Extent& a, const Extent& b);
/// The minimum and the maximum, taken at each call.
Extent lesser(const Extent& a, const Extent& b);
Extent greater(const Extent& a, const Extent& b);

/// What `x` equals whenever it is positive: `n - 1` for `max(n - 1, 0)`.
Extent when_positive(const Extent& x);

/// A function of sizes that is not a polynomial, and that gives a positive number. If an argument
/// is not positive, the function is not called, and the result is 1.
using SizeFn = std::function<int64_t(std::span<const int64_t>)>;
/// `fn` of the arguments, which runs at each call unless they are all fixed.
Extent computed(const std::vector<Extent>& arguments, SizeFn fn);

/// A shape whose extents may be open.
class Extents : public std::vector<Extent> {
 public:
  using std::vector<Extent>::vector;
  Extents() = default;
  Extents(const Shape& shape) : std::vector<Extent>(shape.begin(), shape.end()) {}  // NOLINT

  bool is_fixed() const;
  /// As Extent's functions of these names.
  Shape fixed() const;
  bool is(const Extents& other) const;
  int definition() const;
  bool may_be_empty() const;
  Shape example() const;
  std::string text() const;
};

/// As for one extent. If the shapes differ, only the first difference is recorded.
bool operator==(const Extents& a, const Extents& b);

// The functions of base/shape.h, for extents. They are templates so that a braced list of numbers
// still means a Shape.

template <class T>
concept OpenShape = std::same_as<T, Extents>;

namespace sizes {
Extent count(const Extents& shape);
Extents strides(const Extents& shape);
Extents broadcast(const Extents& a, const Extents& b);
Extents part(const Extents& shape, int begin, int end);
Extents join(Extents a, const Extents& b);
}  // namespace sizes

Extent element_count(const OpenShape auto& shape) { return sizes::count(shape); }
Extents strides_of(const OpenShape auto& shape) { return sizes::strides(shape); }
Extents broadcast_shapes(const OpenShape auto& a, const OpenShape auto& b) {
  return sizes::broadcast(a, b);
}
Extents subshape(const OpenShape auto& shape, int begin, int end) {
  return sizes::part(shape, begin, end);
}
Extents joined(Extents a, const OpenShape auto& b) { return sizes::join(std::move(a), b); }

}  // namespace headrace

// A message names numbers, so it is written by a build in which its extents are fixed.

template <>
struct fmt::formatter<headrace::Extent> : fmt::formatter<fmt::string_view> {
  fmt::format_context::iterator format(const headrace::Extent& extent,
                                       fmt::format_context& context) const;
};
template <>
struct fmt::formatter<headrace::Extents> : fmt::formatter<fmt::string_view> {
  fmt::format_context::iterator format(const headrace::Extents& shape,
                                       fmt::format_context& context) const;
};
