#include "tile/math.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <limits>
#include <numbers>
#include <random>

#include "base/elements.h"
#include "base/error.h"
#include "harness.h"
#include "reference/primitives.h"

namespace headrace::codegen {
namespace {

using ir::Fn;
using tile::Exprs;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// HEADRACE_MATH_SAMPLES asks for a longer search, and prints the largest errors.
int samples() {
  const char* count = std::getenv("HEADRACE_MATH_SAMPLES");
  return count != nullptr ? std::atoi(count) : 4000;
}

void report(Fn fn, DType dtype, Isa isa, double worst) {
  if (std::getenv("HEADRACE_MATH_SAMPLES") == nullptr) return;
  fmt::print("{} {} {}: {:.2f} ulp\n", ir::name_of(fn), dtype, name_of(isa), worst);
}

Tensor tensor_of(const std::vector<double>& values, DType dtype) {
  return reference::convert(Tensor::of(values), dtype);
}

/// Ordinary numbers, numbers of every size, and those at which some function changes its ways.
Tensor arguments(DType dtype) {
  const bool single = dtype == DType::F32;
  std::vector<double> values = {0, 1, 2, 0.5, kInf, kNaN, 1e30, 12800, 12801, 1.6e6, 1.7e6};
  values.push_back(single ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max());
  values.push_back(single ? std::numeric_limits<float>::min() : std::numeric_limits<double>::min());
  values.insert(values.end(), {88.72283, 88.72284, 87.3, 709.782712893384, 709.782712893385, 708});
  std::mt19937_64 engine(1);
  const auto uniform = [&](double low, double high) {
    return std::uniform_real_distribution<double>(low, high)(engine);
  };
  for (int i = 0; i < samples(); ++i) {
    values.push_back(uniform(0, 2));
    values.push_back(uniform(0, single ? 10 : 28));
    values.push_back(std::exp2(uniform(-30, 22)));
    values.push_back(std::exp2(single ? uniform(-126, 128) : uniform(-1022, 1024)));
    values.push_back((single ? i % 8200 : i) * std::numbers::pi / 2);
  }
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  return tensor_of(values, dtype);
}

struct Bound {
  Fn fn;
  long double (*exact)(long double);
  double single;  ///< In ulp, as docs/numerics.md states them.
  double twice;
};

TEST(Math, FunctionsKeepTheirErrorBounds) {
  const std::vector<Bound> bounds = {
      {Fn::Exp, expl, 3, 2},      {Fn::Expm1, expm1l, 3, 3}, {Fn::Log, logl, 2, 2},
      {Fn::Log1p, log1pl, 3, 3},  {Fn::Sin, sinl, 4, 3},     {Fn::Cos, cosl, 4, 3},
      {Fn::Tanh, tanhl, 8, 4},    {Fn::Erf, erfl, 8, 3},     {Fn::Erfc, erfcl, 10, 12},
      {Fn::Tan, tanl, 6, 5},      {Fn::Asin, asinl, 3, 3},   {Fn::Acos, acosl, 2, 2},
      {Fn::Atan, atanl, 3, 2},    {Fn::Sinh, sinhl, 5, 4},   {Fn::Cosh, coshl, 5, 4},
      {Fn::Asinh, asinhl, 3, 3},  {Fn::Acosh, acoshl, 4, 4}, {Fn::Atanh, atanhl, 3, 3},
      {Fn::Lgamma, lgammal, 8, 8}};
  for (DType dtype : {DType::F32, DType::F64}) {
    const Tensor input = arguments(dtype);
    const std::vector<double> xs = to_doubles(input);
    for (const Bound& bound : bounds) {
      const std::vector<long double> exact = [&] {
        std::vector<long double> values(xs.size());
        std::transform(xs.begin(), xs.end(), values.begin(), bound.exact);
        return values;
      }();
      for (Isa isa : {runnable_isas().front(), native_isa()}) {
        const std::vector<double> ys = to_doubles(map_lanes(isa, 8, {input}, [&](const Exprs& x) {
          return Exprs{tile::compute(bound.fn, {x[0]})};
        })[0]);
        double worst = 0;
        double worst_x = 0;
        for (size_t i = 0; i < xs.size(); ++i) {
          double error = ulps(ys[i], exact[i], dtype);
          if (bound.fn == Fn::Erfc && isa < Isa::Avx2 && xs[i] > 0 && xs[i] < 30)
            error -= xs[i] * xs[i];
          // Left of zero, terms of up to 16 cancel.
          if (bound.fn == Fn::Lgamma && xs[i] < 0 && std::fabs(exact[i]) < 16)
            error = ulps(16 + std::fabs(ys[i] - static_cast<double>(exact[i])), 16, dtype);
          if (error > worst) worst_x = xs[i];
          worst = std::max(worst, error);
        }
        report(bound.fn, dtype, isa, worst);
        EXPECT_LE(worst, dtype == DType::F32 ? bound.single : bound.twice) << fmt::format(
            "{}({}) of {} on {}", ir::name_of(bound.fn), worst_x, dtype, name_of(isa));
      }
    }
  }
}

TEST(Math, SaturatingFunctionsReachOneAndStayWithinIt) {
  std::vector<double> values;
  for (double x = 3; x < 40; x += 0.002) values.push_back(x);
  for (DType dtype : {DType::F32, DType::F64}) {
    for (Isa isa : runnable_isas()) {
      for (const Tensor& result : map_lanes(isa, 8, {tensor_of(values, dtype)}, [](const Exprs& x) {
             return Exprs{tile::compute(Fn::Tanh, {x[0]}), tile::compute(Fn::Erf, {x[0]})};
           })) {
        const std::vector<double> ys = to_doubles(result);
        EXPECT_EQ(*std::max_element(ys.begin(), ys.end()), 1);
        EXPECT_EQ(ys.back(), 1);
      }
    }
  }
}

TEST(Math, PowerFollowsLibmAndIsExactWhereItCanBe) {
  for (DType dtype : {DType::F32, DType::F64}) {
    std::vector<double> bases;
    std::vector<double> exponents;
    const std::vector<double> special = {0, 1, 2, 3, 0.5, 2.5, 10, 1e30, 16777215, kInf, kNaN};
    for (double x : special) {
      for (double y : special) {
        bases.insert(bases.end(), {x, x, -x, -x});
        exponents.insert(exponents.end(), {y, -y, y, -y});
      }
    }
    const size_t first_exact = bases.size();
    for (int x = -15; x <= 15; ++x) {
      for (int y = 0; y <= (dtype == DType::F32 ? 6 : 13); ++y) {
        bases.push_back(x);
        exponents.push_back(y);
      }
    }
    const size_t end_of_exact = bases.size();
    std::mt19937_64 engine(2);
    std::uniform_real_distribution<double> unit(-1, 1);
    for (int i = 0; i < 4 * samples(); ++i) {
      bases.push_back(std::exp2(unit(engine) * std::array{0.001, 0.6, 3.0, 120.0}.at(i % 4)));
      exponents.push_back(unit(engine) * (dtype == DType::F32 ? 95 : 730) / std::log(bases.back()));
    }
    const std::vector<Tensor> inputs = {tensor_of(bases, dtype), tensor_of(exponents, dtype)};
    bases = to_doubles(inputs[0]);
    exponents = to_doubles(inputs[1]);
    for (Isa isa : {runnable_isas().front(), native_isa()}) {
      const std::vector<double> ys = to_doubles(map_lanes(isa, 4, inputs, [](const Exprs& x) {
        return Exprs{tile::compute(Fn::Pow, {x[0], x[1]})};
      })[0]);
      double worst = 0;
      for (size_t i = 0; i < ys.size(); ++i) {
        const double error = ulps(ys[i], powl(bases[i], exponents[i]), dtype);
        const double bound = i >= first_exact && i < end_of_exact ? 0 : dtype == DType::F32 ? 1 : 3;
        ASSERT_LE(error, bound) << fmt::format("{}^{} of {} on {} is {}", bases[i], exponents[i],
                                               dtype, name_of(isa), ys[i]);
        worst = std::max(worst, error);
      }
      report(Fn::Pow, dtype, isa, worst);
    }
  }
}

TEST(Math, FunctionsOfTwoArgumentsKeepTheirErrorBounds) {
  for (DType dtype : {DType::F32, DType::F64}) {
    const std::vector<double> xs = to_doubles(arguments(dtype));
    // Each argument meets a neighbour in the list, or a share of itself that is nearly whole.
    std::vector<double> ys(xs.size());
    for (size_t i = 0; i < xs.size(); ++i) {
      const double share = xs[i] / static_cast<double>(1 + i * i % (1 << i % 25));
      ys[i] = i % 3 == 0 && std::fabs(share) > 1e-37 ? share : xs[(i + i % 7) % xs.size()];
    }
    const std::vector<Tensor> inputs = {tensor_of(xs, dtype), tensor_of(ys, dtype)};
    ys = to_doubles(inputs[1]);
    for (Isa isa : {runnable_isas().front(), native_isa()}) {
      const std::vector<Tensor> results = map_lanes(isa, 8, inputs, [](const Exprs& x) {
        return Exprs{tile::compute(Fn::Atan2, {x[0], x[1]}), tile::compute(Fn::Rem, {x[0], x[1]})};
      });
      const std::vector<double> angles = to_doubles(results[0]);
      const std::vector<double> rests = to_doubles(results[1]);
      double worst = 0;
      for (size_t i = 0; i < xs.size(); ++i) {
        worst = std::max(worst, ulps(angles[i], atan2l(xs[i], ys[i]), dtype));
        ASSERT_EQ(ulps(rests[i], fmodl(xs[i], ys[i]), dtype), 0) << xs[i] << " mod " << ys[i];
      }
      report(Fn::Atan2, dtype, isa, worst);
      EXPECT_LE(worst, 3) << fmt::format("{} on {}", dtype, name_of(isa));
    }
  }
}

TEST(Math, ResultsDoNotDependOnTheNumberOfLanes) {
  const Tensor input = Tensor::of<float>({0.3F, -7, 1e9F, 2, 40000, -0.01F, 5});
  const auto all = [&](int lanes) {
    return map_lanes(native_isa(), lanes, {input}, [](const Exprs& x) {
      return Exprs{tile::compute(Fn::Sin, {x[0]}), tile::compute(Fn::Erfc, {x[0]})};
    });
  };
  const std::vector<Tensor> scalar = all(1);
  for (int lanes : {3, 32}) {
    const std::vector<Tensor> wide = all(lanes);
    for (size_t i = 0; i < wide.size(); ++i) EXPECT_TRUE(identical(wide[i], scalar[i])) << lanes;
  }
}

}  // namespace
}  // namespace headrace::codegen
