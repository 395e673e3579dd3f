// Protocol buffers in both forms. tests/python compares them with TensorFlow's.

#include <cmath>

#include "formats/models/saved_model.h"
#include "formats/proto/text_proto.h"
#include "support.h"

namespace headrace::formats {
namespace {

using namespace std::string_literals;

GraphDef graph_of(const std::string& text) {
  return parse_graph_def(text_to_binary(text, Proto::GraphDef));
}
MetaGraph meta_of(const std::string& text) {
  return parse_meta_graph(text_to_binary(text, Proto::MetaGraph));
}

AttrValue attr_of(const std::string& text) {
  return graph_of("node { op: 'A' attr { key: 'a' value {" + text + "} } }")
      .nodes.at(0)
      .attrs.at("a");
}

Tensor tensor_of(const std::string& text) {
  return attr_of("tensor { tensor_shape { dim { size: 4 } } " + text + "}")
      .tensors.at(0)
      .expanded();
}

TEST(TensorProto, AShortListRepeatsAndALongOneIsCut) {
  EXPECT_TRUE(holds<float>(tensor_of("dtype: DT_FLOAT float_val: [1, 2]"), {1, 2, 2, 2}, {4}));
  EXPECT_TRUE(
      holds<int8_t>(tensor_of("dtype: DT_QINT8 int_val: [-1, 2, 3, 4, 5]"), {-1, 2, 3, 4}, {4}));
  EXPECT_TRUE(holds<int64_t>(tensor_of("dtype: DT_INT64"), {0, 0, 0, 0}, {4}));
  EXPECT_TRUE(
      holds<std::string>(tensor_of("dtype: DT_STRING string_val: 'a'"), {"a", "a", "a", "a"}, {4}));
}

TEST(TensorProto, ContentWinsAndMustFit) {
  EXPECT_TRUE(holds<bool>(tensor_of(R"(dtype: DT_BOOL bool_val: true tensor_content: "\0\7\1\0")"),
                          {false, true, true, false}, {4}));
  EXPECT_TRUE(holds<std::string>(tensor_of(R"(dtype: DT_STRING tensor_content: "\1\0\2\0xyz")"),
                                 {"x", "", "yz", ""}, {4}));
  EXPECT_TRUE(
      refuses([] { tensor_of("dtype: DT_FLOAT tensor_content: 'abcd'"); }, "holds 4 bytes"));
  EXPECT_TRUE(refuses([] { tensor_of("dtype: DT_INT4"); }, "DT_INT4"));
}

TEST(TensorProto, AHugeFillStaysSmall) {
  const AttrValue fill =
      attr_of("tensor { dtype: 1 tensor_shape { dim { size: 1000000000000 } } }");
  EXPECT_EQ(fill.tensors.at(0).stored->shape(), Shape{1});
}

TEST(TextProto, TakesEverySpelling) {
  EXPECT_EQ(attr_of("list: < i: [0x10, 010, -9223372036854775808]; i: 7, > # note\n").ints,
            (std::vector<int64_t>{16, 8, INT64_MIN, 7}));
  EXPECT_EQ(attr_of("list { f: [1.5f, -inf, 1e-400, .5, 2, 1e400] }").floats,
            (std::vector<float>{1.5, -INFINITY, 0, 0.5, 2, INFINITY}));
  EXPECT_EQ(attr_of(R"(s: "a\n\0\101\x41\"" '\u00e9\ud83d\ude00')").strings.at(0), "a\n\0AA\"é😀"s);
  EXPECT_EQ(attr_of("type: DT_FLOAT_REF").types.at(0).code, 101);
  EXPECT_FALSE(attr_of("shape { unknown_rank: True }").shapes.at(0).has_value());
  EXPECT_TRUE(attr_of("list { }").is_list);
}

TEST(TextProto, AMistakeIsLocated) {
  EXPECT_TRUE(
      refuses([] { graph_of("node {\n  inpt: 'x' }"); },
              R"(line 2, column 3: there is no field "inpt" here (did you mean "input"?))"));
  EXPECT_TRUE(refuses([] { attr_of("i: 1.5"); }, "whole number"));
  EXPECT_TRUE(refuses([] { attr_of("type: FLOAT"); }, "DT_FLOAT"));
  EXPECT_TRUE(refuses([] { graph_of("node { op: 'A'"); }, "truncated"));
  std::string deep = "debug_info";
  for (int i = 0; i < 100000; ++i) deep += "{ a ";
  EXPECT_TRUE(refuses([&] { graph_of(deep); }, "nest"));
}

TEST(GraphDef, SurvivesBothForms) {
  const std::string binary = serialize(graph_of(R"(
    node { name: "n" op: "Call" input: "^c" device: "/gpu:0"
      attr { key: "f" value { func { name: "f" attr { key: "T" value { placeholder: "T" } } } } }
      attr { key: "g" value { list { func { name: "f" } } } }
      attr { key: "zero" value { i: 0 } }
      attr { key: "half" value { tensor { dtype: DT_HALF half_val: 48128 } } }
      attr { key: "list" value { tensor { dtype: DT_VARIANT variant_val { type_name: "List" } } } } }
    library { function {
      signature { name: "f" is_stateful: true input_arg { name: "x" type_attr: "T" }
                  attr { name: "T" type: "type" } }
      ret { key: "y" value: "x" } control_ret { key: "w" value: "write" } } }
    versions { producer: 27 })"));
  const std::string text = graph_def_text(binary);
  for (const char* part :
       {"i: 0", "half_val: 48128", R"(type_name: "List")", R"(placeholder: "T")",
        "is_stateful: true", R"(type: "type")", R"(control_output: "w")", "producer: 27"}) {
    EXPECT_NE(text.find(part), std::string::npos) << part;
  }
  EXPECT_EQ(serialize(graph_of(text)), binary);
}

TEST(GraphDef, EndlessNestingIsRefused) {
  AttrValue value;
  for (int i = 0; i < 60; ++i) {
    value = {.functions = {{"f", std::make_shared<const Attrs>(Attrs{{"a", value}})}}};
  }
  const std::string bytes = serialize(NodeDef{.op = "A", .attrs = {{"a", value}}});
  EXPECT_TRUE(refuses([&] { parse_node_def(bytes); }, "nest"));
}

TEST(MetaGraph, FindsTheInitOpAndAssetsWhereEachGenerationPutsThem) {
  const std::string legacy = R"(
    collection_def { key: "legacy_init_op" value { node_list { value: "old" } } }
    collection_def { key: "saved_model_assets" value { any_list { value {
      [type.googleapis.com/tensorflow.AssetFileDef] { tensor_info { name: "a:0" } filename: "f" } } } } })";
  EXPECT_EQ(meta_of(legacy).init_op, "old");
  EXPECT_EQ(meta_of(legacy).assets.at(0).tensor, "a:0");
  const MetaGraph modern = meta_of(legacy + R"(signature_def { key: "__saved_model_init_op"
    value { outputs { key: "__saved_model_init_op" value { name: "new" } } } })");
  EXPECT_EQ(modern.init_op, "new");
  EXPECT_TRUE(modern.signatures.empty());
}

TEST(MetaGraph, FlattensStructuresAsTensorFlowDoes) {
  const MetaGraph meta = meta_of(R"(object_graph_def { concrete_functions { key: "f" value {
    bound_inputs: [3, 1]
    output_signature { dict_value {
      fields { key: "z" value { tensor_spec_value { dtype: DT_INT32 } } }
      fields { key: "a" value { tuple_value { values { none_value {} }
                                              values { tensor_spec_value { name: "n" } } } } } } } } } })");
  const ConcreteFunction& function = meta.object_graph.functions.at("f");
  EXPECT_EQ(function.bound_inputs, (std::vector<int>{3, 1}));
  ASSERT_EQ(function.outputs.size(), 2);
  EXPECT_EQ(function.outputs[0].path, (std::vector<std::string>{"a", "1"}));
  EXPECT_EQ(function.outputs[1].type.dtype(), DType::I32);
}

}  // namespace
}  // namespace headrace::formats
