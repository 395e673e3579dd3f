#include "tile/random.h"

#include <array>
#include <numbers>

#include "base/error.h"
#include "tile/elementary.h"

namespace headrace::tile {
namespace {

using ir::Distribution;

/// The four words of each lane's block, in the low halves of uint64 lanes whose high halves hold
/// anything. In that form a round is two widening multiplications, two shifts and no shuffle.
using Words = std::array<Expr, 4>;
/// Two values that are neighbours in the stream.
using Pair = std::array<Expr, 2>;

Expr bits_like(Expr x, uint64_t bits) { return x.builder->literal_bits(x.dtype(), bits); }
Expr shift_left(Expr x, int count) { return x.builder->apply(Fn::Shl, {x, bits_like(x, count)}); }
Expr shift_right(Expr x, int count) { return x.builder->apply(Fn::Shr, {x, bits_like(x, count)}); }
Expr low_half(Expr x) { return x & bits_like(x, 0xFFFFFFFF); }

/// Philox 4x32-10 of the blocks at the uint64 `offsets` from the stream's counter.
Words philox(const Stream& stream, Expr offsets) {
  Builder& b = *offsets.builder;
  const Expr low = stream.counter_low + offsets;
  const Expr high = stream.counter_high + b.cast(low < stream.counter_low, DType::U64);
  Words words = {low, shift_right(low, 32), high, shift_right(high, 32)};
  Expr key0 = stream.key;
  Expr key1 = shift_right(stream.key, 32);
  for (int round = 0; round < 10; ++round) {
    const Expr first = low_half(words[0]) * bits_like(low, 0xD2511F53);
    const Expr second = low_half(words[2]) * bits_like(low, 0xCD9E8D57);
    words = {shift_right(second, 32) ^ (words[1] ^ key0), second,
             shift_right(first, 32) ^ (words[3] ^ key1), first};
    key0 = key0 + bits_like(key0, 0x9E3779B9);
    key1 = key1 + bits_like(key1, 0xBB67AE85);
  }
  return words;
}

/// Lanes 0, `stride`, 2 `stride`, ... of `a` and `b` in turn.
Expr interleave(Expr a, Expr b, int stride = 1) {
  std::vector<int> pattern;
  for (int i = 0; i < a.lanes(); i += stride) {
    pattern.push_back(i);
    pattern.push_back(a.lanes() + i);
  }
  return a.builder->shuffle(a, b, std::move(pattern));
}

/// The 64 bits that two words give to a value of `dtype`.
Expr join(Expr first, Expr second, DType dtype) {
  if (dtype == DType::F64) std::swap(first, second);
  return low_half(first) | shift_left(second, 32);
}

/// The low bits become the fraction of a number in [1, 2), from which 1 is taken.
Expr uniform(Expr bits, DType dtype) {
  Builder& b = *bits.builder;
  if (dtype == DType::F64) {
    const Expr fraction = bits & bits_like(bits, (uint64_t{1} << 52) - 1);
    return b.bitcast(fraction | bits_like(bits, uint64_t{1023} << 52), dtype) - b.literal(dtype, 1);
  }
  if (dtype != DType::F32) bits = shift_left(bits, dtype == DType::F16 ? 13 : 16);
  const Expr fraction = bits & bits_like(bits, (1U << 23) - 1);
  const Expr one = b.literal(DType::F32, 1);
  return b.cast(b.bitcast(fraction | bits_like(bits, 127U << 23), DType::F32) - one, dtype);
}

Pair box_muller(Expr u, Expr v) {
  Builder& b = *u.builder;
  const auto number = [&](double value) { return b.literal(u.dtype(), value); };
  const Expr logarithm = elementary::log_of_positive(b.greater(u, number(1e-7)));
  const Expr radius = b.apply(Fn::Sqrt, {logarithm * number(-2)});
  // TensorFlow multiplies in float64 and rounds once. Near a zero of the sine, that bit counts.
  constexpr double kTurn = 2 * std::numbers::pi;
  const Expr angle = u.dtype() == DType::F64
                         ? v * number(kTurn)
                         : b.fma(v, number(kTurn), v * number(kTurn - static_cast<float>(kTurn)));
  const elementary::SinCos direction = elementary::sin_cos_within_turn(angle);
  return {direction.sin * radius, direction.cos * radius};
}

/// One value of a distribution that spends its bits on values one at a time.
Expr single_value(const Stream& stream, Expr bits) {
  if (stream.distribution == Distribution::Bits) return bits.builder->cast(bits, stream.dtype);
  return uniform(bits, stream.dtype);
}

Pair pair_of_values(const Stream& stream, Expr even, Expr odd) {
  const Pair pair = {single_value(stream, even), single_value(stream, odd)};
  return stream.distribution == Distribution::Normal ? box_muller(pair[0], pair[1]) : pair;
}

}  // namespace

int values_per_block(const Stream& stream) { return size_of(stream.dtype) == 8 ? 2 : 4; }

Expr draw_consecutive(const Stream& stream, Expr first, int lanes) {
  Builder& b = *first.builder;
  const int per_block = values_per_block(stream);
  HR_ASSERT(lanes > 0 && lanes % per_block == 0);
  const Expr start = b.cast(shift_right(first, per_block / 2), DType::U64);
  const Words words = philox(stream, start + b.lane_numbers(DType::U64, lanes / per_block));
  const auto pack = [&](Expr x, Expr y) {
    return interleave(b.bitcast(x, DType::U32), b.bitcast(y, DType::U32), 2);
  };
  const Pair bits = per_block == 4 ? Pair{pack(words[0], words[2]), pack(words[1], words[3])}
                                   : Pair{join(words[0], words[1], stream.dtype),
                                          join(words[2], words[3], stream.dtype)};
  const Pair values = pair_of_values(stream, bits[0], bits[1]);
  return interleave(values[0], values[1]);
}

Expr draw_at(const Stream& stream, Expr positions) {
  Builder& b = *positions.builder;
  const int per_block = values_per_block(stream);
  const Expr at = b.cast(positions, DType::U64);
  const Words words = philox(stream, shift_right(at, per_block / 2));
  const auto has_bit = [&](uint64_t bit) {
    return b.apply(Fn::Eq, {at & bits_like(at, bit), bits_like(at, bit)});
  };
  const auto word_of_pair = [&](int i) {
    return b.cast(b.select(has_bit(2), words[2 + i], words[i]), DType::U32);
  };
  const Pair bits = per_block == 4 ? Pair{word_of_pair(0), word_of_pair(1)}
                                   : Pair{join(words[0], words[1], stream.dtype),
                                          join(words[2], words[3], stream.dtype)};
  if (stream.distribution != Distribution::Normal) {
    return single_value(stream, b.select(has_bit(1), bits[1], bits[0]));
  }
  const Pair values = pair_of_values(stream, bits[0], bits[1]);
  return b.select(has_bit(1), values[1], values[0]);
}

}  // namespace headrace::tile
