#include "kernels/linalg/rotations.h"

#include <limits>

namespace headrace::kernels {
namespace {

using Rotation = RotatedColumns::Rotation;

/// A task rotates so many bytes of each column, which lie next to each other.
constexpr int64_t kStripBytes = 256;
constexpr int64_t kMostStepsPerValue = 30;

/// Rotates `kVectors` vectors at the start of each column of a strip. A step's rotations form a
/// chain, in which each one's second column is the next one's first, and stays in registers.
template <int kVectors, class Real, int kBytes>
HR_INLINE inline void rotate_strip(Width<kBytes> /*width*/, Real* strip,
                                   std::span<const Rotation> rotations) {
  using P = Register<Real, kBytes>;
  const auto at = [strip](int64_t column, int vector) HR_INLINE {
    return strip + column * (kStripBytes / sizeof(Real)) + vector * P::kSize;
  };
  for (const Rotation* next = rotations.data(); next != rotations.data() + rotations.size();) {
    int32_t held = next->first;
    std::array<P, kVectors> first;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) first[v] = P::load(at(held, v));
    for (; next != rotations.data() + rotations.size() && next->first == held; ++next) {
      const Rotation rotation = *next;
      const auto cosine = static_cast<Real>(rotation.cosine);
      const auto sine = static_cast<Real>(rotation.sine);
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const P second = P::load(at(rotation.second, v));
        P done = second * sine;
        done.add_product(cosine, first[v]);
        done.store(at(held, v));
        P carried = second * cosine;
        carried.add_product(-sine, first[v]);
        first[v] = carried;
      }
      held = rotation.second;
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) first[v].store(at(held, v));
  }
}

template <class Real, int kBytes>
HR_INLINE inline void rotate_rows(Width<kBytes> width, Real* strip, int64_t rows,
                                  std::span<const Rotation> rotations) {
  constexpr int kLanes = kBytes / sizeof(Real);
  constexpr int kMany = std::min<int>(8, kStripBytes / kBytes);
  int64_t row = 0;
  for (; rows - row > kMany / 2 * kLanes; row += kMany * kLanes)
    rotate_strip<kMany>(width, strip + row, rotations);
  for (; row < rows; row += 2 * kLanes) rotate_strip<2>(width, strip + row, rotations);
}

/// The rotation that turns (x, y) into (length, 0).
struct Turn {
  double cosine = 1;
  double sine = 0;
  double length;

  Turn(double x, double y) : length(std::sqrt(x * x + y * y)) {
    if (length < 1e-140) length = std::hypot(x, y);
    if (length == 0) return;
    cosine = x / length;
    sine = y / length;
  }
};

/// The eigenvalue of [[a, b], [b, c]] that is nearer to c.
double nearer_eigenvalue(double a, double b, double c) {
  const double half_gap = (a - c) / 2;
  if (half_gap == 0) return c - std::abs(b);
  return c - b * (b / (half_gap + std::copysign(Turn(half_gap, b).length, half_gap)));
}

/// One QR step on rows [first, last] of a tridiagonal matrix.
void step_tridiagonal(double* d, double* e, int64_t first, int64_t last, double shift,
                      RotatedColumns& vectors) {
  double x = d[first] - shift;
  double bulge = e[first];
  for (int64_t k = first; k < last && bulge != 0; ++k) {
    const auto [c, s, length] = Turn(x, bulge);
    if (k > first) e[k - 1] = length;
    const double upper_left = c * d[k] + s * e[k];
    const double upper_right = c * e[k] + s * d[k + 1];
    d[k + 1] = c * (c * d[k + 1] - s * e[k]) - s * (c * e[k] - s * d[k]);
    d[k] = c * upper_left + s * upper_right;
    x = e[k] = c * upper_right - s * upper_left;
    if (k + 1 < last) {
      bulge = s * e[k + 1];
      e[k + 1] *= c;
    }
    vectors.rotate(k, k + 1, c, s);
  }
}

/// One QR step on rows [first, last] of a bidiagonal matrix, which Golub and Kahan devised.
void step_bidiagonal(double* d, double* e, int64_t first, int64_t last, RotatedColumns& left,
                     RotatedColumns& right) {
  const double above = last - 1 > first ? e[last - 2] : 0;
  const double shift =
      nearer_eigenvalue(d[last - 1] * d[last - 1] + above * above, d[last - 1] * e[last - 1],
                        d[last] * d[last] + e[last - 1] * e[last - 1]);
  double x = d[first] * d[first] - shift;
  double bulge = d[first] * e[first];
  for (int64_t k = first; k < last; ++k) {
    const Turn columns(x, bulge);
    if (k > first) e[k - 1] = columns.length;
    const double beside = columns.cosine * e[k] - columns.sine * d[k];
    const double next = columns.cosine * d[k + 1];
    const Turn rows(columns.cosine * d[k] + columns.sine * e[k], columns.sine * d[k + 1]);
    d[k] = rows.length;
    x = e[k] = rows.cosine * beside + rows.sine * next;
    d[k + 1] = rows.cosine * next - rows.sine * beside;
    if (k + 1 < last) {
      bulge = rows.sine * e[k + 1];
      e[k + 1] *= rows.cosine;
    }
    right.rotate(k, k + 1, columns.cosine, columns.sine);
    left.rotate(k, k + 1, rows.cosine, rows.sine);
  }
}

/// Rotates away the rest of a bidiagonal matrix's row whose diagonal element counts as zero.
void clear_row(double* d, double* e, int64_t row, int64_t last, RotatedColumns& left) {
  d[row] = 0;
  double rest = std::exchange(e[row], 0);
  for (int64_t k = row + 1; k <= last; ++k) {
    const Turn turn(d[k], rest);
    d[k] = turn.length;
    if (k < last) {
      rest = -turn.sine * e[k];
      e[k] *= turn.cosine;
    }
    left.rotate(k, row, turn.cosine, turn.sine);
  }
}

/// Zeroes the elements of `beside` that `is_negligible(position)` picks, and calls
/// `step(first, last)` on the last run of rows that the others join, until there are no others.
template <class Test, class Step>
bool deflate(std::span<double> beside, Workers& workers, const Test& is_negligible,
             const Step& step) {
  Pacer pacer(workers);
  int64_t steps_left = kMostStepsPerValue * std::ssize(beside);
  for (int64_t last = std::ssize(beside) - 1; last > 0;) {
    int64_t first = last;
    while (first > 0 && !is_negligible(first - 1)) --first;
    if (first > 0) beside[first - 1] = 0;
    if (first == last) {
      --last;
      continue;
    }
    if (steps_left-- == 0 || std::isnan(beside[last - 1])) return false;
    pacer.advance(last - first);
    step(first, last);
  }
  return true;
}

}  // namespace

double RotatedColumns::precision() const {
  return is_double_ ? std::numeric_limits<double>::epsilon()
                    : std::numeric_limits<float>::epsilon();
}

// The pending rotations are enough to be worth the threads, and few enough to stay in their caches.
RotatedColumns::RotatedColumns(Block<std::byte> bytes, bool is_double, Workers& workers)
    : bytes_(bytes),
      is_double_(is_double),
      workers_(&workers),
      strips_(round_up(bytes.rows, kStripBytes) * bytes.columns),
      capacity_(bytes.rows == 0 ? 0 : std::min<int64_t>(2 * bytes.columns * bytes.columns, 8192)),
      pending_(capacity_) {}

// A rotation is real, so it treats the two parts of a complex number as two rows.
void RotatedColumns::apply_pending(bool is_last) {
  if (count_ == 0 && !is_in_strips_) return;
  const std::span<const Rotation> rotations(pending_.data(), std::exchange(count_, 0));
  const bool is_first = !std::exchange(is_in_strips_, true);
  const auto rotate_strips = [&](int64_t begin, int64_t end) {
    for (int64_t top = begin * kStripBytes; top < end * kStripBytes; top += kStripBytes) {
      const int64_t bytes = std::min(kStripBytes, bytes_.rows - top);
      std::byte* strip = strips_.data() + top * bytes_.columns;
      if (is_first && bytes < kStripBytes) std::memset(strip, 0, kStripBytes * bytes_.columns);
      for (int64_t j = 0; is_first && j < bytes_.columns; ++j) {
        std::memcpy(strip + j * kStripBytes, bytes_.at(top, j), bytes);
      }
      with_vectors([&](auto width) HR_INLINE {
        if (is_double_)
          return rotate_rows(width, reinterpret_cast<double*>(strip), bytes / 8, rotations);
        rotate_rows(width, reinterpret_cast<float*>(strip), bytes / 4, rotations);
      });
      for (int64_t j = 0; is_last && j < bytes_.columns; ++j) {
        std::memcpy(bytes_.at(top, j), strip + j * kStripBytes, bytes);
      }
    }
  };
  const auto cycles = static_cast<double>(16 * std::ssize(rotations) + 16 * bytes_.columns);
  workers_->parallel_for(ceil_div(bytes_.rows, kStripBytes), cycles, rotate_strips);
}

void RotatedColumns::exchange(int64_t first, int64_t second) {
  if (first == second || bytes_.rows == 0) return;
  std::swap_ranges(bytes_.at(0, first), bytes_.at(bytes_.rows, first), bytes_.at(0, second));
}

void RotatedColumns::negate(int64_t column) {
  if (bytes_.rows == 0) return;
  visit_float(is_double_ ? DType::F64 : DType::F32, [&]<class Real>(std::type_identity<Real>) {
    auto* first = reinterpret_cast<Real*>(bytes_.at(0, column));
    for (Real& x : std::span(first, bytes_.rows / sizeof(Real))) x = -x;
  });
}

bool diagonalize_tridiagonal(std::span<double> diagonal, std::span<double> beside,
                             RotatedColumns& vectors, Workers& workers) {
  double* d = diagonal.data();
  double* e = beside.data();
  const double tolerance = vectors.precision() * vectors.precision();
  const auto is_negligible = [&](int64_t i) {
    const double square = e[i] * e[i];
    return square < std::numeric_limits<double>::min() ||
           square <= tolerance * (std::abs(d[i]) + std::abs(d[i + 1]));
  };
  const auto step = [&](int64_t first, int64_t last) {
    step_tridiagonal(d, e, first, last, nearer_eigenvalue(d[last - 1], e[last - 1], d[last]),
                     vectors);
  };
  if (!deflate(beside, workers, is_negligible, step)) return false;
  vectors.finish();
  for (int64_t i = 0; i < std::ssize(diagonal); ++i) {
    const int64_t least = std::min_element(d + i, d + diagonal.size()) - d;
    std::swap(d[i], d[least]);
    vectors.exchange(i, least);
  }
  return true;
}

bool diagonalize_bidiagonal(std::span<double> diagonal, std::span<double> beside,
                            RotatedColumns& left, RotatedColumns& right, Workers& workers) {
  double* d = diagonal.data();
  double* e = beside.data();
  const double precision = left.precision();
  // Small values keep their own digits where the steps converge on them. Where that is slow, it is
  // enough that they are right beside the greatest.
  double noise = precision * precision;
  int64_t patience = kMostStepsPerValue / 3 * std::ssize(diagonal);
  const auto is_negligible = [&](int64_t i) {
    return std::abs(e[i]) <= std::max(noise, precision / 2 * (std::abs(d[i]) + std::abs(d[i + 1])));
  };
  const auto step = [&](int64_t first, int64_t last) {
    if (--patience == 0) noise = precision;
    const double* zero =
        std::find_if(d + first, d + last, [&](double x) { return std::abs(x) <= noise; });
    if (zero != d + last) return clear_row(d, e, zero - d, last, left);
    step_bidiagonal(d, e, first, last, left, right);
  };
  if (!deflate(beside, workers, is_negligible, step)) return false;
  left.finish();
  right.finish();
  for (int64_t i = 0; i < std::ssize(diagonal); ++i) {
    if (d[i] < 0) right.negate(i);
    d[i] = std::abs(d[i]);
  }
  for (int64_t i = 0; i < std::ssize(diagonal); ++i) {
    const int64_t greatest = std::max_element(d + i, d + diagonal.size()) - d;
    std::swap(d[i], d[greatest]);
    left.exchange(i, greatest);
    right.exchange(i, greatest);
  }
  return true;
}

}  // namespace headrace::kernels
