#include "kernels/signal/fft.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <kissfft/kissfft.hh>
#include <map>
#include <memory>
#include <numbers>

#include "base/dispatch.h"
#include "kernels/interrupts.h"

namespace headrace::kernels {
namespace {

using Complex = std::complex<double>;
using Row = std::vector<Complex>;

// KISS FFT is quadratic in each prime factor.
bool has_large_factor(int64_t length) {
  for (int64_t factor = 2; factor < 40; ++factor) {
    while (length % factor == 0) length /= factor;
  }
  return length > 1;
}

// A forward transform of one length, for one thread at a time.
class Plan {
 public:
  explicit Plan(int64_t length)
      : length_(length),
        padded_(has_large_factor(length) ? std::bit_ceil<size_t>(2 * length - 1) : length),
        kiss_(padded_, false) {
    if (padded_ != length_) prepare_chirp();
  }

  // `in` and `out` must not overlap.
  void run(const Complex* in, Complex* out) {
    if (padded_ == length_) {
      kiss_.transform(in, out);
      return;
    }
    // Bluestein's algorithm: a convolution with a chirp, by transforms of a power of two.
    std::fill(first_.begin(), first_.end(), Complex());
    for (size_t k = 0; k < length_; ++k) first_[k] = in[k] * chirp_[k];
    kiss_.transform(first_.data(), second_.data());
    for (size_t k = 0; k < padded_; ++k) first_[k] = std::conj(second_[k] * filter_[k]);
    kiss_.transform(first_.data(), second_.data());
    for (size_t k = 0; k < length_; ++k) out[k] = std::conj(second_[k]) * chirp_[k];
  }

  // Transforms 2 * length real numbers, held in pairs in `in`, into length + 1 frequencies.
  void run_real(const Complex* in, Complex* out) {
    for (size_t k = twiddles_.size(); k <= length_ / 2; ++k) twiddles_.push_back(half_turn(k));
    run(in, out);
    out[length_] = out[0];
    for (size_t k = 0; k <= length_ / 2; ++k) {
      const Complex mirror = std::conj(out[length_ - k]);
      const Complex even = (out[k] + mirror) * 0.5;
      const Complex odd = (out[k] - mirror) * Complex(0, -0.5) * twiddles_[k];
      out[length_ - k] = std::conj(even - odd);
      out[k] = even + odd;
    }
  }

 private:
  // exp(-i pi k / length)
  Complex half_turn(size_t k) const {
    return std::polar(1.0,
                      -std::numbers::pi * static_cast<double>(k) / static_cast<double>(length_));
  }

  void prepare_chirp() {
    for (Row* row : {&first_, &second_, &filter_}) row->resize(padded_);
    for (size_t k = 0; k < length_; ++k) {
      chirp_.push_back(half_turn(static_cast<size_t>(__uint128_t{k} * k % (length_ + length_))));
      first_[k] = first_[(padded_ - k) % padded_] =
          std::conj(chirp_[k]) / static_cast<double>(padded_);
    }
    kiss_.transform(first_.data(), filter_.data());
  }

  size_t length_;
  size_t padded_;
  kissfft<double> kiss_;
  Row twiddles_;
  Row chirp_;
  Row filter_;
  Row first_;
  Row second_;
};

// Each thread keeps a few short plans, since making one costs more than running it.
std::shared_ptr<Plan> plan_for(int64_t length) {
  constexpr int64_t kLongestKept = 1 << 14;
  constexpr size_t kMostKept = 8;
  thread_local std::map<int64_t, std::shared_ptr<Plan>> kept;
  if (length > kLongestKept) return std::make_shared<Plan>(length);
  if (!kept.contains(length)) {
    if (kept.size() == kMostKept) kept.clear();
    kept.emplace(length, std::make_shared<Plan>(length));
  }
  return kept.at(length);
}

// The inverse is the conjugate of the forward transform of the conjugate.
template <class T>
void complex_rows(const std::complex<T>* in, std::complex<T>* out, int64_t rows, int64_t length,
                  bool inverse, Pacer& pacer) {
  const auto plan = plan_for(length);
  const double sign = inverse ? -1 : 1;
  const double scale = inverse ? 1 / static_cast<double>(length) : 1;
  Row signal(length);
  Row spectrum(length);
  for (int64_t row = 0; row < rows; ++row, in += length) {
    pacer.advance(length);
    for (int64_t k = 0; k < length; ++k) signal[k] = {in[k].real(), sign * in[k].imag()};
    plan->run(signal.data(), spectrum.data());
    for (Complex z : spectrum) *out++ = std::complex<T>(Complex(z.real(), sign * z.imag()) * scale);
  }
}

template <class T>
void rows_from_real(const T* in, std::complex<T>* out, int64_t rows, int64_t length, Pacer& pacer) {
  const bool even = length % 2 == 0;
  const auto plan = plan_for(even ? length / 2 : length);
  Row signal(length);
  Row spectrum(length);
  for (int64_t row = 0; row < rows; ++row, in += length) {
    pacer.advance(length);
    if (even) {
      for (int64_t k = 0; k < length / 2; ++k) signal[k] = {in[2 * k], in[2 * k + 1]};
      plan->run_real(signal.data(), spectrum.data());
    } else {
      std::copy_n(in, length, signal.begin());
      plan->run(signal.data(), spectrum.data());
    }
    for (int64_t k = 0; k <= length / 2; ++k) *out++ = std::complex<T>(spectrum[k]);
  }
}

template <class T>
void rows_to_real(const std::complex<T>* in, T* out, int64_t rows, int64_t length, Pacer& pacer) {
  const auto plan = plan_for(length);
  const double scale = 1 / static_cast<double>(length);
  Row spectrum(length);
  Row signal(length);
  for (int64_t row = 0; row < rows; ++row, in += length / 2 + 1) {
    pacer.advance(length);
    for (int64_t k = 0; k < length; ++k) {
      spectrum[k] = k <= length / 2 ? std::conj(in[k]) : in[length - k];
    }
    plan->run(spectrum.data(), signal.data());
    for (Complex z : signal) *out++ = static_cast<T>(z.real() * scale);
  }
}

int64_t signal_length(const Tensor& in, const Tensor& out) {
  return is_complex(out.dtype()) ? in.dim(-1) : out.dim(-1);
}

double cycles_per_row(int64_t length) {
  return 5 * static_cast<double>(length) * std::log2(length + 1);
}

// Polls between rows.
void transform_in_parallel(const Tensor& in, const Tensor& out, bool inverse, Workers& workers) {
  const int64_t length = signal_length(in, out);
  const bool is_single = in.dtype() == DType::F32 || in.dtype() == DType::C64;
  const auto transform = [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    visit_float(is_single ? DType::F32 : DType::F64, [&]<class T>(std::type_identity<T>) {
      using Pair = std::complex<T>;
      const int64_t from = begin * in.dim(-1);
      const int64_t to = begin * out.dim(-1);
      const int64_t rows = end - begin;
      if (!is_complex(in.dtype())) {
        rows_from_real(in.data<T>() + from, out.data<Pair>() + to, rows, length, pacer);
      } else if (!is_complex(out.dtype())) {
        rows_to_real(in.data<Pair>() + from, out.data<T>() + to, rows, length, pacer);
      } else {
        complex_rows(in.data<Pair>() + from, out.data<Pair>() + to, rows, length, inverse, pacer);
      }
    });
  };
  workers.parallel_for(out.size() / out.dim(-1), cycles_per_row(length), transform);
}

}  // namespace

void transform_rows(const Tensor& in, const Tensor& out, bool inverse, Workers& workers) {
  if (out.size() == 0) return;
  const int64_t length = signal_length(in, out);
  HR_ASSERT(length > 0);
  require_room(length, 20 * sizeof(Complex));
  // KISS FFT cannot poll inside a row. Bluestein's method takes three transforms, up to four times
  // as long.
  const double cycles = cycles_per_row(length) * (has_large_factor(length) ? 12 : 1);
  if (cycles < kCyclesWorthAbandoning) {
    transform_in_parallel(in, out, inverse, workers);
    return;
  }
  // Each part is a run of rows, which share a plan.
  const int64_t rows = out.size() / out.dim(-1);
  const int64_t parts = std::min<int64_t>(rows, workers.threads());
  const auto routine = [inverse](Inputs from, Outputs to, Workers& own) {
    transform_in_parallel(from[0], to[0], inverse, own);
  };
  workers.parallel_for(parts, cycles, [&](int64_t begin, int64_t end) {
    const auto part_of = [&, first = begin * rows / parts](const Tensor& x) {
      const int64_t count = end * rows / parts - first;
      const int64_t width = x.dim(-1);
      return Tensors{elements_at(x, first * width, count * width).reshaped({count, width})};
    };
    Tensors results = part_of(out);
    run_abandonably(routine, part_of(in), results, workers);
  });
}

}  // namespace headrace::kernels
