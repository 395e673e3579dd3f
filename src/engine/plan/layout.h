#pragma once

#include <vector>

#include "base/sizes/extent.h"

namespace headrace::engine {

/// A buffer that is in use from time `first` to time `last`, both included.
struct Lifetime {
  Extent bytes;
  int first;
  int last;
  Extent offset = 0;
};

/// Sets offsets, from `start` on, at which buffers in use at one time do not overlap. Gives the
/// end. Which buffers share memory does not depend on the sizes of a call.
Extent lay_out(std::vector<Lifetime>& buffers, int64_t start);

}  // namespace headrace::engine
