#include "kernels/arrays/extremes.h"

#include <algorithm>
#include <functional>

#include "base/dispatch.h"
#include "kernels/interrupts.h"

namespace headrace::kernels {
namespace {

template <class T, class Beats>
void fold_row(T* __restrict best, const T* __restrict row, int64_t width, int64_t skipping,
              Beats beats) {
  for (int64_t j = 0; j < skipping; ++j) best[j] = beats(row[j], best[j]) ? row[j] : best[j];
  for (int64_t j = skipping; j < width; ++j) best[j] = beats(best[j], row[j]) ? best[j] : row[j];
}

}  // namespace

void extremes_by_id(const Tensor& rows, const Tensor& ids, const Tensor& start, const Tensor& out,
                    bool greatest, int64_t skipping_columns, Workers& workers) {
  if (out.size() == 0) return;
  const int64_t count = out.dim(0);
  const int64_t width = out.dim(1);
  const int64_t skipping = std::min(skipping_columns, width);
  // Each part owns a range of the results and reads every id, which pays only if rows are wide.
  const int64_t parts = width < 16 ? 1 : std::min<int64_t>(workers.threads(), count);
  const double cycles = static_cast<double>(rows.size() + out.size()) / static_cast<double>(parts);
  visit_float(out.dtype(), [&]<class T>(std::type_identity<T>) {
    workers.parallel_for(parts, cycles, [&](int64_t begin, int64_t end) {
      const int64_t first = begin * count / parts;
      const int64_t last = end * count / parts;
      T* results = out.data<T>();
      std::fill(results + first * width, results + last * width, *start.data<T>());
      const T* row = rows.data<T>();
      Pacer pacer(workers);
      for (const int64_t id : ids.values<int64_t>()) {
        pacer.advance(width);
        if (id >= first && id < last) {
          if (greatest) {
            fold_row(results + id * width, row, width, skipping, std::greater<>());
          } else {
            fold_row(results + id * width, row, width, skipping, std::less<>());
          }
        }
        row += width;
      }
    });
  });
}

}  // namespace headrace::kernels
