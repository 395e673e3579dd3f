#include "agree.h"

namespace headrace::testing {
namespace {

using ir::Fn;
using ir::Value;
using ir::Values;

TEST(Products, CoverEveryRemainderAndBlock) {
  const std::vector<Shape> sizes = {{1, 70, 130},   {2, 33, 65},    {7, 5, 17}, {25, 2100, 49},
                                    {131, 64, 200}, {13, 2064, 21}, {300, 3, 9}};
  uint64_t seed = 0;
  for (const Shape& size : sizes) {
    const int64_t m = size[0], k = size[1], n = size[2];
    const DType dtype = m == 7 || m == 25 ? DType::F64 : DType::F32;
    EXPECT_TRUE(agrees(
        graph_of({{dtype, {m, k}}, {dtype, {k, n}}, {dtype, {n, k}}},
                 [&](ir::Graph& graph, const Values& p) {
                   return Values{ir::maximum(ir::dot(p[0], weights(graph, p[1].type())) +
                                                 weights(graph, {dtype, {n}}),
                                             0),
                                 ir::dot(p[0], p[1]), ir::dot(p[0], ir::transpose(p[2], {1, 0}))};
                 }),
        seed++));
  }
}

TEST(Products, ShareRowsOutAndFinishShortSumsInRegisters) {
  const ForcedThreads forced(3);
  uint64_t seed = 0;
  for (const Shape& size : std::vector<Shape>{
           {149, 16, 24}, {151, 24, 144}, {145, 9, 160}, {97, 300, 72}, {49, 1100, 96}}) {
    const int64_t m = size[0], k = size[1], n = size[2];
    EXPECT_TRUE(
        agrees(graph_of({f32({2, m, k}), f32({2, m, n})},
                        [&](ir::Graph& graph, const Values& p) {
                          const Value first = ir::dot(p[0], weights(graph, f32({2, k, n}))) * p[1];
                          return Values{ir::maximum(ir::dot(p[0], weights(graph, f32({2, k, n}))) +
                                                        ir::tanh(ir::reverse(first, {1})),
                                                    0)};
                        }),
               seed++));
  }
}

TEST(Products, SplitLongSums) {
  for (int64_t depth : {20000, 16411}) {
    EXPECT_TRUE(
        agrees(graph_of({f32({depth, 9}), f32({depth, 20})}, [](ir::Graph&, const Values& p) {
          return Values{ir::dot(ir::transpose(p[0], {1, 0}), p[1]), ir::reduce(Fn::Add, p[1], {0}),
                        ir::reduce_all(Fn::Max, p[0])};
        })));
  }
}

TEST(Sums, OfManyEqualTermsDoNotDrift) {
  for (const Shape& shape : {Shape{16001, 16}, Shape{3, 16001}}) {
    EXPECT_TRUE(agrees(graph_of({f32(shape)},
                                [&](ir::Graph&, const Values& p) {
                                  return Values{ir::reduce(Fn::Add, ir::maximum(p[0], 1.1),
                                                           {shape[0] > shape[1] ? 0 : 1})};
                                }),
                       0, 3e-6));
  }
}

TEST(Products, AttentionOnOneToken) {
  EXPECT_TRUE(agrees(graph_of({f32({2, 19, 24})}, [](ir::Graph& graph, const Values& p) {
    const Value x = ir::reshape(ir::dot(ir::reshape(p[0], {-1, 24}), weights(graph, f32({24, 24}))),
                                {2, 19, 3, 8});
    const Value heads = ir::reshape(ir::transpose(x, {0, 2, 1, 3}), {6, 19, 8});
    const Value scores = ir::dot(heads, ir::transpose(heads, {0, 2, 1})) * 0.1;
    const Value powers = ir::exp(scores - ir::reduce(Fn::Max, scores, {2}, true));
    const Value mixed = ir::dot(powers / ir::reduce(Fn::Add, powers, {2}, true), heads);
    const Value rows =
        ir::reshape(ir::transpose(ir::reshape(mixed, {2, 3, 19, 8}), {0, 2, 1, 3}), {-1, 24});
    const Value y = ir::reshape(ir::dot(rows, weights(graph, f32({24, 24}))), {2, 19, 24}) + p[0];
    return Values{ir::slice_axis(y - ir::reduce(Fn::Add, y, {2}, true) / 24, 1, 4, 1)};
  })));
}

TEST(Convolutions, AcrossTheBatchGiveAFilterGradient) {
  for (const Shape& image : {Shape{32, 15, 14, 32}, Shape{5, 16, 16, 24}, Shape{3, 6, 5, 2}}) {
    EXPECT_TRUE(agrees(graph_of({f32(image), f32({image[0], image[1], image[2] - 2, image[3] + 8})},
                                [](ir::Graph&, const Values& p) {
                                  return Values{ir::conv(ir::transpose(p[0], {3, 1, 2, 0}),
                                                         ir::transpose(p[1], {1, 2, 0, 3}),
                                                         {{1, 1}, {1, 1}, {1, 0}, {1, 0}})};
                                })));
  }
}

TEST(Convolutions, KeepExactZerosForAComparison) {
  EXPECT_TRUE(agrees(graph_of({f32({4, 5, 5, 32})}, [](ir::Graph& graph, const Values& p) {
    const Value image = ir::pad(p[0], {0, 6, 5, 0}, {0, 5, 6, 0}, 0);
    const Value y =
        ir::conv(image, weights(graph, f32({3, 3, 32, 32})), {{1, 1}, {1, 1}, {1, 1}, {1, 1}});
    return Values{ir::maximum(y, 0) > 0};
  })));
}

TEST(Convolutions, AgreeWithTheInterpreter) {
  struct Case {
    Shape input, filter;
    ir::ConvSpec spec;
  };
  const std::vector<Case> cases = {
      {{2, 9, 11, 3}, {3, 3, 3, 20}, {{2, 2}, {1, 1}, {0, 1}, {1, 1}}},
      {{1, 13, 14, 32}, {3, 3, 32, 48}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}},
      {{3, 18, 23, 64}, {3, 3, 64, 40}, {{1, 1}, {1, 1}, {0, 1}, {0, 1}}},
      {{24, 21, 18, 32}, {3, 3, 32, 32}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}},
      {{20, 11, 8, 32}, {3, 3, 32, 40}, {{1, 1}, {1, 1}, {2, 2}, {2, 2}}},
      {{48, 12, 11, 48}, {3, 3, 48, 32}, {{1, 1}, {1, 1}, {2, 2}, {1, 2}}},
      {{1, 10, 10, 24}, {3, 3, 1, 24}, {{2, 1}, {1, 2}, {1, 2}, {1, 2}, 24}},
      {{2, 8, 7, 5}, {2, 3, 1, 10}, {{1, 1}, {1, 1}, {0, 0}, {0, 0}, 5}},
      {{2, 17, 12}, {5, 4, 9}, {{1}, {2}, {4}, {4}, 3}},
      {{1, 4, 5, 6, 2}, {2, 2, 3, 2, 8}, {{1, 2, 1}, {1, 1, 1}, {1, 0, 1}, {0, 0, 1}}},
  };
  uint64_t seed = 0;
  for (const Case& one : cases) {
    EXPECT_TRUE(agrees(
        graph_of({f32(one.input), f32(one.filter)},
                 [&](ir::Graph& graph, const Values& p) {
                   const Value fixed = ir::conv(p[0], weights(graph, p[1].type()), one.spec);
                   return Values{ir::maximum(fixed + weights(graph, f32({fixed.dim(-1)})), 0),
                                 ir::conv(p[0], p[1], one.spec)};
                 }),
        seed++));
  }
}

}  // namespace
}  // namespace headrace::testing
