// One Model, many threads. `make tsan-quick` runs these under ThreadSanitizer.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <random>
#include <thread>
#include <vector>

#include "formats/proto/text_proto.h"
#include "headrace/model.h"
#include "runtime/pool.h"

namespace headrace {
namespace {

constexpr int kCallers = 8;
constexpr int kCalls = 12;

std::string node(const std::string& name, const char* op, const std::vector<std::string>& inputs,
                 const std::string& attributes = "attr { key: 'T' value { type: DT_FLOAT } }") {
  std::string text = fmt::format("node {{ name: '{}' op: '{}' {}", name, op, attributes);
  for (const std::string& input : inputs) text += fmt::format(" input: '{}'", input);
  return text + " }\n";
}

const char* const kFloat = "attr { key: 'dtype' value { type: DT_FLOAT } }";

Model load(const std::string& graph, const GraphOptions& options) {
  return Model::from_graph_def(formats::text_to_binary(graph, formats::Proto::GraphDef), options);
}

template <class F>
void on_many_threads(const F& f) {
  runtime::force_threads(kCallers + 2);
  {
    std::vector<std::jthread> callers;
    callers.reserve(kCallers);
    for (int caller = 0; caller < kCallers; ++caller) callers.emplace_back(f, caller);
  }
  runtime::force_threads(0);
}

TEST(Callers, GetTheirOwnAnswersForChangingShapes) {
  const Model model =
      load(node("x", "Placeholder", {}, kFloat) +
               node("w", "Const", {},
                    std::string(kFloat) +
                        "attr { key: 'value' value { tensor { dtype: DT_FLOAT float_val: 0.5 "
                        "tensor_shape { dim { size: 64 } dim { size: 64 } } } } }") +
               node("product", "MatMul", {"x", "w"}) + node("y", "Square", {"product"}),
           {.inputs = {"x"}, .outputs = {"y"}});
  // LLVM is not instrumented, so the sanitiser cannot see the guards of its one-time set-up.
  model.run({{"x", Tensor::zeros(DType::F32, {2, 64})}});
  on_many_threads([&](int caller) {
    std::mt19937 random(caller);
    for (int call = 0; call < kCalls; ++call) {
      const auto rows = static_cast<int64_t>(1 + random() % 6 * 50);
      const auto value = static_cast<float>(caller + call);
      const Tensor x = Tensor::of(std::vector<float>(rows * 64, value), {rows, 64});
      const Tensor y = model.run({{"x", x}}).at("y");
      ASSERT_EQ(y.shape(), x.shape());
      for (const float got : y.values<float>()) ASSERT_EQ(got, 32 * value * 32 * value);
    }
  });
}

TEST(Callers, LoseNoUpdateOfAVariable) {
  const Variable total(Tensor::zeros(DType::F32, {50'000}));
  const Model model =
      load(node("total", "Placeholder", {}, "attr { key: 'dtype' value { type: DT_RESOURCE } }") +
               node("x", "Placeholder", {}, kFloat) +
               node("add", "AssignAddVariableOp", {"total", "x"}, kFloat),
           {.inputs = {"x"}, .targets = {"add"}, .variables = {{"total", total}}});
  const Tensor ones = Tensor::of(std::vector<float>(50'000, 1));
  on_many_threads([&](int /*caller*/) {
    for (int call = 0; call < kCalls; ++call) {
      model.run({{"x", ones}});
      const Tensor seen = total.read();
      ASSERT_EQ(seen.values<float>().front(), seen.values<float>().back());
    }
  });
  const Tensor result = total.read();
  for (const float got : result.values<float>()) ASSERT_EQ(got, kCallers * kCalls);
}

}  // namespace
}  // namespace headrace
