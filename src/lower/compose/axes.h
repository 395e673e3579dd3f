#pragma once

// Lists of axes that come from a model file, and so must be checked.

#include "base/shape.h"

namespace headrace::lower {

/// The axes of a tensor of `rank` that are not `named`, in order. Throws unless the named ones are
/// distinct axes of that tensor, which `what` names.
Shape other_axes(const Shape& named, int rank, std::string_view what);
/// The permutation that undoes `permutation`.
Shape inverse_permutation(const Shape& permutation);

}  // namespace headrace::lower
