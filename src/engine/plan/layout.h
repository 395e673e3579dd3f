#pragma once

#include <cstdint>
#include <vector>

namespace headrace::engine {

/// A buffer that is in use from time `first` to time `last`, both included.
struct Lifetime {
  int64_t bytes;
  int first;
  int last;
  int64_t offset = 0;
};

/// Sets offsets, from `start` on, at which buffers in use at one time do not overlap. Gives the
/// end.
int64_t lay_out(std::vector<Lifetime>& buffers, int64_t start);

}  // namespace headrace::engine
