#include "base/elements.h"

#include <cstring>

#include "base/dispatch.h"
#include "base/hash.h"
#include "base/object.h"

namespace headrace {
namespace {

template <class T>
constexpr bool kIsShortFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.raw()), tensor.bytes()};
}

}  // namespace

std::vector<int64_t> to_ints(const Tensor& tensor) {
  const auto read = [&]<class T>(std::type_identity<T>) {
    return std::vector<int64_t>(tensor.data<T>(), tensor.data<T>() + tensor.size());
  };
  if (tensor.dtype() == DType::Bool) return read(std::type_identity<bool>{});
  return visit_integer(tensor.dtype(), read);
}

std::vector<double> to_doubles(const Tensor& tensor) {
  std::vector<double> result;
  result.reserve(tensor.size());
  visit_real(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    using Wide = std::conditional_t<kIsShortFloat<T>, float, double>;
    for (T value : tensor.values<T>()) result.push_back(static_cast<Wide>(value));
  });
  return result;
}

Tensor scalar_of(DType dtype, double value) {
  if (dtype == DType::Bool) return Tensor::scalar(value != 0);
  if (dtype == DType::F16) return Tensor::scalar(Half(static_cast<float>(value)));
  if (dtype == DType::BF16) return Tensor::scalar(BFloat16(static_cast<float>(value)));
  if (is_integer(dtype)) {
    require(value >= -0x1p63 && value < 0x1p63, "{} does not fit dtype {}", value, dtype);
    return integer_scalar_of(dtype, static_cast<int64_t>(value));
  }
  return visit_field(dtype, [&]<class T>(std::type_identity<T>) {
    return Tensor::scalar(T(static_cast<decltype(std::abs(T{}))>(value)));
  });
}

Tensor integer_scalar_of(DType dtype, int64_t value) {
  if (!is_integer(dtype)) return scalar_of(dtype, static_cast<double>(value));
  return visit_integer(
      dtype, [&]<class T>(std::type_identity<T>) { return Tensor::scalar(static_cast<T>(value)); });
}

void copy_elements(const Tensor& to, int64_t to_offset, const Tensor& from, int64_t from_offset,
                   int64_t count) {
  HR_ASSERT(to.dtype() == from.dtype() && count >= 0 && to_offset >= 0 && from_offset >= 0);
  HR_ASSERT(to_offset + count <= to.size() && from_offset + count <= from.size());
  if (count == 0) return;
  if (is_plain(to.dtype())) {
    const size_t width = size_of(to.dtype());
    std::memmove(static_cast<char*>(to.raw()) + to_offset * width,
                 static_cast<const char*>(from.raw()) + from_offset * width, count * width);
  } else if (to.dtype() == DType::String) {
    std::copy_n(from.data<std::string>() + from_offset, count, to.data<std::string>() + to_offset);
  } else {
    std::copy_n(objects_of(from).begin() + from_offset, count, objects_of(to).begin() + to_offset);
  }
}

bool identical(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  if (is_plain(a.dtype())) return bytes_of(a) == bytes_of(b);
  if (a.dtype() == DType::String) {
    return std::ranges::equal(a.values<std::string>(), b.values<std::string>());
  }
  return std::ranges::equal(objects_of(a), objects_of(b));
}

uint64_t content_hash(const Tensor& tensor) {
  uint64_t hash = hash_mix(static_cast<uint64_t>(tensor.dtype()), tensor.shape());
  const std::hash<std::string_view> of_text;
  if (is_plain(tensor.dtype())) return hash_mix(hash, of_text(bytes_of(tensor)));
  if (tensor.dtype() == DType::String) {
    for (const std::string& text : tensor.values<std::string>())
      hash = hash_mix(hash, of_text(text));
  } else {
    for (const ObjectPtr& object : objects_of(tensor))
      hash = hash_mix(hash, std::hash<ObjectPtr>{}(object));
  }
  return hash;
}

}  // namespace headrace
