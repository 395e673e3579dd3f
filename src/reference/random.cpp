#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "base/dispatch.h"
#include "reference/primitives.h"

namespace headrace::reference {
namespace {

/// The words of Philox 4x32-10, one at a time.
class Philox {
 public:
  Philox(uint64_t key, uint64_t low, uint64_t high) : key_(key), low_(low), high_(high) {}

  uint32_t word() {
    if (used_ == block_.size()) next_block();
    return block_[used_++];
  }

  /// In [0, 1), from the low `bits` of one word, or of two for more than 32.
  double fraction(int bits) {
    uint64_t value = word();
    if (bits > 32) value = value << 32 | word();
    const uint64_t one = uint64_t{1} << bits;
    return static_cast<double>(value & (one - 1)) / static_cast<double>(one);
  }

 private:
  static uint32_t low_half(uint64_t x) { return static_cast<uint32_t>(x); }
  static uint32_t high_half(uint64_t x) { return static_cast<uint32_t>(x >> 32); }

  void next_block() {
    block_ = {low_half(low_), high_half(low_), low_half(high_), high_half(high_)};
    uint32_t k0 = low_half(key_);
    uint32_t k1 = high_half(key_);
    for (int round = 0; round < 10; ++round, k0 += 0x9E3779B9, k1 += 0xBB67AE85) {
      const uint64_t a = uint64_t{0xD2511F53} * block_[0];
      const uint64_t b = uint64_t{0xCD9E8D57} * block_[2];
      block_ = {high_half(b) ^ block_[1] ^ k0, low_half(b), high_half(a) ^ block_[3] ^ k1,
                low_half(a)};
    }
    used_ = 0;
    if (++low_ == 0) ++high_;
  }

  uint64_t key_;
  uint64_t low_;
  uint64_t high_;
  std::array<uint32_t, 4> block_ = {};
  size_t used_ = 4;
};

int mantissa_bits(DType dtype) {
  switch (dtype) {
    case DType::BF16: return 7;
    case DType::F16: return 10;
    case DType::F32: return 23;
    default: return 52;
  }
}

Tensor draw_bits(Philox& stream, const ir::Type& type) {
  const Tensor result = Tensor::empty(DType::U64, type.shape.fixed());
  for (uint64_t& value : result.values<uint64_t>()) {
    value = stream.word();
    if (size_of(type.dtype) == 8) value |= uint64_t{stream.word()} << 32;
  }
  return convert(result, type.dtype);
}

Tensor draw_uniform(Philox& stream, const ir::Type& type) {
  const Tensor result = Tensor::empty(DType::F64, type.shape.fixed());
  for (double& value : result.values<double>()) value = stream.fraction(mantissa_bits(type.dtype));
  return convert(result, type.dtype);
}

Tensor draw_normal(Philox& stream, const ir::Type& type) {
  Tensor result = Tensor::empty(type.dtype, type.shape.fixed());
  const int bits = mantissa_bits(type.dtype);
  visit_float(type.dtype, [&]<class T>(std::type_identity<T>) {
    const std::span<T> out = result.values<T>();
    for (size_t i = 0; i < out.size(); i += 2) {
      const auto u = static_cast<T>(std::max(stream.fraction(bits), 1e-7));
      const auto angle = static_cast<T>(2 * std::numbers::pi * stream.fraction(bits));
      const T radius = std::sqrt(-2 * std::log(u));
      out[i] = radius * std::sin(angle);
      if (i + 1 < out.size()) out[i + 1] = radius * std::cos(angle);
    }
  });
  return result;
}

}  // namespace

Tensor random(ir::Distribution distribution, const ir::Type& type, uint64_t key,
              uint64_t counter_low, uint64_t counter_high) {
  Philox stream(key, counter_low, counter_high);
  if (distribution == ir::Distribution::Bits) return draw_bits(stream, type);
  if (distribution == ir::Distribution::Uniform) return draw_uniform(stream, type);
  return draw_normal(stream, type);
}

}  // namespace headrace::reference
