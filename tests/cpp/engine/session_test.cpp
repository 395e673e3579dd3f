// Sessions: many programs on one store of state. tests/python/test_c_api.py compares them with
// TensorFlow's.

#include "headrace/session.h"

#include <gtest/gtest.h>

#include <thread>

#include "engine/load/attrs.h"
#include "formats/checkpoints/checkpoint.h"

namespace headrace {
namespace {

using engine::type_attr;
using formats::NodeDef;
using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

NodeDef node(std::string name, std::string op, Strings inputs = {}, formats::Attrs attrs = {}) {
  return {std::move(name), std::move(op), std::move(inputs), "", std::move(attrs)};
}

NodeDef constant(std::string name, const Tensor& value) {
  return node(std::move(name), "Const", {}, {{"value", engine::tensor_attr(value)}});
}

NodeDef placeholder(std::string name, DType dtype) {
  return node(std::move(name), "Placeholder", {}, {{"dtype", type_attr(dtype)}});
}

void extend(const Session& session, std::vector<NodeDef> nodes) {
  session.extend(formats::serialize(formats::GraphDef{.nodes = std::move(nodes)}));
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

// "y" is x times the reference variable "v", plus the resource variable "r".
struct Sessions : testing::TestWithParam<bool> {
  Sessions() {
    extend(
        session,
        {placeholder("x", DType::F32), constant("start", Tensor::of<float>({1, 2})),
         node("v", "VariableV2"), node("r", "VarHandleOp"), node("set_v", "Assign", {"v", "start"}),
         node("set_r", "AssignVariableOp", {"r", "start"}),
         node("init", "NoOp", {"^set_v", "^set_r"}), node("read", "ReadVariableOp", {"r"}),
         node("product", "Mul", {"x", "v"}), node("y", "AddV2", {"product", "read"}),
         node("grow", "AssignAdd", {"v", "x"}), node("ready", "IsVariableInitialized", {"v"})});
  }
  Floats y() const { return floats(session.run(ones, {"y"})[0]); }

  Session session{{.freezes_variables = GetParam()}};
  NamedTensors ones = {{"x", Tensor::of<float>({1, 1})}};
};

TEST_P(Sessions, ProgramsShareTheirVariables) {
  session.run({}, {}, {"init"});
  EXPECT_EQ(y(), (Floats{2, 4}));
  EXPECT_EQ(floats(session.run(ones, {"grow"})[0]), (Floats{2, 3}));
  EXPECT_EQ(y(), (Floats{3, 5}));
  for (int i = 0; i < 2; ++i) {
    session.run(ones, {}, {"grow"});
    session.run({}, {}, {"init"});
    EXPECT_EQ(y(), (Floats{2, 4}));
  }
}

TEST_P(Sessions, VariablesStartWithoutValues) {
  EXPECT_FALSE(*session.run({}, {"ready"})[0].data<bool>());
  EXPECT_EQ(code_of([&] { y(); }), ErrorCode::FailedPrecondition);
  session.run({}, {}, {"init"});
  EXPECT_TRUE(*session.run({}, {"ready"})[0].data<bool>());
  EXPECT_EQ(y(), (Floats{2, 4}));
}

TEST_P(Sessions, AVariableCanBeWrittenThroughAFedHandle) {
  session.run({}, {}, {"init"});
  EXPECT_EQ(y(), (Floats{2, 4}));
  extend(session, {placeholder("handle", DType::Resource),
                   node("add", "AssignAddVariableOp", {"handle", "start"})});
  session.run({{"handle", session.run({}, {"r"})[0]}}, {}, {"add"});
  EXPECT_EQ(y(), (Floats{3, 6}));
}

TEST_P(Sessions, RefusesWhatItCannotRun) {
  EXPECT_EQ(code_of([&] { session.run({}, {"z"}); }), ErrorCode::NotFound);
  EXPECT_EQ(code_of([&] { session.run({}, {"y"}); }), ErrorCode::InvalidArgument);
  EXPECT_EQ(code_of([&] { session.run({{"x", Tensor::scalar(1)}}, {"x"}); }),
            ErrorCode::InvalidArgument);
  EXPECT_EQ(code_of([&] { session.prepare({.feeds = {"x", "x:0"}}); }), ErrorCode::InvalidArgument);
  EXPECT_EQ(code_of([&] { extend(session, {node("new", "NoOp"), node("x", "NoOp")}); }),
            ErrorCode::InvalidArgument);
  extend(session, {node("new", "NoSuchOp")});
  EXPECT_EQ(code_of([&] { session.run({}, {}, {"new"}); }), ErrorCode::Unimplemented);
}

TEST_P(Sessions, ThreadsSeeWholeUpdates) {
  session.run({}, {}, {"init"});
  const auto work = [&] {
    for (int i = 0; i < 50; ++i) {
      const Floats seen = y();
      EXPECT_EQ(seen[1] - seen[0], 2);
      session.run(ones, {}, {"grow"});
    }
  };
  std::thread other(work);
  work();
  other.join();
  EXPECT_EQ(y(), (Floats{102, 104}));
}

TEST_P(Sessions, SavesShardsMergesThemAndRestores) {
  const std::string folder = testing::TempDir() + "session_" + std::to_string(getpid());
  const formats::AttrValue types{.is_list = true, .types = {formats::DataType::of(DType::F32)}};
  extend(session, {placeholder("prefix", DType::String),
                   constant("temporary", Tensor::scalar(folder + "/temporary/part")),
                   constant("zero", Tensor::scalar(0)), constant("one", Tensor::scalar(1)),
                   constant("names", Tensor::of<std::string>({"v"})),
                   constant("slices", Tensor::of<std::string>({"4 2,2"})),
                   node("shard", "ShardedFilename", {"temporary", "zero", "one"}),
                   node("save", "SaveV2", {"shard", "names", "slices", "v"}),
                   node("merge", "MergeV2Checkpoints", {"shard", "prefix", "^save"}),
                   node("saved", "RestoreV2", {"prefix", "names", "slices"}, {{"dtypes", types}}),
                   node("restore", "Assign", {"v", "saved"})});
  const NamedTensors prefix = {{"prefix", Tensor::scalar(folder + "/model")}};
  EXPECT_EQ(code_of([&] { session.run(prefix, {}, {"restore"}); }), ErrorCode::NotFound);
  session.run({}, {}, {"init"});
  for (const float first : {3, 4}) {
    session.run(ones, {}, {"grow"});
    session.run(prefix, {}, {"merge"});
    session.run({}, {}, {"init"});
    session.run(prefix, {}, {"restore"});
    EXPECT_EQ(y(), (Floats{first, first + 2}));
  }
  EXPECT_EQ(formats::CheckpointReader(folder + "/model").entry("v").shape, Shape{4});
  EXPECT_FALSE(std::filesystem::exists(folder + "/temporary"));
  std::filesystem::remove_all(folder);
}

INSTANTIATE_TEST_SUITE_P(FrozenOrNot, Sessions, testing::Bool());

TEST(Session, ARandomOpContinuesItsStreamUnderOtherFetches) {
  const Session session;
  extend(
      session,
      {constant("pad", Tensor::scalar(0)), constant("shape", Tensor::of<int32_t>({2})),
       node(
           "draw", "RandomUniform", {"shape"},
           {{"dtype", type_attr(DType::F32)}, {"seed", {.ints = {1}}}, {"seed2", {.ints = {2}}}})});
  const Floats first = floats(session.run({}, {"draw"})[0]);
  const Floats second = floats(session.run({}, {"draw", "pad"})[0]);
  EXPECT_FLOAT_EQ(first[0], 0.40639675F);
  EXPECT_NE(first, second);
  session.reset_random();
  session.run({}, {}, {"draw"});
  EXPECT_EQ(floats(session.run({}, {"draw"})[0]), second);
}

TEST(Session, ATableWithoutANameKeepsItsContents) {
  const Session session;
  extend(session,
         {node("table", "HashTableV2", {},
               {{"key_dtype", type_attr(DType::I64)}, {"value_dtype", type_attr(DType::F32)}}),
          constant("keys", Tensor::of<int64_t>({7, 8})),
          constant("values", Tensor::of<float>({70, 80})),
          node("fill", "LookupTableImportV2", {"table", "keys", "values"})});
  session.run({}, {}, {"fill"});
  extend(session, {constant("missing", Tensor::scalar(-1.F)),
                   node("find", "LookupTableFindV2", {"table", "keys", "missing"})});
  EXPECT_EQ(floats(session.run({}, {"find"})[0]), (Floats{70, 80}));
}

}  // namespace
}  // namespace headrace
