#include "kernels/arrays/complex_products.h"

#include <array>
#include <cmath>
#include <complex>
#include <vector>

#include "base/shape.h"
#include "kernels/interrupts.h"
#include "kernels/rows.h"
#include "kernels/vectors.h"

namespace headrace::kernels {
namespace {

using Single = std::complex<float>;
using Double = std::complex<double>;

// A row is multiplied in parts of this length, which threads can share.
constexpr int64_t kPartLength = 4096;

template <class T>
std::complex<T> product_of(const std::complex<T>* factors, int64_t count) {
  // Several products advance together, so that none waits for its last step.
  constexpr int64_t kWays = 8;
  std::complex<T> total = 1;
  int64_t i = 0;
  if (count >= 2 * kWays) {
    std::array<T, kWays> re{};
    std::array<T, kWays> im{};
    re.fill(1);
    for (; i + kWays <= count; i += kWays) {
      for (int64_t way = 0; way < kWays; ++way) {
        const std::complex<T> next = times<std::complex<T>>({re[way], im[way]}, factors[i + way]);
        re[way] = next.real();
        im[way] = next.imag();
      }
    }
    for (int64_t way = 0; way < kWays; ++way) total = times(total, {re[way], im[way]});
  }
  for (; i < count; ++i) total = times(total, factors[i]);
  return total;
}

template <class T>
void multiply(const std::complex<T>* x, int64_t length, std::span<std::complex<T>> out,
              Workers& workers) {
  const int64_t parts = std::max<int64_t>(ceil_div(length, kPartLength), 1);
  std::vector<std::complex<T>> partial(parts > 1 ? out.size() * parts : 0);
  const std::span<std::complex<T>> products = parts > 1 ? partial : out;
  const auto cycles = static_cast<double>(2 * std::min(length, kPartLength) + 10);
  workers.parallel_for(std::ssize(products), cycles, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t first = i % parts * kPartLength;
      products[i] =
          product_of(x + i / parts * length + first, std::min(kPartLength, length - first));
    }
  });
  if (parts > 1) multiply(partial.data(), parts, out, workers);
}

template <class T>
void multiply_down(const std::complex<T>* x, int64_t rows, std::span<std::complex<T>> out,
                   Workers& workers) {
  constexpr int64_t kStrip = 256;
  const int64_t width = std::ssize(out);
  const auto strips = [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kStrip; first < std::min(end * kStrip, width); first += kStrip) {
      const int64_t count = std::min(kStrip, width - first);
      // With the parts apart, the compiler uses vectors.
      std::array<T, kStrip> re{};
      std::array<T, kStrip> im{};
      re.fill(1);
      for (int64_t row = 0; row < rows; ++row) {
        const T* parts = reinterpret_cast<const T*>(x + row * width + first);
        for (int64_t i = 0; i < count; ++i) {
          const T next = re[i] * parts[2 * i] - im[i] * parts[2 * i + 1];
          im[i] = re[i] * parts[2 * i + 1] + im[i] * parts[2 * i];
          re[i] = next;
        }
      }
      for (int64_t i = 0; i < count; ++i) out[first + i] = {re[i], im[i]};
    }
  };
  workers.parallel_for(ceil_div(width, kStrip), static_cast<double>(2 * rows * kStrip), strips);
}

template <class T>
HR_INLINE inline void multiply_all(std::complex<T>* values, const std::complex<T>* factors,
                                   int64_t count) {
  T* __restrict x = reinterpret_cast<T*>(values);
  const T* __restrict y = reinterpret_cast<const T*>(factors);
  for (int64_t i = 0; i < count; ++i) {
    const T re = x[2 * i] * y[2 * i] - x[2 * i + 1] * y[2 * i + 1];
    x[2 * i + 1] = x[2 * i] * y[2 * i + 1] + x[2 * i + 1] * y[2 * i];
    x[2 * i] = re;
  }
}

HR_INLINE inline void divide_all(Double* values, const Double* divisors, int64_t count) {
  for (int64_t i = 0; i < count; ++i) values[i] /= divisors[i];
}

// In float64 the plain formula neither overflows nor vanishes. A divisor of zero or infinity is
// left to the standard operator.
HR_INLINE inline void divide_all(Single* values, const Single* divisors, int64_t count) {
  constexpr int64_t kStrip = 128;
  std::array<float, 2 * kStrip> quotients;
  for (int64_t first = 0; first < count; first += kStrip) {
    const int64_t length = std::min(kStrip, count - first);
    auto* x = reinterpret_cast<float*>(values + first);
    const auto* y = reinterpret_cast<const float*>(divisors + first);
    int failures = 0;
    for (int64_t i = 0; i < length; ++i) {
      const double re = y[2 * i];
      const double im = y[2 * i + 1];
      const double inverse = 1 / (re * re + im * im);
      quotients[2 * i] = static_cast<float>((x[2 * i] * re + x[2 * i + 1] * im) * inverse);
      quotients[2 * i + 1] = static_cast<float>((x[2 * i + 1] * re - x[2 * i] * im) * inverse);
      failures += inverse == 0 || std::isinf(inverse) ? 1 : 0;
    }
    for (int64_t i = 0; failures > 0 && i < length; ++i) {
      if (!std::isnan(quotients[2 * i]) && !std::isnan(quotients[2 * i + 1])) continue;
      const Single careful = values[first + i] / divisors[first + i];
      quotients[2 * i] = careful.real();
      quotients[2 * i + 1] = careful.imag();
    }
    std::copy_n(quotients.begin(), 2 * length, x);
  }
}

template <class T>
void scatter(std::span<const int64_t> indices, const std::complex<T>* factors, bool divides,
             const Tensor& out, Workers& workers) {
  const int64_t rows = out.dim(0);
  const int64_t width = out.size() / rows;
  auto* values = out.data<std::complex<T>>();
  // Rows may repeat, so each thread takes one run of the columns.
  constexpr int64_t kLeastRun = 16;
  const int64_t run = round_up(ceil_div(width, workers.threads()), kLeastRun);
  const double cycles = (divides ? 6.0 : 1.0) * static_cast<double>(indices.size() * run);
  workers.parallel_for(ceil_div(width, run), cycles, [&](int64_t begin, int64_t end) {
    const int64_t first = begin * run;
    const int64_t count = std::min(end * run, width) - first;
    Pacer pacer(workers);
    with_vectors([&](auto /*width*/) HR_INLINE {
      for (int64_t i = 0; i < std::ssize(indices); ++i) {
        pacer.advance(count);
        if (indices[i] < 0 || indices[i] >= rows) continue;
        if (divides) {
          divide_all(values + indices[i] * width + first, factors + i * width + first, count);
        } else {
          multiply_all(values + indices[i] * width + first, factors + i * width + first, count);
        }
      }
    });
  });
}

}  // namespace

void multiply_rows(const Tensor& x, const Tensor& out, Workers& workers) {
  if (out.size() == 0) return;
  const int64_t length = x.size() / out.size();
  if (x.dtype() == DType::C64)
    return multiply(x.data<Single>(), length, out.values<Single>(), workers);
  multiply(x.data<Double>(), length, out.values<Double>(), workers);
}

void multiply_columns(const Tensor& x, const Tensor& out, Workers& workers) {
  if (out.size() == 0) return;
  const int64_t rows = x.size() / out.size();
  if (x.dtype() == DType::C64)
    return multiply_down(x.data<Single>(), rows, out.values<Single>(), workers);
  multiply_down(x.data<Double>(), rows, out.values<Double>(), workers);
}

void scatter_factors(const Tensor& x, const Tensor& indices, const Tensor& factors, bool divides,
                     const Tensor& out, Workers& workers) {
  if (out.size() == 0) return;
  copy_all(out, x, workers);
  const std::span<const int64_t> rows = indices.values<int64_t>();
  if (x.dtype() == DType::C64) return scatter(rows, factors.data<Single>(), divides, out, workers);
  scatter(rows, factors.data<Double>(), divides, out, workers);
}

}  // namespace headrace::kernels
