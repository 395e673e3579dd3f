// The interpreter is the oracle of the other tests, so its own answers are written out here.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "base/elements.h"
#include "ir/build.h"
#include "reference/interpreter.h"

namespace headrace {
namespace {

using ir::Fn;
using ir::Value;
using Doubles = std::vector<double>;
using Strings = std::vector<std::string>;

constexpr int64_t kLowest32 = std::numeric_limits<int32_t>::lowest();

class Reference : public testing::Test {
 protected:
  template <class T>
  Value of(const std::vector<T>& values) {
    return ir::constant(graph, Tensor::of(values));
  }
  Value counting(const Shape& shape) {
    return reshape(ir::iota(graph, DType::F32, {element_count(shape)}), shape);
  }
  Value word(int64_t value) { return ir::integer(graph, DType::U64, value); }
  Tensor value(Value x) const { return reference::value_of(graph, x.id()); }
  Doubles doubles(Value x) const { return to_doubles(value(x)); }
  Shape ints(Value x) const { return to_ints(value(x)); }
  Strings strings(Value x) const {
    const Tensor result = value(x);
    return {result.values<std::string>().begin(), result.values<std::string>().end()};
  }

  ir::Graph graph;
  Workers workers;
};

TEST_F(Reference, IntegerArithmeticIsTotal) {
  const Value x = of<int32_t>({kLowest32, 7, -7, 5});
  const Value y = of<int32_t>({-1, 0, 2, 40});
  EXPECT_EQ(ints(x / y), (Shape{kLowest32, 0, -3, 0}));
  EXPECT_EQ(ints(rem(x, y)), (Shape{0, 0, -1, 5}));
  EXPECT_EQ(ints(x << y), (Shape{kLowest32, 7, -28, kLowest32}));
  EXPECT_EQ(ints(pow(of<int8_t>({3, 3, 2}), of<int8_t>({5, -1, 8}))), (Shape{-13, 1, 0}));
  EXPECT_EQ(ints(map(Fn::Popcount, {of<int8_t>({-1, 5})})), (Shape{8, 2}));
  EXPECT_EQ(ints(!of<bool>({true, false})), (Shape{0, 1}));
}

TEST_F(Reference, OnlyCastsToNarrowIntegersSaturate) {
  const Value x = of<float>({300, -1.9F, NAN, 3e9F});
  EXPECT_EQ(ints(cast(x, DType::U8)), (Shape{255, 0, 0, 255}));
  EXPECT_EQ(ints(cast(x, DType::I16)), (Shape{300, -1, 0, 32767}));
  EXPECT_EQ(ints(cast(x, DType::I32)), (Shape{300, -1, kLowest32, kLowest32}));
  EXPECT_EQ(ints(cast(x, DType::Bool)), (Shape{1, 1, 1, 1}));
  EXPECT_EQ(doubles(cast(of<float>({2049, 2051}), DType::F16)), (Doubles{2048, 2052}));
}

TEST_F(Reference, SumsAreWiderThanTheirTerms) {
  EXPECT_EQ(doubles(reduce_all(Fn::Add, of<float>({1e8F, 1, -1e8F}))), Doubles{1});
  EXPECT_TRUE(std::isnan(doubles(reduce_all(Fn::Max, of<float>({1, NAN, 2})))[0]));
}

TEST_F(Reference, MovesStrings) {
  const Value x = of<std::string>({"a", "b", "c"});
  const Value dash = ir::constant(graph, Tensor::scalar<std::string>("-"));
  EXPECT_EQ(strings(pad(reverse(x, {0}), {1}, {0}, dash, {1})),
            (Strings{"-", "c", "-", "b", "-", "a"}));
  EXPECT_EQ(strings(gather(x + dash, of<int32_t>({-5, 1, 9}), 0)), (Strings{"a-", "b-", "c-"}));
  EXPECT_EQ(strings(scatter(x, of<int32_t>({0, 7, 0}), x, Fn::None)), (Strings{"c", "b", "c"}));
}

TEST_F(Reference, ProductsAndConvolutions) {
  EXPECT_EQ(doubles(dot(counting({2, 3}), transpose(counting({2, 3}), {1, 0}))),
            (Doubles{5, 14, 14, 50}));
  // Two groups of one channel, a stride of 2, a dilation of 2, and one cell of padding in front.
  EXPECT_EQ(doubles(conv(counting({1, 4, 2}), counting({2, 1, 2}), {{2}, {2}, {1}, {0}, 2})),
            (Doubles{4, 9, 12, 24}));
}

TEST_F(Reference, PhiloxGivesTensorFlowsStreams) {
  const auto draw = [&](ir::Distribution distribution, DType dtype, int64_t key, int64_t high) {
    return random(distribution, {dtype, {2}}, word(key), word(0), word(high));
  };
  EXPECT_EQ(ints(draw(ir::Distribution::Bits, DType::U32, 0, 0)), (Shape{0x6627E8D5, 0xE169C58D}));
  EXPECT_NEAR(doubles(draw(ir::Distribution::Uniform, DType::F32, 1, 2))[1], 0.8575996, 1e-7);
  EXPECT_NEAR(doubles(draw(ir::Distribution::Normal, DType::F32, 1, 2))[1], 0.8397046, 1e-6);
}

TEST_F(Reference, RunsLoops) {
  const auto body = std::make_shared<ir::Graph>();
  const Value state = body->add_param({DType::I32, {}});
  const Value next = state * body->add_param({DType::I32, {}});
  body->add_result(next < 100);
  body->add_result(next);
  const Value start = graph.add_param({DType::I32, {}});
  graph.add_result(while_loop(start < 100, {start}, {start}, body)[0]);
  const auto from = [&](int32_t number) {
    return to_ints(reference::run(graph, std::vector{Tensor::scalar(number)}, workers)[0])[0];
  };
  EXPECT_EQ(from(3), 243);
  EXPECT_EQ(from(101), 101);
}

TEST_F(Reference, AFailedCheckNamesItsNode) {
  graph.set_origin(std::make_shared<ir::Origin>(ir::Origin{"guard", "Assert"}));
  check(graph.add_param({DType::Bool, {}}), "it is false");
  EXPECT_NO_THROW(reference::run(graph, std::vector{Tensor::scalar(true)}, workers));
  try {
    reference::run(graph, std::vector{Tensor::scalar(false)}, workers);
    FAIL() << "the check passed";
  } catch (const Error& error) {
    const std::string message = error.what();
    EXPECT_TRUE(message.ends_with("it is false") && message.find("guard") != std::string::npos);
  }
}

}  // namespace
}  // namespace headrace
