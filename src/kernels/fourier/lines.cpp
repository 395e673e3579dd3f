// PocketFFT's own drivers fix the width of vectors when they are compiled, start their own threads
// and move one number at a time. So this file feeds its plans directly.

#include "kernels/fourier/lines.h"

// These include all that PocketFFT does, so that no standard function is compiled for AVX2.
#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "base/shape.h"
#include "kernels/fourier/plan_cache.h"
#include "kernels/fourier/roots.h"

#if defined(HEADRACE_LINES_FOR_AVX2) && defined(__clang__)
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#elif defined(HEADRACE_LINES_FOR_AVX2)
#pragma GCC push_options
#pragma GCC target("avx2,fma")
#endif

#ifdef HEADRACE_LINES_FOR_AVX2
namespace headrace::kernels::avx2 {
constexpr int kVectorBytes = 32;
#else
namespace headrace::kernels::any_cpu {
constexpr int kVectorBytes = 16;
#endif
namespace {

// PocketFFT finds this one first. It asks for sizes that are no multiple of the alignment.
[[maybe_unused]] void* aligned_alloc(int64_t alignment, size_t bytes) {
  return std::aligned_alloc(alignment, round_up(static_cast<int64_t>(bytes), alignment));
}

// Within this namespace, so that the linker keeps the two compilations apart.
#define POCKETFFT_CACHE_SIZE 0  // NOLINT(cppcoreguidelines-macro-usage)
#define POCKETFFT_NO_MULTITHREADING
#include <pocketfft_hdronly.h>

using pocketfft::detail::arr;
using pocketfft::detail::cmplx;
using pocketfft::detail::pocketfft_c;
using pocketfft::detail::pocketfft_r;
using Kind = Lines::Kind;

constexpr int64_t kLongestKeptPlan = 1 << 17;

/// Moves numbers between memory and the lanes of `Vector`, which may also be a plain `T`.
template <class T, class Vector>
class Lanes {
 public:
  static constexpr int kCount = sizeof(Vector) / sizeof(T);  // NOLINT(bugprone-sizeof-expression)

  /// Sets lane j of to[i] to number i of row j. Lanes without a row repeat the last one.
  static void read_rows(const T* first, int64_t pitch, int rows, int64_t width, Vector* to) {
    std::array<const T*, kCount> row{};
    for (int j = 0; j < kCount; ++j) row[j] = first + std::min(j, rows - 1) * pitch;
    int64_t i = 0;
    for (; i + kCount <= width; i += kCount) {
      Square square;
#pragma GCC unroll 8
      for (int j = 0; j < kCount; ++j) square.row[j] = load(row[j] + i);
      transpose(square);
#pragma GCC unroll 8
      for (int j = 0; j < kCount; ++j) to[i + j] = square.row[j];
    }
    for (; i < width; ++i) {
      for (int j = 0; j < kCount; ++j) numbers_of(to + i)[j] = row[j][i];
    }
  }

  static void write_rows(Vector* from, int rows, int64_t width, T* first, int64_t pitch) {
    int64_t i = 0;
    for (; i + kCount <= width; i += kCount) {
      Square square;
#pragma GCC unroll 8
      for (int j = 0; j < kCount; ++j) square.row[j] = from[i + j];
      transpose(square);
#pragma GCC unroll 8
      for (int j = 0; j < kCount; ++j) {
        if (j < rows) store(square.row[j], first + j * pitch + i);
      }
    }
    for (; i < width; ++i) {
      for (int j = 0; j < rows; ++j) first[j * pitch + i] = numbers_of(from + i)[j];
    }
  }

  /// Sets lane j of to[2 * i] and to[2 * i + 1] to the parts of complex number j of row i.
  static void read_columns(const T* first, int64_t pitch, int columns, int64_t length, Vector* to) {
    for (int64_t i = 0; i < length; ++i, first += pitch, to += 2) {
      if (columns == kCount) {
        to[0] = every_other<0>(load(first), load(first + kCount), kLanes);
        to[1] = every_other<1>(load(first), load(first + kCount), kLanes);
        continue;
      }
      to[0] = to[1] = Vector{};
      for (int j = 0; j < 2 * columns; ++j) numbers_of(to + j % 2)[j / 2] = first[j];
    }
  }

  static void write_columns(Vector* from, int columns, int64_t length, T* first, int64_t pitch) {
    for (int64_t i = 0; i < length; ++i, first += pitch, from += 2) {
      if (columns == kCount) {
        store(in_turns<0>(from[0], from[1], kLanes), first);
        store(in_turns<kCount>(from[0], from[1], kLanes), first + kCount);
        continue;
      }
      for (int j = 0; j < 2 * columns; ++j) first[j] = numbers_of(from + j % 2)[j / 2];
    }
  }

  static T* numbers_of(Vector* vector) { return reinterpret_cast<T*>(vector); }

 private:
  static constexpr std::make_integer_sequence<int, kCount> kLanes{};
  struct Square {
    Vector row[kCount];  // NOLINT(*-avoid-c-arrays)
  };

  static Vector load(const T* from) {
    Vector vector;
    std::memcpy(&vector, from, sizeof(vector));
    return vector;
  }
  static void store(Vector vector, T* to) { std::memcpy(to, &vector, sizeof(vector)); }

  /// The listed lanes of `a` followed by `b`.
  template <int... kPicked>
  static Vector pick(Vector a, Vector b) {
    if constexpr (kCount == 1) {
      return (kPicked + ...) == 0 ? a : b;
    } else {
      return __builtin_shufflevector(a, b, kPicked...);
    }
  }
  template <int kFirst, int... kLane>
  static Vector every_other(Vector a, Vector b, std::integer_sequence<int, kLane...> /*lanes*/) {
    return pick<(2 * kLane + kFirst)...>(a, b);
  }
  template <int kFirst, int... kLane>
  static Vector in_turns(Vector a, Vector b, std::integer_sequence<int, kLane...> /*lanes*/) {
    return pick<((kFirst + kLane) / 2 + (kFirst + kLane) % 2 * kCount)...>(a, b);
  }
  /// Swaps the odd runs of `kRun` lanes in `a` with the even ones in `b`.
  template <int kRun, int... kLane>
  static void swap_runs(Vector& a, Vector& b, std::integer_sequence<int, kLane...> /*lanes*/) {
    const Vector even = pick<((kLane & kRun) == 0 ? kLane : kCount + kLane - kRun)...>(a, b);
    b = pick<((kLane & kRun) == 0 ? kLane + kRun : kCount + kLane)...>(a, b);
    a = even;
  }
  template <int kRun = 1>
  [[gnu::always_inline]] static void transpose(Square& square) {
    if constexpr (kRun < kCount) {
#pragma GCC unroll 8
      for (int j = 0; j < kCount; ++j) {
        if ((j & kRun) == 0) swap_runs<kRun>(square.row[j], square.row[j + kRun], kLanes);
      }
      transpose<2 * kRun>(square);
    }
  }
};

/// The lines of one call, in groups that fill a vector. Any thread may transform any group.
template <class T, class Vector>
class Groups {
 public:
  explicit Groups(const Lines& job) : job_(job), in_block_(ceil_div(job.lines, kLanes)) {
    if (job.kind == Kind::Complex) {
      complex_plan_ = cached_plan<pocketfft_c<T>>(job.length, kLongestKeptPlan);
    } else {
      real_plan_ = cached_plan<pocketfft_r<T>>(job.length, kLongestKeptPlan);
    }
    if (job.twists) prepare_twists();
  }

  void run(Workers& workers) const {
    const auto some = [&](int64_t begin, int64_t end) {
      arr<Vector> numbers(2 * job_.length + 2);
      for (int64_t group = begin; group < end; ++group) {
        workers.poll();
        transform(group / in_block_, group % in_block_ * kLanes, numbers.data());
      }
    };
    const double share = job_.kind == Kind::Complex ? 1 : 0.5;
    workers.parallel_for(job_.blocks * in_block_, share * cycles_of_line(job_.length), some);
  }

 private:
  using Move = Lanes<T, Vector>;
  static constexpr int kLanes = Move::kCount;

  void transform(int64_t block, int64_t line, Vector* numbers) const {
    const int64_t length = job_.length;
    const auto count = static_cast<int>(std::min<int64_t>(kLanes, job_.lines - line));
    const int in_parts = job_.kind == Kind::FromReal ? 1 : 2;
    const int out_parts = job_.kind == Kind::ToReal ? 1 : 2;
    const auto& [from, to] = std::pair(job_.from, job_.to);
    const T* in =
        static_cast<const T*>(job_.in) + in_parts * (block * from.block + line * from.line);
    T* out = static_cast<T*>(job_.out) + out_parts * (block * to.block + line * to.line);
    const auto scale = static_cast<T>(job_.scale);
    // PocketFFT's real spectra leave out the imaginary parts that are always zero.
    const int64_t spectrum = 2 * (length / 2 + 1);
    if (job_.kind == Kind::FromReal) {
      Move::read_rows(in, from.line, count, length, numbers + 1);
      real_plan_->exec(numbers + 1, scale, true);
      numbers[0] = numbers[1];
      numbers[1] = numbers[length + 1] = Vector{};
      return Move::write_rows(numbers, count, spectrum, out, 2 * to.line);
    }
    if (job_.kind == Kind::ToReal) {
      Move::read_rows(in, 2 * from.line, count, spectrum, numbers);
      numbers[1] = numbers[0];
      real_plan_->exec(numbers + 1, scale, false);
      return Move::write_rows(numbers + 1, count, length, out, to.line);
    }
    if (from.step == 1) {
      Move::read_rows(in, 2 * from.line, count, 2 * length, numbers);
    } else {
      Move::read_columns(in, 2 * from.step, count, length, numbers);
    }
    auto* points = reinterpret_cast<cmplx<Vector>*>(numbers);
    complex_plan_->exec(points, scale, !job_.inverse);
    if (job_.twists) twist(line, points);
    if (to.step == 1) return Move::write_rows(numbers, count, 2 * length, out, 2 * to.line);
    Move::write_columns(numbers, count, length, out, 2 * to.step);
  }

  cmplx<T> root(int64_t power) const {
    const std::complex<double> z = (*roots_)[power];
    return {static_cast<T>(z.real()), static_cast<T>(job_.inverse ? -z.imag() : z.imag())};
  }

  void prepare_twists() {
    roots_ = cached_plan<RootsOfUnity>(job_.lines * job_.length, INT32_MAX);
    lane_twists_.resize(job_.length);
    for (int64_t k = 0; k < job_.length; ++k) {
      for (int lane = 0; lane < kLanes; ++lane) {
        const cmplx<T> z = root(k * std::min<int64_t>(lane, job_.lines - 1));
        Move::numbers_of(&lane_twists_[k].r)[lane] = z.r;
        Move::numbers_of(&lane_twists_[k].i)[lane] = z.i;
      }
    }
  }

  // Each factor is that of the group's first line, times one that all groups share.
  void twist(int64_t line, cmplx<Vector>* points) const {
    for (int64_t k = 1; k < job_.length; ++k)
      points[k] = points[k] * (lane_twists_[k] * root(k * line));
  }

  const Lines& job_;
  int64_t in_block_;
  std::shared_ptr<const pocketfft_c<T>> complex_plan_;
  std::shared_ptr<const pocketfft_r<T>> real_plan_;
  std::shared_ptr<const RootsOfUnity> roots_;
  arr<cmplx<Vector>> lane_twists_;
};

template <class T, class Vector>
void transform_in(const Lines& lines, Workers& workers) {
  // Lanes that stay empty cost no time, but they do take up the cache.
  if (lines.lines == 1) return Groups<T, T>(lines).run(workers);
  Groups<T, Vector>(lines).run(workers);
}

using Floats [[gnu::vector_size(kVectorBytes)]] = float;
using Doubles [[gnu::vector_size(kVectorBytes)]] = double;

void transform_any(const Lines& lines, Workers& workers) {
  if (lines.is_single) return transform_in<float, Floats>(lines, workers);
  transform_in<double, Doubles>(lines, workers);
}

}  // namespace

#if defined(HEADRACE_LINES_FOR_AVX2) && defined(__clang__)
#pragma clang attribute pop
#elif defined(HEADRACE_LINES_FOR_AVX2)
#pragma GCC pop_options
#endif

void transform_lines(const Lines& lines, Workers& workers) { transform_any(lines, workers); }

}  // namespace headrace::kernels::any_cpu
