#include <sstream>

#include "agree.h"
#include "base/elements.h"
#include "engine/compiler.h"
#include "runtime/pool.h"

namespace headrace::testing {
namespace {

using ir::Fn;
using ir::Value;
using ir::Values;

constexpr int kSteps = 5;

/// `step` takes the counter and the state followed by the invariants, and gives the next state.
Values repeat(Values state, const Values& invariants,
              const std::function<Values(Value, const Values&)>& step, int steps = kSteps) {
  ir::Graph& graph = state[0].graph();
  state.insert(state.begin(), ir::integer(graph, DType::I32, 0));
  std::vector<ir::Type> types;
  for (const Values& list : {state, invariants}) {
    for (Value x : list) types.push_back(x.type());
  }
  const ir::GraphPtr body = graph_of(types, [&](ir::Graph&, const Values& p) {
    Values next = step(p[0], {p.begin() + 1, p.end()});
    next.insert(next.begin(), {p[0] + 1 < steps, p[0] + 1});
    return next;
  });
  const Values last =
      ir::while_loop(ir::scalar(graph, DType::Bool, 1), state, invariants, body, steps);
  return {last.begin() + 1, last.end()};
}

Value noise(Value seed, const Shape& shape) {
  const Value key = ir::cast(seed, DType::U64);
  return ir::random(ir::Distribution::Normal, f32(shape), key, key, key);
}

Value row(Value table, Value i) { return ir::squeeze(ir::dynamic_slice(table, 0, i, 1), 0); }

bool is_tiled(const ir::GraphPtr& graph) {
  return optimized(graph).find("= tiled") != std::string::npos;
}

TEST(Loops, TileIndependentPaths) {
  for (int64_t paths : {2048, 1031}) {
    const ir::GraphPtr graph = graph_of(
        {f32({paths, 3}), f32({3, 3}), f32({kSteps}), f32({})},
        [&](ir::Graph& outer, const Values& p) {
          const Values start = {p[0], ir::zeros(outer, f32({kSteps, paths, 3})), p[3], p[3]};
          return repeat(start, {p[1], p[2]}, [&](Value i, const Values& s) {
            const Value level = s[0] * s[3] + ir::dot(noise(i, {paths, 3}), s[4]) * row(s[5], i);
            return Values{level, ir::dynamic_update(s[1], ir::expand_dims(level, 0), 0, i),
                          s[2] + ir::reduce_all(Fn::Add, level * level) / paths + 1, s[3] * 0.9};
          });
        });
    EXPECT_TRUE(is_tiled(graph));
    EXPECT_TRUE(agrees(graph));
  }
}

TEST(Loops, KeepPathsTogetherWhenTheyMix) {
  const ir::GraphPtr graph = graph_of({f32({3000})}, [](ir::Graph&, const Values& p) {
    return repeat(p, {}, [](Value, const Values& s) {
      return Values{ir::tanh(s[0] - ir::reduce_all(Fn::Add, s[0]) / 3000)};
    });
  });
  const ir::GraphPtr shifted = graph_of({f32({3000})}, [](ir::Graph&, const Values& p) {
    return repeat(
        p, {}, [](Value, const Values& s) { return Values{s[0] * 0.5 + ir::reverse(s[0], {0})}; });
  });
  for (const ir::GraphPtr& one : {graph, shifted}) {
    EXPECT_FALSE(is_tiled(one));
    EXPECT_TRUE(agrees(one));
  }
}

TEST(Loops, DrawMirroredNumbersWhereTheyAreRead) {
  const ir::GraphPtr graph =
      graph_of({f32({28000}), {DType::I32, {}}}, [](ir::Graph&, const Values& p) {
        const Value half = noise(p[1], {14000, kSteps});
        const Value all = ir::transpose(ir::concat({half, -half}, 0), {1, 0});
        return repeat({p[0]}, {all},
                      [](Value i, const Values& s) { return Values{s[0] + row(s[1], i)}; });
      });
  const std::string text = optimized(graph);
  EXPECT_GT(text.find("= random"), text.find("= tiled"));
  EXPECT_TRUE(is_tiled(graph));
  EXPECT_TRUE(agrees(graph));
}

TEST(Draws, JoinInTheMiddleOfAVector) {
  EXPECT_TRUE(agrees(graph_of({{DType::I32, {}}}, [](ir::Graph&, const Values& p) {
    const Value half = noise(p[0], {27, 4});
    return Values{ir::concat({half, -noise(p[0] + 1, {27, 4})}, 0) * 2,
                  ir::pad(noise(p[0], {100}), {12}, {3}, 0)};
  })));
}

TEST(Loops, SwapStatesAndProjectInputsAhead) {
  EXPECT_TRUE(agrees(graph_of(
      {f32({2, 8}), f32({2, 8}), f32({kSteps, 2, 5}), f32({5, 8}), f32({8, 8})},
      [](ir::Graph&, const Values& p) {
        return repeat({p[0], p[1], p[0]}, {p[2], p[3], p[4]}, [](Value i, const Values& s) {
          const Value next =
              ir::tanh(ir::dot(row(s[3], i), s[4]) + ir::dot(s[0], ir::transpose(s[5], {1, 0})));
          return Values{s[1], s[0], next + s[2]};
        });
      })));
}

/// A recurrent layer over [steps, batch, width]. Gives its last state and all of them.
Values recur(Value inputs) {
  ir::Graph& graph = inputs.graph();
  const Values start = {ir::zeros(graph, f32({inputs.dim(1), 96})),
                        ir::zeros(graph, inputs.type())};
  return repeat(
      start, {inputs},
      [](Value i, const Values& s) {
        const auto layer = [&](Value x) { return ir::dot(x, weights(i.graph(), f32({96, 96}))); };
        const Value next = ir::tanh((layer(row(s[2], i)) + layer(s[0])) * 0.1);
        return Values{next, ir::dynamic_update(s[1], ir::expand_dims(next, 0), 0, i)};
      },
      static_cast<int>(inputs.dim(0)));
}

int outer_loops(const ir::GraphPtr& graph) {
  std::istringstream text(optimized(graph));
  int count = 0;
  for (std::string line; std::getline(text, line);)
    count += line.starts_with('%') && line.find("= while") != std::string::npos ? 1 : 0;
  return count;
}

TEST(Loops, OverlapWhenEachFeedsTheNextRowByRow) {
  for (int64_t batch : {1, 3}) {
    const ir::GraphPtr graph = graph_of({f32({19, batch, 96})}, [](ir::Graph&, const Values& p) {
      const Values first = recur(p[0]);
      const Value between = first[0] * 2;
      const Values second = recur(first[1] * 0.5 + p[0]);
      const Values third = recur(second[1] + first[1]);
      return Values{between, second[1], third[0]};
    });
    EXPECT_TRUE(ignores_threads(graph));
    const ForcedThreads forced(2);
    EXPECT_EQ(outer_loops(graph), 1);
    EXPECT_TRUE(agrees(graph, batch));
  }
}

TEST(Loops, WaitWhenALaterOneNeedsMoreThanARow) {
  const ForcedThreads forced(2);
  const std::vector<std::function<Value(const Values&)>> links = {
      [](const Values& first) { return ir::reverse(first[1], {0}); },
      [](const Values& first) { return first[1] + first[0]; },
      [](const Values& first) { return first[1] - ir::reduce(Fn::Max, first[1], {0}); }};
  for (const auto& link : links) {
    const ir::GraphPtr graph = graph_of(
        {f32({16, 1, 96})}, [&](ir::Graph&, const Values& p) { return recur(link(recur(p[0]))); });
    EXPECT_EQ(outer_loops(graph), 2);
  }
}

TEST(Loops, WorkOutCountersAndTheirChecks) {
  const ir::GraphPtr graph = graph_of({f32({4})}, [](ir::Graph& outer, const Values& p) {
    const Value three = ir::integer(outer, DType::I32, 3);
    return repeat({three, three, three, ir::zeros(outer, f32({kSteps, 4}))}, p,
                  [](Value i, const Values& s) {
                    ir::check(i < kSteps && s[0] >= -1, "out of range");
                    return Values{s[0] - 1, s[1] + i, ir::select(s[0] < 1, s[2] + 2, s[2]),
                                  ir::dynamic_update(s[3], ir::expand_dims(s[4], 0), 0, i)};
                  });
  });
  EXPECT_EQ(optimized(graph).find("check"), std::string::npos);
  EXPECT_EQ(optimized(graph).find("dynamic_update"), std::string::npos);
  EXPECT_TRUE(agrees(graph));
}

TEST(Variables, StayAsTheyWereAfterAFailedCheck) {
  auto graph = std::make_shared<ir::Graph>();
  const Value weights = graph->add_param(f32({100}));
  const Value next = weights + 1;
  graph->add_result(next);
  graph->add_alias({0, 0});
  ir::check(ir::reduce_all(Fn::Add, next) < 150, "too large");
  runtime::Team team;
  const auto executable = engine::Compiler().compile(graph, {}, team);
  const std::vector<Tensor> arguments = {Tensor::zeros(DType::F32, {100})};
  std::vector<Tensor> results(1);
  executable->run({arguments, results, team});
  EXPECT_THROW(executable->run({arguments, results, team}), Error);
  EXPECT_EQ(to_doubles(arguments[0]), std::vector<double>(100, 1));
}

}  // namespace
}  // namespace headrace::testing
