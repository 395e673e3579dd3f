// Cuts transforms into lines that fill the vectors and that threads can share. How depends on the
// shapes alone.

#include "kernels/fourier/fft.h"

#include <bit>
#include <cmath>
#include <complex>
#include <cstdlib>

#include "base/isa.h"
#include "kernels/fourier/lines.h"
#include "kernels/fourier/plan_cache.h"
#include "kernels/fourier/roots.h"
#include "kernels/interrupts.h"

namespace headrace::kernels {
namespace {

using Kind = Lines::Kind;

// The most lines that one vector holds.
constexpr int64_t kLanes = 8;
// A vector of longer lines falls out of the second-level cache between PocketFFT's passes.
constexpr int64_t kLongestInCache = 8192;
// A shorter row is done before a second pass could start.
constexpr int64_t kShortestFolded = 256;
constexpr int64_t kLongestKeptChirp = 1 << 17;

void transform_lines(const Lines& lines, Workers& workers) {
#ifdef __x86_64__
  static const Isa isa = capped_isa();
  if (isa == Isa::Avx2 || isa == Isa::Avx512) return avx2::transform_lines(lines, workers);
#endif
  any_cpu::transform_lines(lines, workers);
}

bool has_single_precision(const Tensor& x) {
  return x.dtype() == DType::F32 || x.dtype() == DType::C64;
}

/// The product of the prime factors for which PocketFFT has no pass of their own.
int64_t large_factors(int64_t length) {
  for (int64_t factor : {2, 3, 5, 7, 11}) {
    while (length % factor == 0) length /= factor;
  }
  return length;
}

/// The height of the squarest matrix into which each of `rows` rows folds, if it is better
/// transformed as that. Otherwise 1.
int64_t folded_height(int64_t rows, int64_t length) {
  if (length < kShortestFolded || (2 * rows > kLanes && length <= kLongestInCache)) return 1;
  auto height = static_cast<int64_t>(std::sqrt(length));
  while (length % height != 0) --height;
  return 2 * height >= kLanes ? height : 1;
}

/// Transforms complex rows, which `rows` describes as one block, by Bailey's four steps: transform
/// the columns of each row's matrix, twist, transpose, and transform the columns again.
void transform_folded(const Lines& rows, int64_t height, Workers& workers) {
  const int64_t width = rows.length / height;
  Lines first = rows;
  first.blocks = rows.lines;
  Lines second = first;

  first.length = height;
  first.lines = width;
  first.from = {.block = rows.from.line, .line = 1, .step = width};
  first.to = {.block = rows.to.line, .line = height, .step = 1};
  first.scale = 1;
  first.twists = true;
  transform_lines(first, workers);

  second.length = width;
  second.lines = height;
  second.in = rows.out;
  second.from = second.to = {.block = rows.to.line, .line = 1, .step = height};
  transform_lines(second, workers);
}

template <class T>
std::complex<T> times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// Bluestein's method, which turns a transform of any length into a convolution with a chirp.
/// PocketFFT has it too, but only this one can fold the convolution's transforms.
template <class T>
class Chirp {
 public:
  using Complex = std::complex<T>;

  explicit Chirp(int64_t length) : chirp_(length), padded_(padded_length(2 * length - 1)) {
    const RootsOfUnity roots(2 * length);
    std::vector<Complex> kernel(padded_);
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k++ + 1) % (2 * length)) {
      chirp_[k] = Complex(roots[square]);
      kernel[k] = kernel[(padded_ - k) % padded_] = std::conj(chirp_[k]);
    }
    filter_.resize(padded_);
    Workers caller;
    transform(kernel.data(), filter_.data(), false, 1 / static_cast<double>(padded_), caller);
  }

  /// Calls `write(k, frequency)` for each of the first `count` frequencies of the points that
  /// `read(k)` gives.
  template <class Read, class Write>
  void run(const Read& read, int64_t count, const Write& write, Workers& workers) const {
    const Tensor room = Tensor::empty(dtype_of<Complex>, {2, padded_});
    auto* points = room.data<Complex>();
    Complex* spectrum = points + padded_;
    const auto for_each = [&](int64_t total, const auto& visit) {
      workers.parallel_for(total, 3, [&](int64_t begin, int64_t end) {
        for (int64_t k = begin; k < end; ++k) visit(k);
      });
    };
    for_each(padded_, [&](int64_t k) {
      points[k] = k < std::ssize(chirp_) ? times(read(k), chirp_[k]) : Complex();
    });
    transform(points, spectrum, false, 1, workers);
    for_each(padded_, [&](int64_t k) { spectrum[k] = times(spectrum[k], filter_[k]); });
    transform(spectrum, points, true, 1, workers);
    for_each(count, [&](int64_t k) { write(k, times(points[k], chirp_[k])); });
  }

 private:
  /// The next length that is a power of two times a number up to 8.
  static int64_t padded_length(int64_t least) {
    return round_up(least, static_cast<int64_t>(std::bit_ceil<uint64_t>(least) / 8));
  }

  void transform(const Complex* in, Complex* out, bool inverse, double scale,
                 Workers& workers) const {
    const Lines row{.is_single = sizeof(T) == 4,
                    .inverse = inverse,
                    .length = padded_,
                    .in = in,
                    .out = out,
                    .scale = scale};
    transform_folded(row, folded_height(1, padded_), workers);
  }

  std::vector<Complex> chirp_;
  int64_t padded_;
  std::vector<Complex> filter_;
};

// An inverse transform is the conjugate of the forward transform of the conjugate.
template <class T>
void transform_by_chirp(const Lines& rows, Workers& workers) {
  using Complex = std::complex<T>;
  const int64_t length = rows.length;
  const auto chirp = cached_plan<Chirp<T>>(length, kLongestKeptChirp);
  const auto oriented = [&](Complex z) { return rows.inverse ? std::conj(z) : z; };
  for (int64_t row = 0; row < rows.lines; ++row) {
    const auto read = [&](int64_t k) {
      const int64_t first = row * rows.from.line;
      if (rows.kind == Kind::FromReal) return Complex(static_cast<const T*>(rows.in)[first + k]);
      const Complex* in = static_cast<const Complex*>(rows.in) + first;
      if (rows.kind == Kind::Complex) return oriented(in[k]);
      if (k == 0 || 2 * k == length) return Complex(in[k].real());
      return 2 * k < length ? std::conj(in[k]) : in[length - k];
    };
    const auto write = [&](int64_t k, Complex z) {
      const int64_t at = row * rows.to.line + k;
      z *= static_cast<T>(rows.scale);
      if (rows.kind == Kind::ToReal) {
        static_cast<T*>(rows.out)[at] = z.real();
      } else {
        static_cast<Complex*>(rows.out)[at] = oriented(z);
      }
    };
    chirp->run(read, rows.kind == Kind::FromReal ? length / 2 + 1 : length, write, workers);
  }
}

/// Transforms rows of any kind that do not fold. If they are too few to fill a vector, and have a
/// factor so large that PocketFFT would convolve too, they are convolved one by one.
void transform_unfolded(const Lines& rows, Workers& workers) {
  if (2 * rows.lines > kLanes || large_factors(rows.length) < kShortestFolded)
    return transform_lines(rows, workers);
  (rows.is_single ? transform_by_chirp<float> : transform_by_chirp<double>)(rows, workers);
}

void transform_rows(const Lines& rows, Workers& workers) {
  const int64_t height = folded_height(rows.lines, rows.length);
  if (height == 1) return transform_unfolded(rows, workers);
  transform_folded(rows, height, workers);
}

// The axes go from the last to the first, so that only the pass that reads `in` can be on rows.
void transform_each_axis(const Tensor& in, const Tensor& out, int begin, int end, bool inverse,
                         Workers& workers) {
  const std::span<const int64_t> shape = out.shape();
  Lines lines{
      .is_single = has_single_precision(in), .inverse = inverse, .in = in.raw(), .out = out.raw()};
  if (inverse) lines.scale /= static_cast<double>(element_count(shape.subspan(begin, end - begin)));
  for (int axis = end - 1; axis >= begin; --axis) {
    if (shape[axis] == 1 && (axis > begin || lines.in == lines.out)) continue;
    const int64_t inner = element_count(shape.subspan(axis + 1));
    const int64_t outer = element_count(shape.first(axis));
    lines.length = shape[axis];
    lines.blocks = inner == 1 ? 1 : outer;
    lines.lines = inner == 1 ? outer : inner;
    lines.from = lines.to = {
        .block = lines.length * inner, .line = inner == 1 ? lines.length : 1, .step = inner};
    (inner == 1 ? transform_rows : transform_lines)(lines, workers);
    lines.in = lines.out;
    lines.scale = 1;
  }
}

/// Turns the transforms of 2 * half real numbers that were taken as `half` complex ones into their
/// true frequencies, or the other way round, as `rows` says. `in` may be `out`.
template <class T>
void exchange_spectra(const Lines& rows, int64_t half, Workers& workers) {
  using Complex = std::complex<T>;
  constexpr int64_t kRun = 1024;
  const auto roots = cached_plan<RootsOfUnity>(2 * half, INT32_MAX);
  const int64_t runs = half / 2 / kRun + 1;
  const T sign = rows.inverse ? -1 : 1;
  workers.parallel_for(rows.lines * runs, 10 * kRun, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const Complex* in = static_cast<const Complex*>(rows.in) + item / runs * rows.from.line;
      Complex* out = static_cast<Complex*>(rows.out) + item / runs * rows.to.line;
      const int64_t first = item % runs * kRun;
      if (first == 0 && rows.inverse) {
        out[0] = Complex(in[0].real() + in[half].real(), in[0].real() - in[half].real()) / T{2};
      } else if (first == 0) {
        out[half] = in[0].real() - in[0].imag();
        out[0] = in[0].real() + in[0].imag();
      }
      for (int64_t k = std::max<int64_t>(first, 1); k < std::min(first + kRun, half / 2 + 1); ++k) {
        const Complex mirror = std::conj(in[half - k]);
        const Complex even = (in[k] + mirror) / T{2};
        const Complex gap = (in[k] - mirror) / T{2};
        const Complex root((*roots)[k]);
        const Complex odd(root.imag() * gap.real() + sign * root.real() * gap.imag(),
                          root.imag() * gap.imag() - sign * root.real() * gap.real());
        out[half - k] = std::conj(even - odd);
        out[k] = even + odd;
      }
    }
  });
}

// Rows that are better folded are taken as complex rows of half the length.
void transform_reals(const Tensor& in, const Tensor& out, Workers& workers) {
  const bool inverse = is_complex(in.dtype());
  const int64_t length = (inverse ? out : in).dim(-1);
  const int64_t half = length / 2;
  Lines rows{.kind = inverse ? Kind::ToReal : Kind::FromReal,
             .is_single = has_single_precision(in),
             .inverse = inverse,
             .length = length,
             .lines = out.size() / out.dim(-1),
             .in = in.raw(),
             .from = {.line = in.dim(-1), .step = 1},
             .out = out.raw(),
             .to = {.line = out.dim(-1), .step = 1},
             .scale = inverse ? 1 / static_cast<double>(length) : 1};
  if (length % 2 != 0 || folded_height(rows.lines, half) == 1)
    return transform_unfolded(rows, workers);

  rows.kind = Kind::Complex;
  rows.length = half;
  (inverse ? rows.to : rows.from).line = half;
  Lines spectra = rows;
  const auto exchange = rows.is_single ? exchange_spectra<float> : exchange_spectra<double>;
  if (inverse) {
    const Tensor packed = Tensor::empty(in.dtype(), {rows.lines, half});
    rows.in = spectra.out = packed.raw();
    rows.from.line = half;
    rows.scale *= 2;
    exchange(spectra, half, workers);
    transform_rows(rows, workers);
    return;
  }
  transform_rows(rows, workers);
  spectra.in = rows.out;
  spectra.from = rows.to;
  exchange(spectra, half, workers);
}

/// PocketFFT cannot poll within a line, so a transform with very long ones is left to a thread that
/// can be abandoned.
void run_interruptibly(const Routine& routine, const Tensor& in, const Tensor& out, int batch_rank,
                       int64_t longest_line, Workers& workers) {
  require_room(longest_line, 16 * size_of(out.dtype()) * kLanes);
  Tensors outputs = {out};
  const double cycles = cycles_of_line(longest_line);
  if (cycles < kCyclesWorthAbandoning) return routine({&in, 1}, outputs, workers);
  run_batch_abandonably(routine, {&in, 1}, outputs, batch_rank, cycles, workers);
}

}  // namespace

double cycles_of_line(int64_t length) {
  // Large factors take a slower pass, or Bluestein's method with its longer transforms.
  const double passes = large_factors(length) > 1 ? 8 : 2;
  return 200 + passes * static_cast<double>(length) * (3 + std::log2(length));
}

void transform_axes(const Tensor& in, const Tensor& out, int begin, int end, bool inverse,
                    Workers& workers) {
  if (out.size() == 0) return;
  int64_t longest = 1;
  for (int axis = begin; axis < end; ++axis) {
    const int64_t length = in.dim(axis);
    const bool is_row = axis + 1 == in.rank();
    longest =
        std::max(longest, is_row ? length / folded_height(in.size() / length, length) : length);
  }
  // The batch may arrive with another rank, so the axes count from the end.
  const auto routine = [first = begin - in.rank(), last = end - in.rank(), inverse](
                           Inputs from, Outputs to, Workers& team) {
    const int rank = from[0].rank();
    transform_each_axis(from[0], to[0], rank + first, rank + last, inverse, team);
  };
  run_interruptibly(routine, in, out, begin, longest, workers);
}

void transform_real_rows(const Tensor& in, const Tensor& out, Workers& workers) {
  if (out.size() == 0) return;
  const int64_t length = (is_complex(in.dtype()) ? out : in).dim(-1);
  HR_ASSERT(length > 0);
  const int64_t height = length % 2 == 0 ? folded_height(out.size() / out.dim(-1), length / 2) : 1;
  const auto routine = [](Inputs from, Outputs to, Workers& team) {
    transform_reals(from[0], to[0], team);
  };
  run_interruptibly(routine, in, out, in.rank() - 1, length / height, workers);
}

}  // namespace headrace::kernels
