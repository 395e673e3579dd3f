// Which parts of its operands a part of a node needs, and what the cost model makes of a CPU.

#include "agree.h"
#include "base/sizes/symbols.h"
#include "passes/cost_model.h"
#include "passes/parts.h"

namespace headrace::testing {
namespace {

using ir::Value;
using ir::Values;
using passes::axis_of;

std::optional<passes::Reaches> reaches(Value x, int dimension) {
  return passes::reaches_of(x.graph(), x.node(), axis_of(x.extents(), dimension));
}

TEST(Region, FollowsAWindow) {
  ir::Graph graph;
  const Value x = graph.add_param(f32({2, 20, 9, 3}));
  const Value y = ir::conv(x, weights(graph, f32({3, 3, 3, 4})), {{2, 1}, {2, 1}, {1, 1}, {2, 1}});
  const passes::Reaches rows = reaches(y, 1).value_or(passes::Reaches(2));
  const passes::Reach reach = rows[0].value_or(passes::Reach());
  EXPECT_TRUE(reach.axis == axis_of(x.extents(), 1));
  EXPECT_EQ(Shape({reach.step, reach.offset.fixed(), reach.span}), Shape({2, -1, 5}));
  EXPECT_FALSE(rows[1]);
  EXPECT_TRUE(passes::aligned_reaches_of(graph, y.node(), axis_of(y.extents(), 0)));
  EXPECT_FALSE(passes::aligned_reaches_of(graph, y.node(), axis_of(y.extents(), 1)));
  EXPECT_FALSE(reaches(y, 3));
}

TEST(Region, IsUnknownWherePositionsMix) {
  ir::Graph graph;
  const Value x = graph.add_param(f32({6, 4}));
  EXPECT_FALSE(reaches(ir::reverse(x, {0}), 0));
  EXPECT_FALSE(reaches(ir::concat({x, x}, 0), 0));
  EXPECT_FALSE(reaches(ir::pad(x, {0, 0}, {0, 0}, 0, {1, 0}), 0));
  EXPECT_TRUE(reaches(ir::concat({x, x}, 0), 1));
}

TEST(Region, TakesOpenExtentsButNotFoundOnes) {
  Symbols symbols;
  ir::Graph graph;
  const Value open = -graph.add_param(f32({symbols.symbol(0, 7), 4}));
  const Value found = -graph.add_param(f32({symbols.found(symbols.new_definition(), 0), 4}));
  EXPECT_TRUE(reaches(open, 0));
  EXPECT_FALSE(reaches(found, 1));
}

TEST(Parts, EqualTheSameRowsOfTheWhole) {
  const std::vector<std::function<Value(Value)>> cases = {
      [](Value x) { return ir::pad(x, {0, 3, 1, 0}, {0, 2, 0, 0}, 7); },
      [](Value x) { return ir::slice_axis(x, 1, 2, 5, 2) * 3; },
      [](Value x) { return ir::reduce(ir::Fn::Max, ir::windows(x, 1, {3}, {2}, {2}), {4}); },
      [](Value x) { return ir::reshape(-ir::reshape(x, {-1, 3}), x.extents()); },
      [](Value x) {
        return ir::conv(x, ir::broadcast_to(ir::scalar(x.graph(), DType::F32, 1), {4, 2, 3, 2}),
                        {{2, 1}, {1, 1}, {3, 1}, {2, 0}});
      },
  };
  for (const auto& whole_of : cases) {
    EXPECT_TRUE(agrees(graph_of({f32({2, 13, 5, 3})}, [&](ir::Graph& graph, const Values& p) {
      const Value whole = whole_of(ir::floor(p[0] * 8));
      passes::Cutter cutter([](Value) { return false; });
      Values parts;
      for (int64_t row = 0; row + 2 <= whole.dim(1); ++row) {
        const Value first = ir::integer(graph, DType::I64, row);
        parts.push_back(cutter.part(whole, {axis_of(whole.extents(), 1), first, 2}));
        ir::check(parts.back() == ir::slice_axis(whole, 1, row, 2), "the part differs");
      }
      return parts;
    })));
  }
}

TEST(CostModel, OverlapsLayersUnlessSharingKeepsTheirWeightsInCache) {
  const auto overlaps = [](int64_t units, int64_t batch, int threads, int64_t l2_bytes) {
    const std::vector<passes::Trip> layers(2, {{4 * units * units, 4, batch}});
    return passes::CostModel({.l2_bytes = l2_bytes}, threads).favours_overlap(layers, 100);
  };
  EXPECT_TRUE(overlaps(128, 1, 2, 512 << 10));
  EXPECT_TRUE(overlaps(128, 1, 16, 512 << 10));
  EXPECT_TRUE(overlaps(256, 1, 2, 2 << 20));
  EXPECT_FALSE(overlaps(256, 1, 4, 512 << 10));
  EXPECT_FALSE(overlaps(128, 64, 4, 512 << 10));
}

}  // namespace
}  // namespace headrace::testing
