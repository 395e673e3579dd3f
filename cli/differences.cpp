#include "cli/differences.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "base/elements.h"

namespace headrace::cli {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<double> numbers_of(const Tensor& tensor) {
  if (!is_complex(tensor.dtype())) return to_doubles(tensor);
  const DType part = tensor.dtype() == DType::C64 ? DType::F32 : DType::F64;
  return to_doubles(Tensor::borrow(part, {2 * tensor.size()}, tensor.raw()));
}

Difference of_floats(const std::vector<double>& got, const std::vector<double>& original) {
  double largest = 0;
  double squares = 0;
  double ours = 0;
  double theirs = 0;
  double products = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const double a = got[i];
    const double b = original[i];
    if (!std::isfinite(a) || !std::isfinite(b)) {
      if (a == b || (std::isnan(a) && std::isnan(b))) continue;
      return {kInfinity, kInfinity, std::nullopt};
    }
    largest = std::max(largest, std::abs(a - b));
    squares += (a - b) * (a - b);
    ours += a * a;
    theirs += b * b;
    products += a * b;
  }
  if (squares == 0) return {0, 0, 1};
  if (ours == 0 || theirs == 0) return {theirs == 0 ? kInfinity : 1, largest, std::nullopt};
  return {std::sqrt(squares / theirs), largest, products / std::sqrt(ours) / std::sqrt(theirs)};
}

bool is_same_at(const Tensor& a, const Tensor& b, int64_t i) {
  if (a.dtype() == DType::String) return a.data<std::string>()[i] == b.data<std::string>()[i];
  const size_t size = size_of(a.dtype());
  const auto element = [&](const Tensor& x) {
    return static_cast<const char*>(x.raw()) + i * size;
  };
  return !is_plain(a.dtype()) || std::memcmp(element(a), element(b), size) == 0;
}

}  // namespace

Difference difference_of(const Tensor& got, const Tensor& original) {
  if (got.dtype() != original.dtype() || got.shape() != original.shape()) return {kInfinity};
  if (is_float(got.dtype()) || is_complex(got.dtype()))
    return of_floats(numbers_of(got), numbers_of(original));
  int64_t changed = 0;
  for (int64_t i = 0; i < got.size(); ++i) changed += is_same_at(got, original, i) ? 0 : 1;
  return {static_cast<double>(changed) / static_cast<double>(std::max<int64_t>(got.size(), 1))};
}

}  // namespace headrace::cli
