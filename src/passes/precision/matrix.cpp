#include "passes/precision/matrix.h"

#include "base/shape.h"
#include "base/spill.h"

namespace headrace::passes {
namespace {

constexpr int64_t kElementsInRound = 2 << 20;
constexpr double kCyclesPerElement = 4;

template <class T>
void read(const Matrix& matrix, const Strip& strip) {
  const T* first =
      matrix.source.data<T>() + matrix.offset + strip.first_column * matrix.column_stride;
  for (int64_t r = 0; r < matrix.rows; ++r) {
    const T* from = first + r * matrix.row_stride;
    Strip::Row& row = strip.rows[r];
    if (matrix.column_stride == 1 && strip.columns == Strip::kWidth) {
      std::copy_n(from, Strip::kWidth, row.begin());
      continue;
    }
    row = {};
    for (int c = 0; c < strip.columns; ++c) row[c] = from[c * matrix.column_stride];
  }
}

}  // namespace

void Matrix::for_each_strip(Workers& workers,
                            const std::function<void(const Strip&)>& visit) const {
  const int64_t strips = ceil_div(columns, Strip::kWidth);
  const int64_t in_round =
      std::max<int64_t>(kElementsInRound / (rows * Strip::kWidth), workers.threads());
  for (int64_t done = 0; done < strips; done += in_round) {
    const auto visit_strips = [&](int64_t begin, int64_t end) {
      std::vector<Strip::Row> copy(rows);
      for (int64_t number = done + begin; number < done + end; ++number) {
        const int64_t first = number * Strip::kWidth;
        const Strip strip{
            first, static_cast<int>(std::min<int64_t>(Strip::kWidth, columns - first)), copy};
        (source.dtype() == DType::I8 ? read<int8_t> : read<float>)(*this, strip);
        visit(strip);
      }
    };
    workers.parallel_for(std::min(in_round, strips - done),
                         kCyclesPerElement * static_cast<double>(rows * Strip::kWidth),
                         visit_strips);
    page_out(source);
  }
}

}  // namespace headrace::passes
