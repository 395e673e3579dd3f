// What only the C++ API can reach: shared variables, interrupts, the fallback and threads.

#include "headrace/model.h"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "engine/load/attrs.h"

namespace headrace {
namespace {

using engine::type_attr;
using formats::NodeDef;
using Floats = std::vector<float>;

NodeDef placeholder(std::string name, DType dtype) {
  return {.name = std::move(name), .op = "Placeholder", .attrs = {{"dtype", type_attr(dtype)}}};
}

NodeDef node(std::string name, std::string op, std::vector<std::string> inputs) {
  return {std::move(name), std::move(op), std::move(inputs)};
}

Floats floats(const Tensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

ErrorCode code_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.code();
  }
  return ErrorCode::Internal;
}

// "add" adds x to both a and b. "gap" is a - b, and "before" is a ahead of the addition.
Model two_counters(const Variable& a, const Variable& b, GraphOptions options) {
  const formats::GraphDef graph{
      .nodes = {placeholder("x", DType::F32), placeholder("ok", DType::Bool),
                placeholder("a", DType::Resource), placeholder("b", DType::Resource),
                node("before", "ReadVariableOp", {"a"}), node("other", "ReadVariableOp", {"b"}),
                node("gap", "Sub", {"before", "other"}),
                node("add_a", "AssignAddVariableOp", {"a", "x", "^before"}),
                node("add", "AssignAddVariableOp", {"b", "x", "^add_a"}),
                node("check", "Assert", {"ok", "x", "^add"}),
                node("take_b", "AssignVariableOp", {"a", "other", "^before"}),
                node("swap", "AssignVariableOp", {"b", "before", "^take_b"}),
                node("keep", "AssignVariableOp", {"a", "x"})}};
  options.variables = {{"a", a}, {"b", b}};
  return Model::from_graph_def(formats::serialize(graph), options);
}

struct Counters : testing::Test {
  Tensor initial = Tensor::of<float>({1, 2});
  Variable a{initial};
  Variable b{Tensor::of<float>({1, 2})};
  NamedTensors ones = {{"x", Tensor::of<float>({1, 1})}};
  Model add = two_counters(a, b, {.inputs = {"x"}, .outputs = {"before"}, .targets = {"add"}});
};

TEST_F(Counters, WritesGoInPlaceOnlyWhenNobodyElseHoldsTheBuffer) {
  EXPECT_EQ(a.read().raw(), initial.raw());
  const uint64_t version = a.version();
  add.run(ones);
  EXPECT_EQ(floats(initial), (Floats{1, 2}));

  const void* own = a.read().raw();
  EXPECT_EQ(floats(add.run(ones).at("before")), (Floats{2, 3}));
  EXPECT_EQ(a.read().raw(), own);

  const Tensor held = a.read();
  add.run(ones);
  EXPECT_EQ(floats(held), (Floats{3, 4}));
  EXPECT_EQ(floats(a.read()), (Floats{4, 5}));
  EXPECT_EQ(a.version(), version + 3);
}

TEST_F(Counters, AFailedCallWritesNothing) {
  const Model checked = two_counters(a, b, {.inputs = {"x", "ok"}, .targets = {"check"}});
  ones["ok"] = Tensor::scalar(true);
  checked.run(ones);
  const uint64_t version = a.version();
  ones["ok"] = Tensor::scalar(false);
  EXPECT_EQ(code_of([&] { checked.run(ones); }), ErrorCode::InvalidArgument);
  EXPECT_EQ(floats(a.read()), (Floats{2, 3}));
  EXPECT_EQ(a.version(), version);
}

TEST_F(Counters, VariablesCanTradeValues) {
  const Model swap = two_counters(a, b, {.targets = {"swap"}});
  b.assign(Tensor::of<float>({8, 9}));
  for (int i = 0; i < 3; ++i) swap.run(NamedTensors());
  EXPECT_EQ(floats(a.read()), (Floats{8, 9}));
  EXPECT_EQ(floats(b.read()), (Floats{1, 2}));
}

TEST_F(Counters, AnInputIsNotKeptAndAShapeMayChange) {
  const Tensor longer = Tensor::of<float>({5, 6, 7});
  two_counters(a, b, {.inputs = {"x"}, .targets = {"keep"}}).run({{"x", longer}});
  longer.data<float>()[0] = 0;
  EXPECT_EQ(floats(a.read()), (Floats{5, 6, 7}));

  const Model read = two_counters(a, b, {.outputs = {"before"}});
  EXPECT_EQ(floats(read.run(NamedTensors()).at("before")), (Floats{5, 6, 7}));
  a.assign(initial);
  EXPECT_EQ(floats(read.run(NamedTensors()).at("before")), (Floats{1, 2}));
  a.assign({});
  EXPECT_EQ(code_of([&] { read.run(NamedTensors()); }), ErrorCode::FailedPrecondition);
}

TEST_F(Counters, ReadersNeverSeeHalfOfACall) {
  constexpr int kCalls = 2000;
  const Model gap = two_counters(a, b, {.outputs = {"gap"}});
  std::atomic<int> torn = 0;
  std::vector<std::thread> threads;
  for (int t = 0; t < 2; ++t) {
    threads.emplace_back([&] {
      for (int i = 0; i < kCalls; ++i) add.run(ones);
    });
    threads.emplace_back([&] {
      for (int i = 0; i < kCalls; ++i) {
        if (floats(gap.run(NamedTensors()).at("gap")) != Floats{0, 0}) ++torn;
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(torn, 0);
  EXPECT_EQ(floats(b.read()), (Floats{1 + 2 * kCalls, 2 + 2 * kCalls}));
}

TEST_F(Counters, ACopyFromBytesHasVariablesOfItsOwn) {
  add.run(ones);
  const std::string bytes = add.serialize();
  const Model copy = Model::deserialize(bytes);
  copy.run(ones);
  EXPECT_EQ(floats(copy.run(ones).at("before")), (Floats{3, 4}));
  EXPECT_EQ(floats(a.read()), (Floats{2, 3}));
  EXPECT_EQ(code_of([&] { Model::deserialize(bytes.substr(0, bytes.size() / 2)); }),
            ErrorCode::DataLoss);
}

TEST(Model, AnEndlessLoopCanBeInterrupted) {
  NodeDef enter = node("enter", "Enter", {"x"});
  enter.attrs["frame_name"] = engine::text_attr("loop");
  const formats::GraphDef graph{
      .nodes = {placeholder("x", DType::F32), enter, node("merge", "Merge", {"enter", "next"}),
                node("same", "Equal", {"merge", "merge"}), node("go", "LoopCond", {"same"}),
                node("switch", "Switch", {"merge", "go"}), node("step", "Neg", {"switch:1"}),
                node("next", "NextIteration", {"step"}), node("end", "Exit", {"switch"})}};
  const Model model =
      Model::from_graph_def(formats::serialize(graph), {.inputs = {"x"}, .outputs = {"end"}});
  int asked = 0;
  const RunOptions options{.interrupted = [&] { return ++asked > 2; }};
  EXPECT_EQ(code_of([&] { model.run({{"x", Tensor::scalar(1.0F)}}, options); }),
            ErrorCode::Cancelled);
}

TEST(Model, TheFallbackRunsBetweenStages) {
  const formats::GraphDef graph{
      .nodes = {placeholder("x", DType::F32), node("negated", "Neg", {"x"}),
                node("halves", "Halve", {"negated"}), node("y", "Mul", {"halves:0", "halves:1"})}};
  GraphOptions options{.inputs = {"x"}, .outputs = {"y"}};
  const std::string bytes = formats::serialize(graph);
  EXPECT_EQ(code_of([&] { Model::from_graph_def(bytes, options); }), ErrorCode::Unimplemented);

  const auto halve = [](const std::string&, const std::string&, std::span<const Tensor> inputs) {
    const Floats all = floats(inputs[0]);
    const auto middle = all.begin() + std::ssize(all) / 2;
    return std::vector{Tensor::of(Floats(all.begin(), middle)),
                       Tensor::of(Floats(middle, all.end()))};
  };
  options.fallback = {[](const std::string&) { return Fallback::Description{{{"parts", 2}}}; },
                      halve};
  const Model model = Model::from_graph_def(bytes, options);
  EXPECT_EQ(model.fallback_ops(), std::vector<std::string>{"Halve"});
  EXPECT_EQ(floats(model.run({{"x", Tensor::of<float>({1, 2, 3, 4})}}).at("y")), (Floats{3, 8}));
  EXPECT_EQ(floats(model.run({{"x", Tensor::of<float>({5, 6})}}).at("y")), Floats{30});
}

}  // namespace
}  // namespace headrace
