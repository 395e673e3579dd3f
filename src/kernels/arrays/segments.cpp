#include "kernels/arrays/segments.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dispatch.h"
#include "kernels/interrupts.h"
#include "kernels/support.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

/// A vector of int32 or int64, read in place. With no tensor, it is 0, 1, 2 and so on.
class Integers {
 public:
  Integers() = default;
  explicit Integers(const Tensor& x)
      : narrow_(x.dtype() == DType::I32 ? x.data<int32_t>() : nullptr),
        wide_(x.dtype() == DType::I32 ? nullptr : x.data<int64_t>()) {}

  HR_INLINE int64_t operator[](int64_t i) const {
    return narrow_ != nullptr ? narrow_[i] : wide_ != nullptr ? wide_[i] : i;
  }
  /// The first position in [begin, end) that holds at least `value`, if they are sorted.
  HR_INLINE int64_t search(int64_t begin, int64_t end, int64_t value) const {
    // Steps that double find a near position as quickly as a scan would.
    int64_t step = 8;
    for (; begin + step < end && (*this)[begin + step] < value; step *= 2) begin += step;
    for (step /= 2; step > 0; step /= 2) {
      begin += begin + step < end && (*this)[begin + step] < value ? step : 0;
    }
    return begin < end && (*this)[begin] < value ? begin + 1 : begin;
  }

 private:
  const int32_t* narrow_ = nullptr;
  const int64_t* wide_ = nullptr;
};

/// The rows [begin, end) of one segment.
template <class T>
struct Rows {
  const T* data;
  int64_t width;
  Integers indices;
  int64_t begin;
  int64_t end;

  HR_INLINE const T* operator[](int64_t i) const { return data + indices[i] * width; }
};

/// Folds some columns of the rows into `result`, with `fold(so far, next)` on their lanes.
template <class T, int kBytes, class Fold>
HR_INLINE inline void fold_columns(Width<kBytes> width, Rows<T> rows, int64_t first, int64_t count,
                                   T* result, Fold fold) {
  for_each_pack<T>(width, count, [=]<class P>(P, int64_t i) HR_INLINE {
    P total = P::load(result + first + i);
    for (int64_t row = rows.begin; row < rows.end; ++row)
      fold(total, P::load(rows[row] + first + i));
    total.store(result + first + i);
  });
}

/// What a segment's result starts from, and what it is if the segment has no rows.
template <class T>
struct Start {
  T usual;
  T of_empty = 0;
};

/// For each segment: fills its result with `start`, calls reduce(width, rows, result) on a few of
/// its rows at a time, and then calls finish(all of its rows, result).
template <class T, class Reduce, class Finish>
void for_each_segment(const Tensor& data, Integers indices, const Tensor& segments, Start<T> start,
                      const Tensor& result, Workers& workers, Reduce reduce, Finish finish) {
  if (result.size() == 0) return;
  const Integers ids(segments);
  const int64_t count = result.dim(0);
  const int64_t width = result.size() / count;
  const int64_t total = segments.size();
  // The sums stay in registers for so many rows, which are few enough to stay in cache.
  constexpr int64_t kLineBytes = 64;
  const auto row_bytes = static_cast<int64_t>(width * sizeof(T));
  const int64_t together = row_bytes < kLineBytes ? 256 : 4;
  const bool prefetches = row_bytes >= kLineBytes && row_bytes <= 16 * kLineBytes;
  const auto reduce_segments = [=, all = data.data<T>(), results = result.data<T>()](
                                   auto vectors, int64_t begin, int64_t end,
                                   Pacer& pacer) HR_INLINE {
    int64_t next = ids.search(0, total, begin);
    for (int64_t segment = begin; segment < end; ++segment) {
      const Rows<T> rows{all, width, indices, next, ids.search(next, total, segment + 1)};
      T* to = results + segment * width;
      std::fill_n(to, width, rows.end > rows.begin ? start.usual : start.of_empty);
      while (next < rows.end) {
        const int64_t stop = std::min(next + together, rows.end);
        pacer.advance(together * width);
        for (int64_t i = next + 8; prefetches && i < std::min(stop + 8, total); ++i) {
          for (int64_t j = 0; j < width; j += kLineBytes / sizeof(T))
            __builtin_prefetch(rows[i] + j);
        }
        reduce(vectors, Rows<T>{all, width, indices, next, stop}, to);
        next = stop;
      }
      if (rows.end > rows.begin) finish(rows, to);
    }
  };
  const int64_t cycles = 30 + (1 + total / count) * (3 + width / 2);
  workers.parallel_for(count, static_cast<double>(cycles), [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    with_vectors([&](auto vectors) HR_INLINE { reduce_segments(vectors, begin, end, pacer); });
  });
}

void sum_segments(const Tensor& data, Integers indices, const Tensor& segments, SegmentScale scale,
                  const Tensor& result, Workers& workers) {
  const auto sum = [&]<class T>(std::type_identity<T>) {
    const auto add = [](auto width, Rows<T> rows, T* to) HR_INLINE {
      fold_columns(width, rows, 0, rows.width, to,
                   [](auto& total, const auto& next) HR_INLINE { total = total + next; });
    };
    const auto divide = [scale](Rows<T> rows, T* to) HR_INLINE {
      if (scale == SegmentScale::Sum) return;
      const auto members = static_cast<double>(rows.end - rows.begin);
      const auto divisor =
          static_cast<T>(scale == SegmentScale::Mean ? members : std::sqrt(members));
      for (int64_t k = 0; k < rows.width; ++k) to[k] /= divisor;
    };
    for_each_segment<T>(data, indices, segments, {0}, result, workers, add, divide);
  };
  if (data.dtype() == DType::I64) return sum(std::type_identity<int64_t>{});
  visit_float(data.dtype(), sum);
}

template <class T, bool kGreatest>
void find_extremes(const Tensor& data, const Tensor& segments, int64_t skipping,
                   const Tensor& result, Workers& workers) {
  const auto reduce = [skipping](auto width, Rows<T> rows, T* to) HR_INLINE {
    const auto keep_old = [](auto& best, const auto& next) HR_INLINE {
      best.lanes =
          (kGreatest ? next.lanes > best.lanes : next.lanes < best.lanes) ? next.lanes : best.lanes;
    };
    const auto take_new = [](auto& best, const auto& next) HR_INLINE {
      best.lanes =
          (kGreatest ? best.lanes > next.lanes : best.lanes < next.lanes) ? best.lanes : next.lanes;
    };
    fold_columns(width, rows, 0, skipping, to, keep_old);
    fold_columns(width, rows, skipping, rows.width - skipping, to, take_new);
  };
  const auto copy_single = [](Rows<T> rows, T* to) HR_INLINE {
    if (rows.end == rows.begin + 1) std::copy_n(rows[rows.begin], rows.width, to);
  };
  constexpr T kInfinity = std::numeric_limits<T>::infinity();
  for_each_segment<T>(data, {}, segments, {kGreatest ? -kInfinity : kInfinity}, result, workers,
                      reduce, copy_single);
}

/// Integers may be combined in any order, so the compiler uses vectors down a single column too.
template <class T, class Combine>
void fold_integers(const Tensor& data, const Tensor& segments, Start<T> start, bool averages,
                   const Tensor& result, Workers& workers, Combine combine) {
  const auto reduce = [combine](auto /*width*/, Rows<T> rows, T* __restrict to) HR_INLINE {
    if (rows.width == 1) {
      T total = *to;
      for (int64_t i = rows.begin; i < rows.end; ++i) total = combine(total, rows.data[i]);
      *to = total;
      return;
    }
    for (int64_t i = rows.begin; i < rows.end; ++i) {
      const T* row = rows.data + i * rows.width;
      for (int64_t k = 0; k < rows.width; ++k) to[k] = combine(to[k], row[k]);
    }
  };
  const auto divide = [averages](Rows<T> rows, T* to) HR_INLINE {
    for (int64_t k = 0; averages && k < rows.width; ++k) to[k] /= rows.end - rows.begin;
  };
  for_each_segment<T>(data, {}, segments, start, result, workers, reduce, divide);
}

template <class T>
void fold_integers(const Tensor& data, const Tensor& segments, SegmentFold fold,
                   const Tensor& result, Workers& workers) {
  using Wrapping = std::make_unsigned_t<T>;
  const auto by = [&](Start<T> start, auto combine) {
    fold_integers<T>(data, segments, start, fold == SegmentFold::Mean, result, workers, combine);
  };
  if (fold == SegmentFold::Least)
    return by({std::numeric_limits<T>::max()}, [](T a, T b) HR_INLINE { return a < b ? a : b; });
  if (fold == SegmentFold::Greatest)
    return by({std::numeric_limits<T>::min()}, [](T a, T b) HR_INLINE { return a > b ? a : b; });
  if (fold == SegmentFold::Product)
    return by({1, 1}, [](Wrapping a, Wrapping b) HR_INLINE { return static_cast<T>(a * b); });
  by({0}, [](Wrapping a, Wrapping b) HR_INLINE { return static_cast<T>(a + b); });
}

/// Calls `check(span)` on parts of a vector of int32 or int64, which overlap by one element.
template <class Check>
void check_in_parts(const Tensor& x, Workers& workers, const Check& check) {
  workers.parallel_for(x.size(), 1, [&](int64_t begin, int64_t end) {
    const int64_t count = std::min(end + 1, x.size()) - begin;
    if (x.dtype() == DType::I32) return check(x.values<int32_t>().subspan(begin, count));
    check(x.values<int64_t>().subspan(begin, count));
  });
}

}  // namespace

void sparse_segments(const Tensor& data, const Tensor& indices, const Tensor& segments,
                     SegmentScale scale, const Tensor& result, Workers& workers) {
  require(indices.size() == segments.size(), "there are {} indices for {} segment ids",
          indices.size(), segments.size());
  check_in_parts(segments, workers, [](auto ids) {
    require(std::ranges::is_sorted(ids), "the segment ids are not increasing");
  });
  check_in_parts(indices, workers, [rows = data.dim(0)](auto part) {
    for (const int64_t index : part) {
      if (index < 0 || index >= rows) fail("index {} is not in [0, {})", index, rows);
    }
  });
  const Integers ids(segments);
  require(segments.size() == 0 || (ids[0] >= 0 && ids[segments.size() - 1] < result.dim(0)),
          "a segment id is not in [0, {})", result.dim(0));
  sum_segments(data, Integers(indices), segments, scale, result, workers);
}

void segment_sums(const Tensor& data, const Tensor& segments, SegmentScale scale,
                  const Tensor& result, Workers& workers) {
  sum_segments(data, {}, segments, scale, result, workers);
}

void segment_integers(const Tensor& data, const Tensor& segments, SegmentFold fold,
                      const Tensor& result, Workers& workers) {
  if (data.dtype() == DType::I32)
    return fold_integers<int32_t>(data, segments, fold, result, workers);
  fold_integers<int64_t>(data, segments, fold, result, workers);
}

void segment_extremes(const Tensor& data, const Tensor& segments, bool greatest,
                      int64_t skipping_columns, const Tensor& result, Workers& workers) {
  visit_float(data.dtype(), [&]<class T>(std::type_identity<T>) {
    (greatest ? find_extremes<T, true> : find_extremes<T, false>)(data, segments, skipping_columns,
                                                                  result, workers);
  });
}

}  // namespace headrace::kernels
