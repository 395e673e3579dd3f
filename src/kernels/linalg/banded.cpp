// Banded triangular and tridiagonal systems. Rows of the right-hand side are contiguous, so the
// inner loops run over all of its columns at once.

#include <algorithm>
#include <limits>

#include "base/dispatch.h"
#include "kernels/interrupts.h"
#include "kernels/linalg/linalg.h"
#include "kernels/rows.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

template <class T>
void subtract_scaled(T* __restrict row, const T* __restrict other, T factor, int64_t count) {
  for (int64_t i = 0; i < count; ++i) row[i] -= times(factor, other[i]);
}

template <class T>
void divide(T* row, T divisor, int64_t count) {
  for (int64_t i = 0; i < count; ++i) row[i] /= divisor;
}

// In float64 the squares of complex64 numbers stay in range, which spares the careful ways of the
// standard library.
using Single = std::complex<float>;

double squared_size(Single x) { return double{x.real()} * x.real() + double{x.imag()} * x.imag(); }

void divide(Single* row, Single divisor, int64_t count) {
  const double square = squared_size(divisor);
  if (!std::isnormal(square)) return divide<Single>(row, divisor, count);
  const std::complex<double> inverse(divisor.real() / square, -divisor.imag() / square);
  for (int64_t i = 0; i < count; ++i) row[i] = Single(times<std::complex<double>>(row[i], inverse));
}

template <class T>
bool is_larger(T a, T b) {
  if constexpr (std::is_same_v<T, Single>) return squared_size(a) > squared_size(b);
  return std::abs(a) > std::abs(b);
}

// Gaussian elimination on one system, whose right-hand side `x` becomes the solution. `room`
// holds three diagonals.
template <class T>
bool eliminate(const T* diagonals, T* x, int64_t size, int64_t columns, Pivoting pivoting,
               std::span<T> room, Pacer& pacer) {
  using Real = decltype(std::abs(T{}));
  std::fill_n(std::copy_n(diagonals, 2 * size, room.begin()), size, T(0));
  const std::span<T> above = room.first(size);
  const std::span<T> middle = room.subspan(size, size);
  const std::span<T> far_above = room.last(size);  // Filled in by row exchanges.
  const T* below = diagonals + 2 * size;
  above.back() = 0;
  for (int64_t i = 0; i + 1 < size; ++i) {
    pacer.advance(columns);
    T next = below[i + 1];
    if (pivoting != Pivoting::None && is_larger(next, middle[i])) {
      std::swap(middle[i], next);
      std::swap(above[i], middle[i + 1]);
      std::swap(far_above[i], above[i + 1]);
      std::swap_ranges(x + i * columns, x + (i + 1) * columns, x + (i + 1) * columns);
    }
    if (next == T(0)) continue;
    const T factor = next / middle[i];
    middle[i + 1] -= factor * above[i];
    above[i + 1] -= factor * far_above[i];
    subtract_scaled(x + (i + 1) * columns, x + i * columns, factor, columns);
  }
  Real least_pivot = 0;
  if (pivoting == Pivoting::PartialWithPerturbation) {
    for (int64_t i = 0; i < size; ++i) {
      least_pivot =
          std::max({least_pivot, std::abs(middle[i]), std::abs(above[i]), std::abs(far_above[i])});
    }
    least_pivot = (least_pivot == 0 ? 1 : least_pivot) * std::numeric_limits<Real>::epsilon();
  }
  for (int64_t i = size; i-- > 0;) {
    pacer.advance(columns);
    T pivot = middle[i];
    if (least_pivot > 0 && std::abs(pivot) < least_pivot)
      pivot += std::real(pivot) < 0 ? -least_pivot : least_pivot;
    if (pivot == T(0)) return false;
    T* row = x + i * columns;
    if (i + 1 < size) subtract_scaled(row, row + columns, above[i], columns);
    if (i + 2 < size) subtract_scaled(row, row + 2 * columns, far_above[i], columns);
    divide(row, pivot, columns);
  }
  return true;
}

}  // namespace

void banded_solve(const Tensor& rows, const Tensor& right, const Tensor& result, bool lower,
                  Workers& workers) {
  if (result.size() == 0) return;
  copy_all(result, right, workers);
  const int64_t size = right.dim(-2);
  const int64_t columns = right.dim(-1);
  const int64_t width = rows.dim(-1);
  constexpr int64_t kPanel = 64;
  const int64_t panels = ceil_div(columns, kPanel);
  const int64_t tasks = result.size() / (size * columns) * panels;
  const int64_t row_cycles = 4 + std::min(columns, kPanel) / 4;
  const auto cycles = static_cast<double>(size * (width + 8) * row_cycles);
  visit_field(result.dtype(), [&]<class T>(std::type_identity<T>) {
    workers.parallel_for(tasks, cycles, [&](int64_t begin, int64_t end) {
      Pacer pacer(workers);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t first_column = task % panels * kPanel;
        const int64_t count = std::min(kPanel, columns - first_column);
        const T* matrix = rows.data<T>() + task / panels * size * width;
        T* x = result.data<T>() + task / panels * size * columns + first_column;
        for (int64_t step = 0; step < size; ++step) {
          pacer.advance(width);
          const int64_t i = lower ? step : size - 1 - step;
          const T* diagonal = matrix + i * width + (lower ? width - 1 : 0);
          for (int64_t distance = std::min(step, width - 1); distance > 0; --distance) {
            const int64_t offset = lower ? -distance : distance;
            subtract_scaled(x + i * columns, x + (i + offset) * columns, diagonal[offset], count);
          }
          divide(x + i * columns, *diagonal, count);
        }
      }
    });
  });
}

void tridiagonal_solve(const Tensor& diagonals, const Tensor& right, const Tensor& result,
                       Pivoting pivoting, Workers& workers) {
  if (result.size() == 0) return;
  copy_all(result, right, workers);
  const int64_t size = right.dim(-2);
  const int64_t cells = size * right.dim(-1);
  const auto cycles = static_cast<double>(50 * size + 5 * cells);
  visit_field(result.dtype(), [&]<class T>(std::type_identity<T>) {
    workers.parallel_for(result.size() / cells, cycles, [&](int64_t begin, int64_t end) {
      Pacer pacer(workers);
      std::vector<T> room(3 * size);
      for (int64_t system = begin; system < end; ++system) {
        T* x = result.data<T>() + system * cells;
        if (!eliminate(diagonals.data<T>() + system * 3 * size, x, size, cells / size, pivoting,
                       std::span(room), pacer)) {
          std::fill_n(x, cells, T(std::numeric_limits<float>::quiet_NaN()));
        }
      }
    });
  });
}

}  // namespace headrace::kernels
