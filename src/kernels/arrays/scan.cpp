#include "kernels/arrays/scan.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>

#include "base/dispatch.h"
#include "base/shape.h"
#include "kernels/interrupts.h"

namespace headrace::kernels {
namespace {

/// How many neighbouring columns advance together.
constexpr int64_t kColumns = 64;

// As in TensorFlow, NaN in `next` counts as `total` once more, and two infinities give NaN.
template <class T>
T log_add_exp(T total, T next) {
  const T greater = std::max(total, next);
  if (greater == -std::numeric_limits<T>::infinity()) return greater;
  return greater + std::log1p(std::exp(std::min(total, next) - greater));
}

template <class T, class Combine>
void scan_with(const Tensor& x, const Tensor& out, ScanSpec spec, T identity, Combine combine,
               Workers& workers) {
  const int64_t length = x.dim(1);
  const int64_t inner = x.dim(2);
  const int64_t strips = ceil_div(inner, kColumns);
  const T* source = x.data<T>();
  T* target = out.data<T>();
  const auto cycles = static_cast<double>(4 * length * std::min(inner, kColumns));
  workers.parallel_for(x.dim(0) * strips, cycles, [&](int64_t begin, int64_t end) {
    std::array<T, kColumns> totals{};
    Pacer pacer(workers);
    for (int64_t item = begin; item < end; ++item) {
      const int64_t column = item % strips * kColumns;
      const int64_t width = std::min(kColumns, inner - column);
      std::fill_n(totals.begin(), width, identity);
      for (int64_t i = 0; i < length; ++i) {
        pacer.advance(width);
        const int64_t row = item / strips * length + (spec.reverse ? length - 1 - i : i);
        for (int64_t j = 0, at = row * inner + column; j < width; ++j, ++at) {
          const T next = combine(totals[j], source[at]);
          target[at] = spec.exclusive ? totals[j] : next;
          totals[j] = next;
        }
      }
    }
  });
}

}  // namespace

void scan(const Tensor& x, const Tensor& out, ScanSpec spec, Workers& workers) {
  if (x.size() == 0) return;
  if (spec.kind == ScanKind::LogSumExp) {
    return visit_float(x.dtype(), [&]<class T>(std::type_identity<T>) {
      scan_with(x, out, spec, -std::numeric_limits<T>::infinity(), log_add_exp<T>, workers);
    });
  }
  const auto accumulate = [&]<class T>(std::type_identity<T>) {
    if (spec.kind == ScanKind::Sum) return scan_with(x, out, spec, T(0), std::plus<>(), workers);
    return scan_with(x, out, spec, T(1), std::multiplies<>(), workers);
  };
  if (x.dtype() == DType::U64) return accumulate(std::type_identity<uint64_t>{});
  visit_field(x.dtype(), accumulate);
}

}  // namespace headrace::kernels
