// A reduction in generated code would read both images once for each tap. Here a row of `dy` meets
// all taps while it is in the cache.

#include "kernels/images/depthwise.h"

#include <algorithm>
#include <vector>

#include "base/dispatch.h"
#include "base/shape.h"
#include "kernels/interrupts.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

/// The rows of `dy` are summed in at most so many parts, whose number depends on the shape alone.
constexpr int64_t kMostParts = 64;
constexpr int64_t kLeastPixelsPerPart = 128;

/// Adds the products of `count` pixels to `sums`. Those of `x` are `step` elements apart.
template <class T, int kBytes>
HR_INLINE inline void add_products(Width<kBytes> width, const T* x, int64_t step, const T* dy,
                                   int64_t count, int64_t channels, T* sums) {
  for_each_pack<T>(width, channels, [=]<class P>(P, int64_t c) HR_INLINE {
    // Several sums take turns, so that none waits for its last addition.
    std::array<P, 4> ways{};
    const auto add = [&](P& sum, int64_t i) HR_INLINE {
      sum.add_lane_products(P::load(x + i * step + c), P::load(dy + i * channels + c));
    };
    int64_t i = 0;
    for (; i + 4 <= count; i += 4) {
#pragma GCC unroll 4
      for (int way = 0; way < 4; ++way) add(ways[way], i + way);
    }
    for (; i < count; ++i) add(ways[0], i);
    (P::load(sums + c) + ((ways[0] + ways[1]) + (ways[2] + ways[3]))).store(sums + c);
  });
}

/// The pixels [begin, end) of a row of `dy` for which a tap lies inside the image, and where the
/// first of them finds it.
struct Reach {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t column = 0;
};

std::vector<Reach> reaches_of(int64_t taps, int64_t columns, int64_t positions,
                              const DepthwiseSteps& steps) {
  const int64_t stride = steps.strides[1];
  const auto first_from = [&](int64_t distance) {
    return std::min(ceil_div(std::max<int64_t>(distance, 0), stride), positions);
  };
  std::vector<Reach> reaches(taps);
  for (int64_t tap = 0; tap < taps; ++tap) {
    const int64_t shift = tap * steps.dilations[1] - steps.low[1];
    const int64_t begin = first_from(-shift);
    const int64_t end = first_from(columns - shift);
    if (begin < end) reaches[tap] = {begin, end, begin * stride + shift};
  }
  return reaches;
}

template <class T>
void sum_gradient(const Tensor& x, const Tensor& dy, const DepthwiseSteps& steps,
                  const Tensor& gradient, Workers& workers) {
  const int64_t height = x.dim(1);
  const int64_t line = x.dim(2) * x.dim(3);
  const int64_t rows_per_image = dy.dim(1);
  const int64_t rows = dy.dim(0) * rows_per_image;
  const int64_t positions = dy.dim(2);
  const int64_t channels = dy.dim(3);
  const int64_t taps_down = gradient.dim(0);
  const int64_t cells = gradient.size();
  const std::vector<Reach> reaches = reaches_of(gradient.dim(1), x.dim(2), positions, steps);
  // The padding is multiplied too, since zero times infinity is NaN.
  const std::vector<T> zeros(channels);
  const auto add_row = [&, images = x.data<T>(), outputs = dy.data<T>()](auto width, int64_t row,
                                                                         T* sums) HR_INLINE {
    const T* weights = outputs + row * positions * channels;
    for (int64_t down = 0; down < taps_down; ++down) {
      const int64_t y =
          row % rows_per_image * steps.strides[0] + down * steps.dilations[0] - steps.low[0];
      for (const Reach& across : reaches) {
        const Reach reach = y >= 0 && y < height ? across : Reach();
        const std::array edges = {int64_t{0}, reach.begin, reach.end, positions};
#pragma GCC unroll 1
        for (size_t run = 0; run < 3; ++run) {
          if (edges[run] == edges[run + 1]) continue;
          const bool is_inside = run == 1;
          const T* pixels = is_inside ? images + (row / rows_per_image * height + y) * line +
                                            reach.column * channels
                                      : zeros.data();
          add_products(width, pixels, is_inside ? steps.strides[1] * channels : 0,
                       weights + edges[run] * channels, edges[run + 1] - edges[run], channels,
                       sums);
        }
        sums += channels;
      }
    }
  };

  const int64_t parts =
      std::clamp<int64_t>(rows * positions / kLeastPixelsPerPart, 1, std::min(rows, kMostParts));
  const int64_t stride = round_up(cells, 16);  // No two parts share a cache line.
  const Tensor partial = Tensor::empty(dtype_of<T>, {parts, stride});
  T* all_sums = partial.data<T>();
  const int64_t work = rows / parts * positions * cells;
  workers.parallel_for(parts, static_cast<double>(work) / 6, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    with_vectors([&](auto width) HR_INLINE {
      for (int64_t part = begin; part < end; ++part) {
        T* sums = all_sums + part * stride;
        std::fill_n(sums, cells, T(0));
        for (int64_t row = rows * part / parts; row < rows * (part + 1) / parts; ++row) {
          pacer.advance(positions * cells / 16);
          add_row(width, row, sums);
        }
      }
    });
  });
  T* totals = gradient.data<T>();
  std::copy_n(all_sums, cells, totals);
  with_vectors([&](auto width) HR_INLINE {
    for (int64_t part = 1; part < parts; ++part)
      add_scaled(width, totals, T(1), all_sums + part * stride, cells);
  });
}

}  // namespace

void depthwise_filter_gradient(const Tensor& x, const Tensor& dy, const DepthwiseSteps& steps,
                               const Tensor& gradient, Workers& workers) {
  visit_float(x.dtype(), [&]<class T>(std::type_identity<T>) {
    if (dy.size() > 0) return sum_gradient<T>(x, dy, steps, gradient, workers);
    std::ranges::fill(gradient.values<T>(), T(0));
  });
}

}  // namespace headrace::kernels
