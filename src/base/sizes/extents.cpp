// Shapes whose extents may be open.

#include <algorithm>

#include "base/error.h"
#include "base/sizes/extent.h"

namespace headrace {

bool Extents::is_fixed() const { return std::ranges::all_of(*this, &Extent::is_fixed); }

bool Extents::is(const Extents& other) const {
  return std::ranges::equal(*this, other, &Extent::is);
}

int Extents::definition() const {
  int latest = -1;
  for (const Extent& extent : *this) latest = std::max(latest, extent.definition());
  return latest;
}

bool Extents::may_be_empty() const { return std::ranges::any_of(*this, &Extent::may_be_zero); }

Shape Extents::fixed() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Extent::fixed);
  return shape;
}

Shape Extents::example() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Extent::example);
  return shape;
}

std::string Extents::text() const {
  std::string text = "[";
  for (const Extent& extent : *this) text += (text.size() > 1 ? ", " : "") + extent.text();
  return text + "]";
}

namespace sizes {

Extent count(const Extents& shape) {
  if (shape.is_fixed()) return element_count(shape.fixed());
  // A shape that is negative or too large has an error of its own. An empty one has a plan of its
  // own, unless its symbols admit zero.
  double estimate = 1;
  for (const Extent& extent : shape) {
    if (!extent.is_fixed() && extent < (extent.may_be_zero() ? 0 : 1)) extent.fixed();
    if (extent.example() < 0) return element_count(shape.fixed());
    if (!extent.depends_on_data())
      estimate *= static_cast<double>(std::max<int64_t>(extent.example(), 1));
  }
  if (estimate > kMaxElements || shape.size() > kMaxRank) return element_count(shape.fixed());
  Extent nonzero = 1;
  for (const Extent& extent : shape) nonzero *= extent.is(0) ? 1 : extent;
  HR_ASSERT(nonzero.depends_on_data() || nonzero <= kMaxElements);
  return std::ranges::any_of(shape, [](const Extent& extent) { return extent.is(0); }) ? 0
                                                                                       : nonzero;
}

Extents strides(const Extents& shape) {
  Extents strides(shape.size(), 1);
  for (size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
  return strides;
}

Extents broadcast(const Extents& a, const Extents& b) {
  Extents result(std::max(a.size(), b.size()));
  for (size_t back = 1; back <= result.size(); ++back) {
    const Extent x = back <= a.size() ? a[a.size() - back] : 1;
    const Extent y = back <= b.size() ? b[b.size() - back] : 1;
    // An open extent that happens to be 1 stays open, unless the other one is larger.
    require(x.is(1) || y.is(1) || x == y || x == 1 || y == 1, "incompatible shapes {} and {}", a,
            b);
    result[result.size() - back] = x.is(1) ? y : x;
  }
  return result;
}

Extents part(const Extents& shape, int begin, int end) {
  require(begin >= 0 && begin <= end && end <= std::ssize(shape), "shape {} has no axes {} to {}",
          shape, begin, end);
  return {shape.begin() + begin, shape.begin() + end};
}

Extents join(Extents a, const Extents& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

}  // namespace sizes
}  // namespace headrace

fmt::format_context::iterator fmt::formatter<headrace::Extent>::format(
    const headrace::Extent& extent, fmt::format_context& context) const {
  return fmt::format_to(context.out(), "{}", extent.fixed());
}

fmt::format_context::iterator fmt::formatter<headrace::Extents>::format(
    const headrace::Extents& shape, fmt::format_context& context) const {
  return fmt::format_to(context.out(), "{}", shape.fixed());
}
