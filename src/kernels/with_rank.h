#pragma once

#include <cstdint>
#include <type_traits>

namespace headrace::kernels {

/// Calls `body(rank)`, with the usual ranks as constants so that loops over the axes are unrolled.
template <class Body>
auto with_rank(int64_t rank, const Body& body) {
  if (rank == 1) return body(std::integral_constant<int64_t, 1>());
  if (rank == 2) return body(std::integral_constant<int64_t, 2>());
  if (rank == 3) return body(std::integral_constant<int64_t, 3>());
  return body(rank);
}

}  // namespace headrace::kernels
