// Reflections reduce the matrix to a triangle and one diagonal below it. Shifted QR steps then wear
// that diagonal away. A real matrix stays real, by Francis's steps with two shifts, until only 2x2
// blocks are left.

#include "kernels/linalg/schur.h"

#include "kernels/linalg/reflections.h"

namespace headrace::kernels {
namespace {

constexpr double kPrecision = std::numeric_limits<double>::epsilon();
constexpr int64_t kMostStepsPerValue = 40;
/// After so many steps without progress, an arbitrary shift breaks whatever symmetry holds them up.
constexpr int64_t kStepsBetweenNudges = 10;

double size_of_parts(Complex x) { return std::abs(x.real()) + std::abs(x.imag()); }

/// Applies to `a`, on both sides, the reflection whose vector is in column k below the diagonal.
template <class T, int kBytes>
HR_INLINE inline void reflect_both_sides(Width<kBytes> width, Block<T> a, int64_t k, T factor,
                                         T* sums) {
  const T* v = a.at(k + 1, k);
  const int64_t rest = a.rows - k - 1;
  std::fill_n(sums, a.rows, T(0));
  for (int64_t j = 0; j < rest; ++j) {
    T* column = a.at(k + 1, k + 1 + j);
    add_scaled(width, column, -times(factor, dot(width, v, column, rest, true)), v, rest);
    add_scaled(width, sums, v[j], a.at(0, k + 1 + j), a.rows);
  }
  for (int64_t j = 0; j < rest; ++j) {
    add_scaled(width, a.at(0, k + 1 + j), -conjugate(times(factor, v[j])), sums, a.rows);
  }
}

template <class T>
void reduce_to_hessenberg(Block<T> a, Block<T> unitary, Workers& workers) {
  const int64_t size = a.rows;
  Scratch<T> memory(2 * size);
  T* factors = memory.data();
  Pacer pacer(workers);
  for (int64_t k = 0; k + 1 < size; ++k) {
    pacer.advance(size * size);
    with_vectors([&](auto width) HR_INLINE {
      const Reflection<T> reflection = make_reflection(width, a.at(k + 1, k), size - k - 1);
      factors[k] = reflection.factor;
      *a.at(k + 1, k) = 1;
      if (reflection.factor != T(0))
        reflect_both_sides(width, a, k, reflection.factor, factors + size);
      *a.at(k + 1, k) = reflection.head;
    });
  }
  form_q_after_first_row(a, factors, unitary, workers);
  for (int64_t k = 0; k + 2 < size; ++k) std::fill_n(a.at(k + 2, k), size - k - 2, T(0));
}

/// The rows [first, last] on which a step works, and how far it changes the cells around them.
struct Window {
  int64_t first;
  int64_t last;
  int64_t top;
  int64_t end;
};

/// Replaces columns x and y by c * x + s * y and conj(c) * y - conj(s) * x.
template <int kBytes>
HR_INLINE inline void turn_columns(Width<kBytes> width, Complex* x, Complex* y, int64_t count,
                                   Complex c, Complex s) {
  for_each_pack<Complex>(width, count, [=]<class P>(P, int64_t i) HR_INLINE {
    P first = P::load(x + i) * c;
    P second = P::load(y + i) * conjugate(c);
    first.add_product(s, P::load(y + i));
    second.add_product(-conjugate(s), P::load(x + i));
    first.store(x + i);
    second.store(y + i);
  });
}

/// Changes the basis at positions k and k + 1 so that its first vector is along (x, y). The rows
/// change from column `left` on.
void turn_basis(Block<Complex> t, Block<Complex> unitary, Window window, int64_t k, int64_t left,
                Complex x, Complex y) {
  const double scale = size_of_parts(x) + size_of_parts(y);
  if (scale == 0) return;
  x /= scale;
  y /= scale;
  const double length = std::sqrt((times(x, conjugate(x)) + times(y, conjugate(y))).real());
  with_vectors([&, c = x / length, s = y / length](auto width) HR_INLINE {
    // The two rows' cells are adjacent, so one pack holds both.
    using Pair = Pack<Complex, 2>;
    const std::array of_upper = {conjugate(c), -s};
    const std::array of_lower = {conjugate(s), c};
    const Pair upper = Pair::load(of_upper.data());
    const Pair lower = Pair::load(of_lower.data());
    const Block<Complex> rows = t.part(k, left, 2, window.end - left);
    for (int64_t j = 0; j < rows.columns; ++j) {
      Complex* cells = rows.at(0, j);
      Pair turned = upper * cells[0];
      turned.add_product(cells[1], lower);
      turned.store(cells);
    }
    turn_columns(width, t.at(window.top, k), t.at(window.top, k + 1),
                 std::min(k + 2, window.last) + 1 - window.top, c, s);
    turn_columns(width, unitary.at(0, k), unitary.at(0, k + 1), unitary.rows, c, s);
  });
}

void step(Block<Complex> t, Block<Complex> unitary, Window window, bool nudges) {
  const int64_t last = window.last;
  Complex shift = *t.at(last, last);
  if (nudges) {
    shift += 0.75 * size_of_parts(*t.at(last, last - 1));
  } else {
    // The eigenvalue of the last 2x2 block that is nearer to its corner.
    const Complex half_gap = (*t.at(last - 1, last - 1) - shift) / 2.0;
    const Complex across = times(*t.at(last, last - 1), *t.at(last - 1, last));
    const Complex root = std::sqrt(times(half_gap, half_gap) + across);
    const Complex far =
        times(half_gap, conjugate(root)).real() >= 0 ? half_gap + root : half_gap - root;
    if (far != 0.0) shift -= across / far;
  }
  const int64_t first = window.first;
  turn_basis(t, unitary, window, first, first, *t.at(first, first) - shift,
             *t.at(first + 1, first));
  for (int64_t k = first + 1; k < last; ++k) {
    turn_basis(t, unitary, window, k, k - 1, *t.at(k, k - 1), *t.at(k + 1, k - 1));
    *t.at(k + 1, k - 1) = 0;
  }
}

/// A real reflection of two or three positions.
template <int kCount>
struct SmallReflection {
  std::array<double, kCount> v;
  double factor;

  /// Applies it to lines that are `stride` apart, at the pack that starts at `cells` in the first.
  template <class P>
  HR_INLINE void apply(double* cells, int64_t stride) const {
    std::array<P, kCount> lines;
#pragma GCC unroll 3
    for (int i = 0; i < kCount; ++i) lines[i] = P::load(cells + i * stride);
    P share = lines[0];
#pragma GCC unroll 3
    for (int i = 1; i < kCount; ++i) share.add_product(v[i], lines[i]);
#pragma GCC unroll 3
    for (int i = 0; i < kCount; ++i) {
      lines[i].add_product(-factor * v[i], share);
      lines[i].store(cells + i * stride);
    }
  }
};

/// The real counterpart of `turn_basis`, for the direction `x`.
template <int kCount>
void reflect_basis(Block<double> t, Block<double> unitary, Window window, int64_t k, int64_t left,
                   const double* x) {
  double tail = 0;
  for (int i = 1; i < kCount; ++i) tail += std::abs(x[i]);
  if (tail == 0) return;
  const double scale = std::abs(x[0]) + tail;
  SmallReflection<kCount> made{};
  double square = 0;
  for (int i = 0; i < kCount; ++i) {
    made.v[i] = x[i] / scale;
    square += made.v[i] * made.v[i];
  }
  const double length = made.v[0] >= 0 ? std::sqrt(square) : -std::sqrt(square);
  const double divisor = made.v[0] + length;
  made.factor = divisor / length;
  made.v[0] = 1;
  for (int i = 1; i < kCount; ++i) made.v[i] /= divisor;
  with_vectors([&](auto width) HR_INLINE {
    const SmallReflection<kCount> reflection = made;
    const auto reflect_columns = [&](double* first, int64_t stride, int64_t rows) HR_INLINE {
      for_each_pack<double>(width, rows, [&]<class P>(P, int64_t i) HR_INLINE {
        reflection.template apply<P>(first + i, stride);
      });
    };
    const Block<double> rows = t.part(k, left, kCount, window.end - left);
    for (int64_t j = 0; j < rows.columns; ++j)
      reflection.template apply<Pack<double, 1>>(rows.at(0, j), 1);
    reflect_columns(t.at(window.top, k), t.column_stride,
                    std::min(k + 3, window.last) + 1 - window.top);
    reflect_columns(unitary.at(0, k), unitary.column_stride, unitary.rows);
  });
}

void step(Block<double> t, Block<double> unitary, Window window, bool nudges) {
  const int64_t first = window.first;
  const int64_t last = window.last;
  const auto at = [&](int64_t i, int64_t j) { return *t.at(i, j); };
  // The shifts are the eigenvalues of a 2x2 block with this diagonal, and this product across it.
  double upper = at(last - 1, last - 1);
  double lower = at(last, last);
  double across = at(last, last - 1) * at(last - 1, last);
  if (nudges) {
    const double size = std::abs(at(last, last - 1)) + std::abs(at(last - 1, last - 2));
    upper = lower += 0.75 * size;
    across = -0.4375 * size * size;
  }
  upper -= at(first, first);
  lower -= at(first, first);
  const std::array start = {(upper * lower - across) / at(first + 1, first) + at(first, first + 1),
                            at(first + 1, first + 1) - at(first, first) - upper - lower,
                            at(first + 2, first + 1)};
  chase_bulge(t, unitary, first, last, start.data());
}

/// Steps until the blocks on the diagonal are single cells, or also 2x2 if `T` is real.
template <class T>
bool deflate(Block<T> t, Block<T> unitary, Workers& workers) {
  const auto is_negligible = [&](int64_t i) {
    const double around = size_of_parts(*t.at(i, i)) + size_of_parts(*t.at(i - 1, i - 1));
    return size_of_parts(*t.at(i, i - 1)) <= kPrecision * std::max(around, kPrecision);
  };
  Pacer pacer(workers);
  int64_t steps_left = kMostStepsPerValue * std::max<int64_t>(t.rows, 10);
  int64_t stalled = 0;
  for (int64_t last = t.rows - 1; last > 0;) {
    int64_t first = last;
    while (first > 0 && !is_negligible(first)) --first;
    if (first > 0) *t.at(first, first - 1) = 0;
    if (last - first < (kIsComplex<T> ? 1 : 2)) {
      last = first - 1;
      stalled = 0;
      continue;
    }
    if (steps_left-- == 0) return false;
    pacer.advance((last - first) * t.rows);
    step(t, unitary, {first, last, 0, t.rows}, ++stalled % kStepsBetweenNudges == 0);
  }
  return true;
}

/// Makes each real 2x2 block triangular, by a turn onto one of its eigenvectors.
void split_blocks(Block<Complex> t, Block<Complex> unitary) {
  for (int64_t k = 0; k + 1 < t.rows; ++k) {
    const double below = t.at(k + 1, k)->real();
    if (below == 0) continue;
    const double corner = t.at(k + 1, k + 1)->real();
    const double half_gap = (t.at(k, k)->real() - corner) / 2;
    const double square = half_gap * half_gap + below * t.at(k, k + 1)->real();
    const double root = std::sqrt(std::abs(square));
    // How far the first eigenvalue lies from the corner.
    const Complex offset =
        square < 0 ? Complex(half_gap, root) : half_gap + (half_gap >= 0 ? root : -root);
    turn_basis(t, unitary, {k, k + 1, 0, t.rows}, k, k, offset, below);
    *t.at(k + 1, k) = 0;
    if (square < 0) {
      *t.at(k, k) = corner + offset;
      *t.at(k + 1, k + 1) = conjugate(corner + offset);
    }
    ++k;
  }
}

template <class T>
std::optional<SchurForm> find_schur_form(Block<T> matrix, Workers& workers) {
  Square<T> triangle(matrix.rows);
  Square<T> unitary(matrix.rows);
  copy_block(matrix, triangle.block());
  double greatest = std::numeric_limits<double>::min();
  for (const T x : triangle.cells) {
    if (!std::isfinite(std::real(x)) || !std::isfinite(std::imag(x))) return std::nullopt;
    greatest = std::max({greatest, std::abs(std::real(x)), std::abs(std::imag(x))});
  }
  // A power of two keeps the squares in range, and rounds nothing.
  const double scale = std::ldexp(1.0, std::ilogb(greatest));
  for (T& x : triangle.cells) x /= scale;
  reduce_to_hessenberg(triangle.block(), unitary.block(), workers);
  if (!deflate(triangle.block(), unitary.block(), workers)) return std::nullopt;
  SchurForm form{Square<Complex>(unitary.size), Square<Complex>(triangle.size)};
  std::ranges::copy(unitary.cells, form.unitary.cells.begin());
  std::ranges::copy(triangle.cells, form.triangle.cells.begin());
  if (!kIsComplex<T>) split_blocks(form.triangle.block(), form.unitary.block());
  for (Complex& x : form.triangle.cells) x *= scale;
  return form;
}

}  // namespace

void chase_bulge(Block<double> t, Block<double> unitary, int64_t first, int64_t last,
                 const double* direction) {
  const Window window{first, last, 0, t.rows};
  reflect_basis<3>(t, unitary, window, first, first, direction);
  for (int64_t k = first + 1; k < last; ++k) {
    double* bulge = t.at(k, k - 1);
    (k + 1 < last ? reflect_basis<3> : reflect_basis<2>)(t, unitary, window, k, k - 1, bulge);
    std::fill_n(bulge + 1, k + 1 < last ? 2 : 1, 0.0);
  }
}

std::optional<SchurForm> schur_form(Block<double> matrix, Workers& workers) {
  return find_schur_form(matrix, workers);
}

std::optional<SchurForm> schur_form(Block<Complex> matrix, Workers& workers) {
  return find_schur_form(matrix, workers);
}

}  // namespace headrace::kernels
