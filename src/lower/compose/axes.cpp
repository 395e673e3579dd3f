#include "lower/compose/axes.h"

#include "base/error.h"

namespace headrace::lower {

Shape other_axes(const Shape& named, int rank, std::string_view what) {
  Shape others;
  for (int64_t axis = 0; axis < rank; ++axis) others.push_back(axis);
  for (int64_t axis : named) {
    require(
        std::erase(others, axis) == 1,
        "dimension_numbers must name distinct axes of {}, which has rank {}, but name axis {}{}",
        what, rank, axis, axis >= 0 && axis < rank ? " twice" : "");
  }
  return others;
}

Shape inverse_permutation(const Shape& permutation) {
  Shape inverse(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) inverse.at(permutation[i]) = i;
  return inverse;
}

}  // namespace headrace::lower
