// The signatures of one load, and the calls that are in flight when one of them is asked for.

#include <gtest/gtest.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "base/file.h"
#include "headrace/model.h"

namespace headrace {
namespace {

// The variable starts at 1, and "add" doubles it. "Pause" is an op that only the fallback has.
constexpr std::string_view kModel = R"(meta_graphs {
  meta_info_def { tags: "serve" }
  graph_def {
    node { name: "v" op: "VarHandleOp" }
    node { name: "one" op: "Const"
           attr { key: "value" value { tensor { dtype: DT_FLOAT tensor_shape {} float_val: 1 } } } }
    node { name: "init" op: "AssignVariableOp" input: "v" input: "one" }
    node { name: "early" op: "ReadVariableOp" input: "v" }
    node { name: "add" op: "AssignAddVariableOp" input: "v" input: "early" }
    node { name: "pause" op: "Pause" input: "early" }
    node { name: "late" op: "ReadVariableOp" input: "v" input: "^pause" }
    node { name: "gap" op: "Sub" input: "late" input: "pause" }
  }
  collection_def { key: "saved_model_main_op" value { node_list { value: "init" } } }
  signature_def { key: "read" value { outputs { key: "y" value { name: "early:0" } } } }
  signature_def { key: "add" value { outputs { key: "y" value { name: "add" } } } }
  signature_def { key: "gap" value { outputs { key: "y" value { name: "gap:0" } } } }
  signature_def { key: "broken" value { outputs { key: "y" value { name: "absent:0" } } } }
})";

Model load(const std::function<void()>& pause = {}) {
  LoadOptions options{.signature = "read"};
  if (pause) {
    options.fallback = Fallback{
        .describe = [](const std::string&) { return Fallback::Description{{{"y"}}, true}; },
        .run =
            [pause](const std::string&, const std::string&, std::span<const Tensor> inputs) {
              pause();
              return std::vector{inputs[0].clone()};
            }};
  }
  const std::string folder = testing::TempDir() + "signatures" + std::to_string(getpid());
  make_folders(folder);
  write_file(folder + "/saved_model.pbtxt", kModel);
  Model model(folder, options);
  std::filesystem::remove_all(folder);
  return model;
}

float result_of(const Model& model) { return *model.run({}).at("y").data<float>(); }

TEST(Signatures, ShareTheirVariablesAndOutliveTheFirstModel) {
  const Model add = load().signature("add");
  EXPECT_EQ(add.signature_names(), (std::vector<std::string>{"add", "broken", "gap", "read"}));
  add.run({});
  const Model copy = Model::deserialize(add.serialize());
  copy.run({});
  EXPECT_EQ(result_of(add.signature("read")), 2);
  EXPECT_EQ(result_of(copy.signature("read")), 4);
  for (const char* name : {"broken", "gap", "absent"}) {
    EXPECT_THROW(add.signature(name), Error);
    EXPECT_THROW(copy.signature(name), Error);
  }
}

TEST(Signatures, ACallInFlightEndsBeforeItsConstantsBecomeVariables) {
  std::atomic<bool> is_inside = false;
  const Model model = load([&] {
    is_inside = true;
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  });
  EXPECT_EQ(result_of(model), 1);
  std::thread caller([&] { EXPECT_EQ(result_of(model.signature("gap")), 0); });
  while (!is_inside) std::this_thread::yield();
  model.signature("add").run({});
  caller.join();
  EXPECT_EQ(result_of(model), 2);
}

TEST(Signatures, AWriterIsRefusedInsideACallRatherThanWaitingForIt) {
  std::optional<Model> model;
  model = load([&] {
    EXPECT_EQ(result_of(*model), 1);
    EXPECT_THROW(model->signature("add"), Error);
  });
  model->signature("gap").run({});
  model->signature("add").run({});
  EXPECT_EQ(result_of(*model), 2);
}

}  // namespace
}  // namespace headrace
