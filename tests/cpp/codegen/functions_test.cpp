// Every scalar function and cast, for every dtype, against the interpreter.

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/elements.h"
#include "base/error.h"
#include "harness.h"
#include "reference/primitives.h"
#include "tile/math.h"

namespace headrace::codegen {
namespace {

using ir::Fn;
using tile::Expr;
using tile::Exprs;

std::vector<DType> real_dtypes() {
  std::vector<DType> dtypes;
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

Tensor awkward_values(DType dtype) {
  if (is_float(dtype)) {
    const double inf = std::numeric_limits<double>::infinity();
    return reference::convert(Tensor::of<double>({0,           -0.0,
                                                  1,           -1,
                                                  0.5,         -1.5,
                                                  2.5,         3,
                                                  300.75,      -129,
                                                  65519,       65520,
                                                  0x1p31,      -0x1p31,
                                                  0x1p32,      3e9,
                                                  0x1p63,      1.2e19,
                                                  -0x1p63,     1e30,
                                                  1e-6,        1 + 0x1p-11 + 0x1p-30,
                                                  inf,         -inf,
                                                  std::nan("")}),
                              dtype);
  }
  const int64_t top = int64_t{1} << (8 * size_of(dtype) - 1);
  const auto highest = static_cast<int64_t>(static_cast<uint64_t>(top) - 1);
  return reference::convert(Tensor::of<int64_t>({0, 1, -1, 2, 3, -7, 8, 31, 33, 64, 100,
                                                 0x123456789ABCDEF, top, highest}),
                            dtype);
}

/// All pairs of the elements of `values`.
std::vector<Tensor> pairs_of(const Tensor& values) {
  const int64_t count = values.size();
  std::vector<Tensor> pairs = {Tensor::empty(values.dtype(), {count * count}),
                               Tensor::empty(values.dtype(), {count * count})};
  for (int64_t i = 0; i < count * count; ++i) {
    copy_elements(pairs[0], i, values, i / count, 1);
    copy_elements(pairs[1], i, values, i % count, 1);
  }
  return pairs;
}

/// Bit for bit, except that all NaNs are alike. With a `tolerance`, tiny results count as zero.
testing::AssertionResult agree(const Tensor& actual, const Tensor& expected, double tolerance = 0) {
  if (identical(actual, expected)) return testing::AssertionSuccess();
  const std::vector<double> a = to_doubles(actual);
  const std::vector<double> e = to_doubles(expected);
  for (size_t i = 0; i < a.size(); ++i) {
    const bool same = a[i] == e[i] && std::signbit(a[i]) == std::signbit(e[i]);
    const bool close =
        tolerance > 0 && std::fabs(a[i] - e[i]) <= tolerance * std::fabs(e[i]) + 2e-38;
    if (same || close || (std::isnan(a[i]) && std::isnan(e[i]))) continue;
    return testing::AssertionFailure() << "element " << i << " is " << a[i] << ", not " << e[i];
  }
  return is_float(actual.dtype()) ? testing::AssertionSuccess() : testing::AssertionFailure();
}

double tolerance_of(Fn fn, DType dtype, Isa isa) {
  const bool is_approximate = (fn >= Fn::Exp && fn <= Fn::Lgamma) ||
                              (fn >= Fn::Pow && fn <= Fn::NextAfter) ||
                              (isa == Isa::Neon && (fn == Fn::Min || fn == Fn::Max));
  if (!is_approximate || !is_float(dtype)) return 0;
  if (dtype == DType::F64) return 1e-14;
  return dtype == DType::F32 ? 2e-6 : 1e-2;
}

/// The native vectors for every dtype, and for some a scalar, an odd width or the oldest CPU.
std::vector<std::pair<Isa, int>> ways_for(DType dtype) {
  std::vector<std::pair<Isa, int>> ways = {{native_isa(), 8}};
  if (dtype == DType::I32 || dtype == DType::F32 || dtype == DType::F16 || dtype == DType::Bool) {
    ways.emplace_back(runnable_isas().front(), 4);
    ways.emplace_back(native_isa(), 1);
  }
  if (dtype == DType::U16 || dtype == DType::F64) ways.emplace_back(native_isa(), 3);
  if (dtype == DType::F32) ways.emplace_back(native_isa(), 32);
  return ways;
}

TEST(Functions, AgreeWithTheInterpreter) {
  for (DType dtype : real_dtypes()) {
    std::vector<Fn> fns;
    for (int i = 0; i < static_cast<int>(Fn::Select); ++i) {
      const auto fn = static_cast<Fn>(i);
      if (fn == Fn::Cast || fn == Fn::Bitcast || fn == Fn::Complex) continue;
      if (ir::accepts(fn, dtype)) fns.push_back(fn);
    }
    const std::vector<Tensor> inputs = pairs_of(awkward_values(dtype));
    for (const auto& [isa, lanes] : ways_for(dtype)) {
      const std::vector<Tensor> results = map_lanes(isa, lanes, inputs, [&](const Exprs& x) {
        Exprs values;
        for (Fn fn : fns)
          values.push_back(tile::compute(fn, {x.begin(), x.begin() + ir::arity_of(fn)}));
        return values;
      });
      for (size_t i = 0; i < fns.size(); ++i) {
        const Tensor expected = reference::map(
            fns[i], std::span(inputs).first(ir::arity_of(fns[i])), ir::result_of(fns[i], dtype));
        EXPECT_TRUE(agree(results[i], expected, tolerance_of(fns[i], dtype, isa)))
            << fmt::format("{} of {} x {} on {}", ir::name_of(fns[i]), dtype, lanes, name_of(isa));
      }
    }
  }
}

TEST(Functions, CastsAgreeWithTheInterpreter) {
  for (DType from : real_dtypes()) {
    const Tensor input = awkward_values(from);
    for (const auto& [isa, lanes] : ways_for(from)) {
      for (const Tensor& result : map_lanes(isa, lanes, {input}, [&](const Exprs& x) {
             Exprs values;
             for (DType to : real_dtypes()) values.push_back(x[0].builder->cast(x[0], to));
             return values;
           })) {
        EXPECT_TRUE(agree(result, reference::convert(input, result.dtype())))
            << fmt::format("{} to {} x {} on {}", from, result.dtype(), lanes, name_of(isa));
      }
    }
  }
}

// LLVM turns what a CPU lacks into calls of its runtime library, which the loader would refuse.
TEST(Functions, NeedNoLibraryOnAnyInstructionSet) {
  for (Isa isa : {Isa::Sse2, Isa::Avx512, Isa::Neon}) {
    for (DType dtype : real_dtypes()) {
      const int lanes = isa == Isa::Avx512 ? 16 : 4;
      tile::Builder b;
      const int in = b.add_buffer(dtype, tile::Access::Read);
      const Expr mask = b.lane_numbers(DType::I32, lanes) < b.setting(DType::I32, 1);
      const Exprs x = {b.load(in, b.index(0), lanes, mask), b.load(in, b.size(9), lanes)};
      const auto keep = [&](Expr y) {
        b.store(b.add_buffer(y.dtype(), tile::Access::Write), b.index(0), y);
      };
      for (DType to : real_dtypes()) keep(b.cast(x[0], to));
      for (Fn fn : {Fn::Abs, Fn::Floor, Fn::Round, Fn::Sqrt, Fn::Exp, Fn::Popcount, Fn::Mul,
                    Fn::Div, Fn::Rem, Fn::Max, Fn::Shr, Fn::Lt}) {
        if (ir::accepts(fn, dtype))
          keep(tile::compute(fn, {x.begin(), x.begin() + ir::arity_of(fn)}));
      }
      EXPECT_NO_THROW(code_for(b.finish("all", 1, 0), isa, false))
          << fmt::format("{} x {} on {}", dtype, lanes, name_of(isa));
    }
  }
}

TEST(Functions, EveryHalfSurvivesWideningAndRoundsToEven) {
  Tensor halves = Tensor::empty(DType::F16, {1 << 16});
  auto* bits = static_cast<uint16_t*>(halves.raw());
  std::iota(bits, bits + halves.size(), 0);
  const Tensor wide = reference::convert(halves, DType::F32);
  Tensor midpoints = wide.clone();
  const std::span<float> values = midpoints.values<float>();
  for (size_t i = 0; i + 1 < values.size(); ++i) values[i] = (values[i] + values[i + 1]) / 2;
  for (Isa isa : runnable_isas()) {
    const std::vector<Tensor> results = map_lanes(isa, 8, {halves, midpoints}, [](const Exprs& x) {
      tile::Builder& b = *x[0].builder;
      return Exprs{b.cast(x[0], DType::F32), b.cast(x[1], DType::F16), b.cast(x[1], DType::BF16)};
    });
    EXPECT_TRUE(agree(results[0], wide)) << name_of(isa);
    EXPECT_TRUE(agree(results[1], reference::convert(midpoints, DType::F16))) << name_of(isa);
    EXPECT_TRUE(agree(results[2], reference::convert(midpoints, DType::BF16))) << name_of(isa);
  }
}

TEST(Functions, ExtremaBesideALiteralKeepNaN) {
  const Tensor input = awkward_values(DType::F32);
  for (double bound : {0.0, 6.0, std::nan("")}) {
    const Tensor filled = Tensor::of(std::vector(input.size(), static_cast<float>(bound)));
    const std::vector<Tensor> results = map_lanes(native_isa(), 8, {input}, [&](const Exprs& x) {
      const Expr literal = x[0].builder->literal(DType::F32, bound);
      return Exprs{tile::compute(Fn::Max, {x[0], literal}),
                   tile::compute(Fn::Min, {literal, x[0]})};
    });
    const double tolerance = tolerance_of(Fn::Max, DType::F32, native_isa());
    EXPECT_TRUE(agree(results[0], reference::map(Fn::Max, std::vector{input, filled}, DType::F32),
                      tolerance));
    EXPECT_TRUE(agree(results[1], reference::map(Fn::Min, std::vector{filled, input}, DType::F32),
                      tolerance));
  }
}

TEST(Functions, ProductsAreNotFusedWithSums) {
  const Tensor input = Tensor::of<float>({1 + 0x1p-12F});
  const std::vector<Tensor> results = map_lanes(native_isa(), 8, {input}, [](const Exprs& x) {
    const Expr offset = x[0].builder->literal(DType::F32, -1 - 0x1p-11);
    return Exprs{x[0] * x[0] + offset, x[0].builder->fma(x[0], x[0], offset)};
  });
  EXPECT_EQ(*results[0].data<float>(), 0);
  EXPECT_EQ(*results[1].data<float>(), native_isa() >= Isa::Avx2 ? 0x1p-24F : 0);
}

}  // namespace
}  // namespace headrace::codegen
