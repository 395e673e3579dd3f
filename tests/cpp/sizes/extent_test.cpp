#include <gtest/gtest.h>

#include <random>

#include "engine/stages/size_pattern.h"

namespace headrace {
namespace {

/// The narrowing that `action` throws, applied to `extent`.
std::string after_narrowing(const std::function<void()>& action, const Extent& extent) {
  try {
    action();
  } catch (const Narrowing& narrowing) {
    return narrowed(extent, narrowing).text();
  }
  return "no narrowing";
}

TEST(Extents, SimplifyAsPolynomials) {
  Symbols symbols;
  const Extent n = symbols.symbol(0, 6);
  const Extent m = symbols.symbol(1, 7);
  EXPECT_TRUE(((n + 3) - n).is(3));
  EXPECT_TRUE(((n + 1) * (m - 2) * 4 / (m - 2)).is(4 * n + 4));
  EXPECT_TRUE(((2 * n + 3) / 4).is((n + 1) / 2));
  EXPECT_TRUE(ceil_div(n * m, m).is(n));
  EXPECT_TRUE(n * m >= n);
  EXPECT_FALSE(n + 1 == n);
  EXPECT_TRUE(symbols.guards().empty());
}

TEST(Extents, NarrowWhenTheyTurnOutEqualOrAreFixed) {
  Symbols symbols;
  const Extent n = symbols.symbol(0, 6);
  const Extent m = symbols.symbol(1, 12);
  EXPECT_EQ(after_narrowing([&] { EXPECT_TRUE(m == 2 * n); }, m + n), "3*s0");
  EXPECT_EQ(after_narrowing([&] { (n / 4).fixed(); }, m + n), "s1 + 6");
  EXPECT_EQ(after_narrowing([&] { EXPECT_TRUE(has_value(m % 4, 0)); }, m), "no narrowing");
}

/// An extent, and the same computation on numbers.
struct Expression {
  Extent extent;
  std::function<int64_t(const Shape&)> value;
};

Expression random_expression(std::mt19937_64& random, const Extents& leaves, int depth) {
  if (depth == 0) {
    const size_t which = random() % (leaves.size() + 1);
    if (which < leaves.size())
      return {leaves[which], [which](const Shape& at) { return at[which]; }};
    const int64_t number = static_cast<int64_t>(random() % 13) - 3;
    return {number, [number](const Shape&) { return number; }};
  }
  const Expression a = random_expression(random, leaves, depth - 1);
  const Expression b = random_expression(random, leaves, static_cast<int>(random() % depth));
  const auto both = [&](Extent extent, int64_t (*fn)(int64_t, int64_t)) {
    return Expression{std::move(extent),
                      [=](const Shape& at) { return fn(a.value(at), b.value(at)); }};
  };
  switch (random() % 5) {
    case 0: return both(a.extent + b.extent, [](int64_t x, int64_t y) { return x + y; });
    case 1: return both(a.extent - b.extent, [](int64_t x, int64_t y) { return x - y; });
    case 2: return both(a.extent * b.extent, [](int64_t x, int64_t y) { return x * y; });
    case 3:
      return both(lesser(a.extent, b.extent), [](int64_t x, int64_t y) { return std::min(x, y); });
    default:
      return both(a.extent / greater(b.extent, 1), [](int64_t x, int64_t y) {
        return static_cast<int64_t>(
            std::floor(static_cast<double>(x) / static_cast<double>(std::max<int64_t>(y, 1))));
      });
  }
}

TEST(Extents, AgreeWithIntegersAndGuardTheirAnswers) {
  std::mt19937_64 random(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto draw = [&] { return static_cast<int64_t>(1 + random() % 9); };
  int admitted = 0;
  for (int round = 0; round < 2000; ++round) {
    Symbols symbols;
    const Extents leaves = {symbols.symbol(0, draw()), symbols.symbol(1, draw())};
    const Expression a = random_expression(random, leaves, 3);
    const Expression b = random_expression(random, leaves, 2);
    const bool is_less = a.extent < b.extent;
    const engine::SizeCondition condition(leaves, symbols);
    SizeProgramWriter writer;
    const Size size = writer.size_of(a.extent);
    const SizeProgram program = writer.finish();
    ASSERT_TRUE(condition.admits(leaves.example()));
    for (int call = 0; call < 5; ++call) {
      const Shape at = {draw(), draw()};
      SizeProgram::Registers registers;
      ASSERT_TRUE(program.run(at, registers));
      ASSERT_EQ(size.in(registers.data()), a.value(at)) << a.extent.text();
      ASSERT_LE(a.extent.least().value_or(INT64_MIN), a.value(at)) << a.extent.text();
      ASSERT_EQ(condition.admits(at), (a.value(at) < b.value(at)) == is_less) << a.extent.text();
      admitted += condition.admits(at) ? 1 : 0;
    }
  }
  EXPECT_LT(admitted, 9500);
}

TEST(SizePattern, OpensWhatTheSignatureLeavesOpen) {
  const lower::BlockProgress start{.awaited = {-1}, .open_slots = {0, 1}};
  const std::vector<Tensor> given(2, Tensor::zeros(DType::F32, {1, 1}));
  const engine::SizePattern pattern(start, given, {Shape{-1, 128}, std::nullopt});
  const auto opened = [&](const Shape& sizes) {
    Symbols symbols;
    return pattern.extents(sizes, symbols).text();
  };
  EXPECT_EQ(opened({8, 128, 8, 16}), "[s0, 128, s2, s3]");
  EXPECT_EQ(opened({1, 128, 1, 16}), "[1, 128, 1, s3]");
  EXPECT_EQ(opened({1, 128, 4, 1}), "[s0, 128, s2, s3]");
  EXPECT_EQ(pattern.class_of(Shape{0, 128, 4, 1}), engine::SizeClass::SomeEmpty);
}

TEST(FoundSize, AnswersOnlyWhatHoldsForEveryValue) {
  Symbols symbols;
  const Extent n = symbols.found(symbols.new_definition(), 0);
  EXPECT_TRUE(n.may_be_zero());
  EXPECT_FALSE((n + 1).may_be_zero());
  EXPECT_TRUE(lesser(n, 5) <= 5);
  EXPECT_TRUE(n / 4 * 4 <= n);
  EXPECT_FALSE(shown_at_most(n, 1000));
  EXPECT_THROW(static_cast<void>(n == 0), Undecidable);
  EXPECT_THROW(n.fixed(), Undecidable);
  EXPECT_TRUE(symbols.guards().empty());
}

}  // namespace
}  // namespace headrace
