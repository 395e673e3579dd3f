// Cuts transforms into lines that fill the vectors and that threads can share. How depends on the
// shapes alone.

#include "kernels/fourier/fft.h"

#include <cmath>
#include <complex>
#include <cstdlib>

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

bool may_use_avx2() {
#ifdef __x86_64__
  const char* cap = std::getenv("HEADRACE_MAX_ISA");
  return (cap == nullptr || !std::string_view(cap).starts_with("sse")) &&
         __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return false;
#endif
}

void transform_lines(const Lines& lines, Workers& workers) {
  [[maybe_unused]] static const bool has_avx2 = may_use_avx2();
#ifdef __x86_64__
  if (has_avx2) return avx2::transform_lines(lines, workers);
#endif
  any_cpu::transform_lines(lines, workers);
}

bool has_single_precision(const Tensor& x) {
  return x.dtype() == DType::F32 || x.dtype() == DType::C64;
}

/// The height of the squarest matrix into which each of `rows` rows folds, if it is better
/// transformed as that. Otherwise 1.
int64_t folded_height(int64_t rows, int64_t length) {
  if (length < kShortestFolded || (2 * rows > kLanes && length <= kLongestInCache)) return 1;
  auto height = static_cast<int64_t>(std::sqrt(length));
  while (length % height != 0) --height;
  return 2 * height >= kLanes ? height : 1;
}

/// Transforms complex rows, which `rows` describes as one block. A row that folds into a matrix is
/// done by Bailey's four steps: transform the columns, twist, transpose, and transform the columns
/// again.
void transform_rows(const Lines& rows, Workers& workers) {
  const int64_t height = folded_height(rows.lines, rows.length);
  if (height == 1) return transform_lines(rows, workers);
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
    return transform_lines(rows, workers);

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
  int64_t rest = length;
  for (int64_t factor : {2, 3, 5, 7, 11}) {
    while (rest % factor == 0) rest /= factor;
  }
  // Other factors take a slower pass, or Bluestein's method with its longer transforms.
  const double passes = rest > 1 ? 8 : 2;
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
