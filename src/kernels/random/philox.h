#pragma once

// Philox 4x32-10 one block at a time, for samplers that cannot know how many numbers they need.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace headrace::kernels {

/// What one block of four words gives: four floats or two doubles.
template <class T>
using Batch = std::array<T, 16 / sizeof(T)>;

class Philox {
 public:
  Philox(uint64_t key, uint64_t counter_low, uint64_t counter_high)
      : key_(key), counter_(__uint128_t{counter_high} << 64 | counter_low) {}

  /// The stream that starts `blocks` later.
  Philox after(uint64_t blocks) const {
    Philox later = *this;
    later.counter_ += blocks;
    return later;
  }

  Batch<uint32_t> words() { return many_words<1>()[0]; }

  /// The next blocks. They are worked on side by side, so that none waits for its own products.
  template <size_t kCount>
  __attribute__((always_inline)) std::array<Batch<uint32_t>, kCount> many_words() {
    std::array<std::array<uint32_t, kCount>, 4> w{};
    for (size_t i = 0; i < kCount; ++i, ++counter_) {
      for (size_t part = 0; part < 4; ++part)
        w[part][i] = static_cast<uint32_t>(counter_ >> 32 * part);
    }
    auto key0 = static_cast<uint32_t>(key_);
    auto key1 = static_cast<uint32_t>(key_ >> 32);
    for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
      for (size_t i = 0; i < kCount; ++i) {
        const uint64_t a = uint64_t{0xD2511F53} * w[0][i];
        const uint64_t b = uint64_t{0xCD9E8D57} * w[2][i];
        w[0][i] = static_cast<uint32_t>(b >> 32) ^ w[1][i] ^ key0;
        w[2][i] = static_cast<uint32_t>(a >> 32) ^ w[3][i] ^ key1;
        w[1][i] = static_cast<uint32_t>(b);
        w[3][i] = static_cast<uint32_t>(a);
      }
    }
    std::array<Batch<uint32_t>, kCount> blocks{};
    for (size_t i = 0; i < kCount; ++i) blocks[i] = {w[0][i], w[1][i], w[2][i], w[3][i]};
    return blocks;
  }

  Batch<uint64_t> long_words() {
    const Batch<uint32_t> w = words();
    return {uint64_t{w[1]} << 32 | w[0], uint64_t{w[3]} << 32 | w[2]};
  }

  /// In [0, 1).
  template <class T>
  Batch<T> uniforms() {
    return as_uniforms<T>(words());
  }
  template <class T>
  Batch<T> normals() {
    return as_normals<T>(words());
  }

  template <class T>
  static Batch<T> as_uniforms(const Batch<uint32_t>& w) {
    Batch<T> values{};
    for (size_t i = 0; i < values.size(); ++i) {
      if constexpr (sizeof(T) == 4) {
        values[i] = static_cast<T>(w[i] & 0x7FFFFF) * 0x1p-23F;
      } else {
        values[i] = static_cast<T>(uint64_t{w[2 * i] & 0xFFFFF} << 32 | w[2 * i + 1]) * 0x1p-52;
      }
    }
    return values;
  }

  /// By Box and Muller's transform.
  template <class T>
  static Batch<T> as_normals(const Batch<uint32_t>& w) {
    Batch<T> values = as_uniforms<T>(w);
    for (size_t i = 0; i < values.size(); i += 2) {
      const T radius = std::sqrt(-2 * std::log(std::max(values[i], static_cast<T>(1e-7))));
      const auto angle = static_cast<T>(2 * std::numbers::pi * values[i + 1]);
      T sine = 0;
      T cosine = 0;
      if constexpr (sizeof(T) == 4) {
        ::sincosf(angle, &sine, &cosine);
      } else {
        ::sincos(angle, &sine, &cosine);
      }
      values[i] = sine * radius;
      values[i + 1] = cosine * radius;
    }
    return values;
  }

 private:
  uint64_t key_;
  __uint128_t counter_;
};

enum class Order : uint8_t { FirstToLast, LastToFirst };

/// Hands out the values of a stream's batches one at a time. Several may share a stream.
template <class T, class Stream = Philox>
class Draws {
 public:
  Draws(Stream& stream, Batch<T> (Stream::*refill)(), Order order = Order::FirstToLast)
      : stream_(&stream), refill_(refill), order_(order) {}

  T operator()() {
    if (left_ == 0) {
      batch_ = (stream_->*refill_)();
      left_ = batch_.size();
    }
    --left_;
    return batch_[order_ == Order::LastToFirst ? left_ : batch_.size() - 1 - left_];
  }

 private:
  Stream* stream_;
  Batch<T> (Stream::*refill_)();
  Order order_;
  Batch<T> batch_{};
  size_t left_ = 0;
};

}  // namespace headrace::kernels
