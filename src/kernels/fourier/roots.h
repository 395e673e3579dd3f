#pragma once

#include <bit>
#include <complex>
#include <cstdint>
#include <numbers>
#include <vector>

namespace headrace::kernels {

/// The powers of exp(-2 pi i / order), from two tables of about the square root of that length.
class RootsOfUnity {
 public:
  explicit RootsOfUnity(int64_t order)
      : shift_(static_cast<int>(std::bit_width(static_cast<uint64_t>(order)) / 2)) {
    const auto root = [&](int64_t power) {
      const int64_t nearest = 2 * power > order ? power - order : power;
      return std::polar(
          1.0, -2 * std::numbers::pi * static_cast<double>(nearest) / static_cast<double>(order));
    };
    for (int64_t power = 0; power < int64_t{1} << shift_; ++power) fine_.push_back(root(power));
    for (int64_t power = 0; power < order; power += int64_t{1} << shift_)
      coarse_.push_back(root(power));
  }

  /// `power` is below the order.
  std::complex<double> operator[](int64_t power) const {
    const std::complex<double> a = coarse_[power >> shift_];
    const std::complex<double> b = fine_[power & ((int64_t{1} << shift_) - 1)];
    return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
  }

 private:
  int shift_;
  std::vector<std::complex<double>> coarse_;
  std::vector<std::complex<double>> fine_;
};

}  // namespace headrace::kernels
