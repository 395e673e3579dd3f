// Work on images that spans several nodes or several pixels.

#include "agree.h"

namespace headrace::testing {
namespace {

using ir::Fn;
using ir::Value;
using ir::Values;

/// A convolution with a bias and a ReLU. `outputs` of zero makes it depthwise.
Value layer(Value x, int64_t window, int64_t outputs, int64_t stride = 1, int64_t dilation = 1) {
  const int64_t groups = outputs == 0 ? x.dim(3) : 1;
  const int64_t margin = (window - 1) * dilation;
  const Shape taps = {window, window, x.dim(3) / groups, std::max(outputs, groups)};
  const Value y = ir::conv(x, weights(x.graph(), f32(taps)),
                           {Shape(2, stride), Shape(2, dilation), Shape(2, margin / 2),
                            Shape(2, margin - margin / 2), groups});
  return ir::maximum(y + weights(x.graph(), f32({y.dim(3)})), 0);
}

Value max_pool(Value x) {
  const Value padded = ir::pad(x, {0, 1, 1, 0}, {0, 1, 1, 0}, -1);
  return ir::reduce(Fn::Max, ir::windows(padded, 1, {3, 3}, {2, 2}, {1, 1}), {4, 5});
}

bool has(const ir::GraphPtr& graph, const std::string& text) {
  return optimized(graph).find(text) != std::string::npos;
}

TEST(Layers, RunTogetherOnAFewRows) {
  const std::vector<std::pair<Shape, std::function<Value(Value)>>> cases = {
      {{1, 72, 79, 4}, [](Value x) { return layer(layer(layer(x, 1, 48), 3, 0), 1, 4) + x; }},
      {{3, 47, 60, 2}, [](Value x) { return layer(layer(layer(x, 1, 40), 4, 0, 2), 1, 5); }},
      {{2, 64, 90, 3}, [](Value x) { return layer(layer(x, 1, 24), 3, 0, 2, 2); }},
      {{2, 126, 130, 1}, [](Value x) { return max_pool(layer(x, 3, 36, 2)); }},
  };
  uint64_t seed = 0;
  for (const auto& one : cases) {
    const ir::GraphPtr graph = graph_of(
        {f32(one.first)}, [&](ir::Graph&, const Values& p) { return Values{one.second(p[0])}; });
    EXPECT_TRUE(ignores_threads(graph));
    const ForcedThreads forced(2);
    EXPECT_TRUE(has(graph, "= tiled")) << "case " << seed;
    EXPECT_TRUE(agrees(graph, seed++));
  }
}

TEST(Layers, StayWholeWhenAnImageIsReadElsewhere) {
  const ForcedThreads forced(2);
  const ir::GraphPtr graph = graph_of({f32({1, 72, 79, 4})}, [](ir::Graph&, const Values& p) {
    const Value wide = layer(p[0], 1, 48);
    return Values{layer(wide, 3, 0), wide};
  });
  EXPECT_FALSE(has(graph, "= tiled"));
}

TEST(Layers, SkipThePixelsThatAStrideSkips) {
  for (const bool is_read_whole : {false, true}) {
    const ir::GraphPtr graph = graph_of({f32({2, 13, 14, 6})}, [&](ir::Graph&, const Values& p) {
      const Value block = layer(layer(p[0], 3, 7), 1, 6) + p[0];
      return Values{layer(block, 1, 5, 3), layer(block, 1, 9, is_read_whole ? 2 : 3)};
    });
    EXPECT_EQ(has(graph, "float32[2, 13, 14, 7]"), is_read_whole);
    EXPECT_TRUE(agrees(graph));
  }
}

TEST(Layers, SkipPixelsBeforePaddingThatIsNeverRead) {
  EXPECT_TRUE(agrees(graph_of({f32({1, 9, 13, 4})}, [](ir::Graph& graph, const Values& p) {
    const auto halved = [&](Value x) {
      return ir::conv(x, weights(graph, f32({1, 1, 4, 4})), {{2, 2}, {1, 1}, {0, 0}, {1, 1}});
    };
    return Values{halved(halved(layer(p[0], 3, 4)))};
  })));
}

TEST(Windows, OfNeighbouringPixelsAreSummedTogether) {
  uint64_t seed = 0;
  for (const Shape& image : {Shape{1, 5, 14, 32}, Shape{2, 7, 7, 21}, Shape{1, 9, 24, 17}}) {
    EXPECT_TRUE(agrees(graph_of({f32(image)},
                                [](ir::Graph&, const Values& p) {
                                  return Values{layer(p[0], 3, 0), layer(p[0], 7, 0),
                                                layer(p[0], 5, 0, 2), max_pool(p[0])};
                                }),
                       seed++));
  }
}

TEST(Padding, OfFewChannelsRunsAcrossPixels) {
  uint64_t seed = 0;
  for (const Shape& image : {Shape{2, 5, 23, 3}, Shape{1, 4, 2, 7}, Shape{1, 3, 37, 1}}) {
    EXPECT_TRUE(agrees(graph_of({f32(image)},
                                [](ir::Graph&, const Values& p) {
                                  return Values{
                                      ir::pad(p[0], {0, 1, 3, 0}, {0, 2, 1, 0}, 5),
                                      ir::pad(p[0], {0, 0, 1, 0}, {1, 0, 2, 0}, 5, {0, 1, 1, 0})};
                                }),
                       seed++));
  }
}

}  // namespace
}  // namespace headrace::testing
