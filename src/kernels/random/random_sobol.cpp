// Sobol's sequence, with the direction numbers of Joe and Kuo that Boost carries.

#include <bit>
#include <boost/random/detail/sobol_table.hpp>
#include <limits>
#include <vector>

#include "base/dispatch.h"
#include "kernels/interrupts.h"
#include "kernels/random/random.h"

namespace headrace::kernels {
namespace {

using Table = boost::random::detail::qrng_tables::sobol;

constexpr int kBits = 31;

/// Row k holds each dimension's direction number k, as a fraction of 2^kBits.
std::vector<int32_t> direction_numbers(int64_t dimensions) {
  std::vector<int32_t> numbers(kBits * dimensions);
  for (int64_t dimension = 0; dimension < dimensions; ++dimension) {
    const auto at = [&](int k) -> int32_t& { return numbers[k * dimensions + dimension]; };
    const unsigned polynomial = dimension == 0 ? 0 : Table::polynomial(dimension - 1);
    const int degree = dimension == 0 ? kBits : static_cast<int>(std::bit_width(polynomial)) - 1;
    for (int k = 0; k < degree; ++k) {
      at(k) = (dimension == 0 ? 1 : Table::minit(dimension - 1, k)) << (kBits - 1 - k);
    }
    for (int k = degree; k < kBits; ++k) {
      at(k) = at(k - degree) >> degree;
      for (int back = 1; back <= degree; ++back) {
        if (((polynomial >> (degree - back)) & 1) != 0) at(k) ^= at(k - back);
      }
    }
  }
  return numbers;
}

}  // namespace

int64_t max_sobol_dimensions() { return Table::max_dimension; }

void sample_sobol(int64_t skip, const Tensor& out, Workers& workers) {
  const int64_t points = out.dim(0);
  const int64_t dimensions = out.dim(1);
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
  require(skip >= 0 && skip < kLimit - points, "skip must be in [0, {}), but is {}",
          kLimit - points, skip);
  const std::vector<int32_t> directions = direction_numbers(dimensions);
  visit_float(out.dtype(), [&]<class T>(std::type_identity<T>) {
    workers.parallel_for(points, static_cast<double>(dimensions), [&](int64_t begin, int64_t end) {
      // A point combines the direction numbers that the Gray code of its number picks.
      std::vector<int32_t> point(dimensions);
      uint32_t previous = 0;
      Pacer pacer(workers);
      for (int64_t i = begin; i < end; ++i) {
        pacer.advance(dimensions);
        const auto number = static_cast<uint32_t>(skip + i + 1);
        const uint32_t gray = number ^ (number >> 1);
        for (uint32_t changed = gray ^ previous; changed != 0; changed &= changed - 1) {
          const int32_t* row = &directions[std::countr_zero(changed) * dimensions];
          for (int64_t j = 0; j < dimensions; ++j) point[j] ^= row[j];
        }
        previous = gray;
        T* values = out.data<T>() + i * dimensions;
        for (int64_t j = 0; j < dimensions; ++j) values[j] = static_cast<T>(point[j]) * T{0x1p-31};
      }
    });
  });
}

}  // namespace headrace::kernels
