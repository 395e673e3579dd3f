#include "kernels/arrays/complex_products.h"

#include <array>
#include <complex>
#include <vector>

#include "base/elements.h"
#include "base/shape.h"
#include "kernels/interrupts.h"

namespace headrace::kernels {
namespace {

using Single = std::complex<float>;
using Double = std::complex<double>;

// A row is multiplied in parts of this length, which threads can share.
constexpr int64_t kPartLength = 4096;

// The standard operator would also try to recover infinities from NaN.
template <class T>
std::complex<T> times(std::complex<T> a, std::complex<T> b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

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
        const std::complex<T> next = times({re[way], im[way]}, factors[i + way]);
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
void scatter(std::span<const int64_t> indices, const std::complex<T>* factors, bool divides,
             const Tensor& out, Workers& workers) {
  const int64_t rows = out.dim(0);
  const int64_t width = out.size() / rows;
  auto* values = out.data<std::complex<T>>();
  // Rows may repeat, so the threads divide the columns.
  const double cycles = (divides ? 20.0 : 2.0) * static_cast<double>(indices.size());
  workers.parallel_for(width, cycles, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    for (int64_t i = 0; i < std::ssize(indices); ++i) {
      pacer.advance(end - begin);
      if (indices[i] < 0 || indices[i] >= rows) continue;
      for (int64_t column = begin; column < end; ++column) {
        std::complex<T>& value = values[indices[i] * width + column];
        const std::complex<T> factor = factors[i * width + column];
        value = divides ? value / factor : times(value, factor);
      }
    }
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
  copy_elements(out, 0, x, 0, x.size());
  const std::span<const int64_t> rows = indices.values<int64_t>();
  if (x.dtype() == DType::C64) return scatter(rows, factors.data<Single>(), divides, out, workers);
  scatter(rows, factors.data<Double>(), divides, out, workers);
}

}  // namespace headrace::kernels
