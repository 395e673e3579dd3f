// Sobol's sequence, with the direction numbers of Joe and Kuo that Boost carries.

#include <atomic>
#include <bit>
#include <boost/random/detail/sobol_table.hpp>
#include <limits>
#include <memory>
#include <vector>

#include "base/dispatch.h"
#include "kernels/interrupts.h"
#include "kernels/random/random.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

using Table = boost::random::detail::qrng_tables::sobol;

constexpr int kBits = 31;

constexpr int64_t kDimensions = Table::max_dimension;

/// Row k holds each dimension's direction number k, as a fraction of 2^kBits.
std::vector<int32_t> find_direction_numbers() {
  std::vector<int32_t> numbers(kBits * kDimensions);
  for (int64_t dimension = 0; dimension < kDimensions; ++dimension) {
    const auto at = [&](int k) -> int32_t& { return numbers[k * kDimensions + dimension]; };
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

/// They are found once. A static local would take a lock, which a fork could leave locked.
const std::vector<int32_t>& direction_numbers() {
  static constinit std::atomic<const std::vector<int32_t>*> shared = nullptr;
  const std::vector<int32_t>* known = shared.load();
  if (known != nullptr) return *known;
  auto found = std::make_unique<const std::vector<int32_t>>(find_direction_numbers());
  return shared.compare_exchange_strong(known, found.get()) ? *found.release() : *known;
}

}  // namespace

int64_t max_sobol_dimensions() { return kDimensions; }

void sample_sobol(int64_t skip, const Tensor& out, Workers& workers) {
  const int64_t points = out.dim(0);
  const int64_t dimensions = out.dim(1);
  constexpr int64_t kLimit = std::numeric_limits<int32_t>::max();
  require(skip >= 0 && skip < kLimit - points, "skip must be in [0, {}), but is {}",
          kLimit - points, skip);
  HR_ASSERT(dimensions <= kDimensions);
  const int32_t* directions = direction_numbers().data();
  visit_float(out.dtype(), [&]<class T>(std::type_identity<T>) {
    workers.parallel_for(points, static_cast<double>(dimensions), [&](int64_t begin, int64_t end) {
      // A point combines the direction numbers that the Gray code of its number picks.
      std::vector<int32_t> point(dimensions);
      uint32_t previous = 0;
      Pacer pacer(workers);
      with_vectors([&, count = dimensions, bits = point.data(),
                    all = out.data<T>()](auto /*width*/) HR_INLINE {
        for (int64_t i = begin; i < end; ++i) {
          pacer.advance(count);
          const auto number = static_cast<uint32_t>(skip + i + 1);
          const uint32_t gray = number ^ (number >> 1);
          for (uint32_t changed = gray ^ previous; changed != 0; changed &= changed - 1) {
            const int32_t* row = directions + std::countr_zero(changed) * kDimensions;
            for (int64_t j = 0; j < count; ++j) bits[j] ^= row[j];
          }
          previous = gray;
          T* values = all + i * count;
          for (int64_t j = 0; j < count; ++j) values[j] = static_cast<T>(bits[j]) * T{0x1p-31};
        }
      });
    });
  });
}

}  // namespace headrace::kernels
