#include "tile/random.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/elements.h"
#include "base/error.h"
#include "harness.h"
#include "reference/primitives.h"

namespace headrace::codegen {
namespace {

using ir::Distribution;
using tile::Exprs;

constexpr uint64_t kKey = 0x908502C96D2F7FBA;
constexpr uint64_t kLow = ~uint64_t{0} - 10;  // So that the counter carries.
constexpr uint64_t kHigh = 0x1FFFFFFFF;

/// The stream's first values, by `draw_consecutive` and by `draw_at`.
std::vector<Tensor> draw(Isa isa, int lanes, Distribution distribution, DType dtype,
                         int64_t count) {
  return map_lanes(isa, lanes, {Tensor::zeros(DType::F32, {count})}, [&](const Exprs& x) {
    tile::Builder& b = *x[0].builder;
    const tile::Stream stream{distribution, dtype, b.literal_bits(DType::U64, kKey),
                              b.literal_bits(DType::U64, kLow), b.literal_bits(DType::U64, kHigh)};
    return Exprs{tile::draw_consecutive(stream, x[1], lanes),
                 tile::draw_at(stream, x[1] + b.lane_numbers(DType::I64, lanes))};
  });
}

TEST(Random, BitsAndUniformsAreExact) {
  for (DType dtype : {DType::U32, DType::U64, DType::F16, DType::BF16, DType::F32, DType::F64}) {
    const Distribution distribution = is_float(dtype) ? Distribution::Uniform : Distribution::Bits;
    const Tensor expected = reference::random(distribution, {dtype, {203}}, kKey, kLow, kHigh);
    for (int lanes : {4, 16}) {
      for (const Tensor& result : draw(native_isa(), lanes, distribution, dtype, 203)) {
        EXPECT_TRUE(identical(result, expected)) << name_of(dtype) << " x " << lanes;
      }
    }
  }
}

TEST(Random, NormalsAreWithinAFewUlp) {
  constexpr int64_t kCount = 200001;
  for (DType dtype : {DType::F32, DType::F64}) {
    const std::vector<double> expected =
        to_doubles(reference::random(Distribution::Normal, {dtype, {kCount}}, kKey, kLow, kHigh));
    for (Isa isa : {runnable_isas().front(), native_isa()}) {
      const std::vector<Tensor> results = draw(isa, 16, Distribution::Normal, dtype, kCount);
      EXPECT_TRUE(identical(results[0], results[1]));
      const std::vector<double> values = to_doubles(results[0]);
      // Without a fused multiply-add, a float32 angle may differ in its last bit.
      const double slack = dtype == DType::F32 && isa < Isa::Avx2 ? 3e-6 : 0;
      double worst = 0;
      for (size_t i = 0; i < values.size(); ++i) {
        if (std::fabs(values[i] - expected[i]) <= slack) continue;
        worst = std::max(worst, ulps(values[i], expected[i], dtype));
      }
      EXPECT_LE(worst, 5) << name_of(dtype) << " on " << name_of(isa);
    }
  }
}

}  // namespace
}  // namespace headrace::codegen
